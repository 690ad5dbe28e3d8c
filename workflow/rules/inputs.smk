# The input functions of single stages.

from anchorprobe.config.paths import GRADER
from anchorprobe.study.setups import OWN, robustness_setups, suffix_of

# For across_models.smk


def dataset_runs(wildcards):
    return [(model, wildcards.dataset, "") for model in STUDY.models]


def trend_runs(wildcards):
    return [run for run in RUNS if run[0] in STUDY.trends[wildcards.figure].models]


# For activations.smk


def other_probes(wildcards):
    """The probes of every site and token but the first. Only they read those knockouts, which so need not be kept."""
    others = [] if STUDY.keep_activations else sorted(study(wildcards).probed[1:])
    return [f"<run>/{site}.{token}/probes.safetensors" for site, token in others]


# For claims.smk


def judged_tables(wildcards):
    own = study(wildcards)
    names = [experiment.name for experiment in own.chosen_experiments if experiment.claims]
    names += only_if(own.detectors and own.chosen_methods, "detection_pathways")
    return [f"<tables>{wildcards.get('setup', '')}/{name}.csv" for name in names]


# For detectors.smk


def pooled_runs(wildcards):
    """The runs that a detector is trained on: one, or those of a pool."""
    return [(wildcards.model, name, wildcards.setup) for name in study(wildcards).training_sets[wildcards.dataset]]


def crossed_runs(wildcards):
    return pooled_runs(wildcards) if study(wildcards).detector_options.crossed else []


def model_runs(wildcards):
    return [run for run in RUNS if run[0] == wildcards.model]


def shared_files(wildcards):
    """The outputs of the shared passes that the job's methods read."""
    named, own = wildcards.get("method"), study(wildcards)
    methods = [own.registry.methods[named]] if named else own.methods_for(wildcards.dataset, plugins=False)
    return of_runs(pooled_runs(wildcards), *sorted({shared.file for method in methods for shared in method.shared}))


def passes_helpers(shared):
    return lambda study: shared.helpers(study.detector_options)


# For disk.smk


def folders_to_free(wildcards):
    folders, _ = RUNNER.activations(rules.report.output, wildcards.model)
    return {"folders": ["/".join(folder.parts[-2:]) for folder in folders]}


# For experiments.smk


def experiment_runs(wildcards):
    experiment = EXPERIMENTS[wildcards.experiment]
    return runs_under(*(wildcards.setup + other for other in study(wildcards).setups_for(experiment)))


def measures(wildcards):
    runs = experiment_runs(wildcards) if EXPERIMENTS[wildcards.experiment].measure else []
    return of_runs(runs, f"experiments/{wildcards.experiment}.parquet")


def experiment_files(name):
    latex = only_if(name in IN_LATEX, *rules.experiment_latex.output)
    return expand(rules.evidence.output + latex, experiment=name, setup="")


# For figures.smk


def figure_runs(wildcards):
    return [(*run, "") for run in STUDY.figure(wildcards.figure).runs]


def panel_runs(wildcards):
    """The same under each set-up that has panels."""
    shown = STUDY.figure(wildcards.figure)
    return [run for run in runs_under(*map(suffix_of, shown.setups or [OWN])) if run[:2] in shown.runs]


# For long_answers.smk


def unless_marked(files):
    return lambda wildcards: [] if wildcards.dataset in STUDY.marked_datasets else files(wildcards)


# For setups.smk


def varied_claims(wildcards):
    setups = [] if RUNNER.stored_variants else [setup.suffix for setup in robustness_setups(STUDY)]
    return expand("<tables>{setup}/claims.csv", setup=["", *setups])


# For spans.smk


def graders(study):
    return only_if(study.labels.entailment, GRADER)
