# Reads the study, and names what the rules' paths are made of.

import re

from anchorprobe.runner import internals
from anchorprobe.runner.interrupt import note_interrupts

if internals.is_main_process(workflow):
    note_interrupts()  # before the slow imports

from anchorprobe.config.options import RobustnessOptions
from anchorprobe.config.paths import FREE_FORM, GRADER, READER
from anchorprobe.runner.workflow import WorkflowRunner

# On a cluster, all of a model's jobs in one of these groups share a cluster job, and so one load. Labelling, which
# needs no GPU, lies between the first two.
ANSWERS, PASSES, AFTER_PROBES = "answers_{model}", "passes_{model}", "interventions_{model}"

RUNNER = WorkflowRunner(workflow, config, groups=[ANSWERS, PASSES, AFTER_PROBES])
STUDY, step, config = RUNNER.study, RUNNER.step, RUNNER.job_config
EXPERIMENTS = STUDY.registry.experiments
PROBED = sorted(f"{site}.{token}" for site, token in STUDY.probed)


# <run> is the folder of one model's results on one dataset.
pathvars:
    models=str(STUDY.paths.root / "models"),
    datasets=str(STUDY.paths.root / "datasets"),
    runs=str(STUDY.paths.root / "runs"),
    run=str(STUDY.paths.root / "runs" / "{model}" / "{dataset}"),
    tables=str(STUDY.paths.root / "tables"),
    figures=str(STUDY.paths.root / "figures"),
    detectors=str(STUDY.paths.root / "detectors"),
    report=str(STUDY.paths.report),
    logs=str(STUDY.paths.logs),
    benchmarks=str(STUDY.paths.root / "benchmarks"),


def one_of(names):
    return "|".join(map(re.escape, names)) or "(?!)"


SHORT_DATASETS = [*STUDY.short_datasets, *(dataset for _, dataset in STUDY.free_form_runs)]
ANY_DATASET = one_of([*SHORT_DATASETS, *STUDY.long_datasets])


wildcard_constraints:
    model=one_of(STUDY.checkpoints),
    dataset=one_of(SHORT_DATASETS),
    experiment=one_of(EXPERIMENTS),
    figure=one_of(STUDY.figures),
    anchor="Q|A",


def folders(runs):
    """Each (model, dataset) as its folder under <runs>."""
    return [f"{model}/{dataset}" for model, dataset in runs]


RUNS = folders(STUDY.runs)
LONG_RUNS = folders(STUDY.long_runs)
FREE_FORM_RUNS = folders(STUDY.runs_for(STUDY.chosen_experiments))[len(RUNS) :]  # those that an experiment reads
ROBUSTNESS_RUNS = folders(
    run for run in STUDY.runs if run[0] in ((STUDY.robustness or RobustnessOptions()).models or run)
)
CHOSEN = [experiment.name for experiment in STUDY.chosen_experiments]
MEASURES = [
    f"{run}/experiments/{one.name}"
    for one in STUDY.chosen_experiments
    if one.measure
    for run in folders(STUDY.runs_for([one]))
]
READERS = [READER] if STUDY.spans.answer == "reader" else []
GRADERS = [GRADER] if STUDY.labels.entailment else []


def each_probe(path):
    """The path for each probed site and token. Its other wildcards stay."""
    return expand(path, probed=PROBED, allow_missing=True)


def only_if(condition, *paths):
    return list(paths) if condition else []


def questions_of(wildcards):
    """A free-form run has the questions of the dataset that it is named after."""
    return wildcards.dataset.removesuffix(FREE_FORM)


def figure_runs(wildcards):
    return folders(STUDY.figure(wildcards.figure).runs)


def experiment_runs(wildcards):
    return folders(STUDY.runs_for([EXPERIMENTS[wildcards.experiment]]))


def measured_runs(wildcards):
    return experiment_runs(wildcards) if EXPERIMENTS[wildcards.experiment].measure else []


def pooled_runs(wildcards):
    """The runs that a detector is trained on: one, or those of a pool."""
    return folders((wildcards.model, dataset) for dataset in STUDY.training_sets[wildcards.dataset])


def model_runs(wildcards):
    return folders((wildcards.model, dataset) for dataset in STUDY.short_datasets)


def own(paths):
    """A function that picks, of paths under <runs>, those of the job's model."""
    return lambda wildcards: [path for path in paths if path.startswith(f"{wildcards.model}/")]


def shared_files(wildcards):
    """The outputs, in a run's folder, of the shared passes that the job's methods read."""
    named = wildcards.get("method")
    methods = [STUDY.registry.methods[named]] if named else STUDY.methods_for(wildcards.dataset, plugins=False)
    return sorted({shared.file for method in methods for shared in method.shared})


def plugin_scores(models):
    """The scores of each plugin's method on each dataset and pool."""
    return [
        f"<runs>/{model}/{dataset}/methods/{method.name}.parquet"
        for model in models
        for dataset in STUDY.training_sets
        for method in STUDY.methods_for(dataset, plugins=True)
    ]
