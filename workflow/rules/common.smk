# Reads the study, and names what the rules' paths are made of.

import atexit
import gc
import re
from functools import cache

from anchorprobe.runner import internals
from anchorprobe.runner.interrupt import note_interrupts

if internals.is_main_process(workflow):
    note_interrupts()  # before the slow imports
# The imports and the graph are many objects and little garbage. A last collection alone would take seconds.
gc.set_threshold(100_000)
atexit.register(gc.freeze)

from anchorprobe.config.paths import READER
from anchorprobe.runner.workflow import WorkflowRunner

# On a cluster, all of a model's jobs in one of these groups share a cluster job, and so one load. Labelling, which
# needs no GPU, lies between the first two.
ANSWERS, PASSES, AFTER_PROBES = "answers_{model}", "passes_{model}", "interventions_{model}"

RUNNER = WorkflowRunner(workflow, config, groups=[ANSWERS, PASSES, AFTER_PROBES])
STUDY, step, config = RUNNER.study, RUNNER.step, RUNNER.job_config
EXPERIMENTS = STUDY.registry.experiments
CHOSEN = [experiment.name for experiment in STUDY.chosen_experiments]


def one_of(names):
    return "|".join(map(re.escape, names)) or "(?!)"


# The wildcard `setup` is empty for the study's own, and else a plus and the set-up's name. The rules are written as if
# each set-up had all files of its own. Where its job would be the same as an earlier one's, it reads that one's files.
SETUP = "|" + one_of(filter(None, STUDY.all_setups))
MODEL = one_of({name: None for setup in STUDY.all_setups for name in STUDY.under(setup).checkpoints})
ANY_DATASET = one_of(STUDY.datasets)


wildcard_constraints:
    setup=SETUP,
    model=MODEL,
    dataset=one_of(STUDY.short_datasets),
    experiment=one_of(EXPERIMENTS),
    figure=one_of(STUDY.figures),
    anchor="Q|A",


# <run> is the folder of one model's results on one dataset. Snakemake applies no constraints inside these, so they
# have their own.
pathvars:
    results=str(STUDY.paths.root),
    models="<results>/models",
    model=f"<results>/models/{{model,{MODEL}}}{{setup,{SETUP}}}",
    datasets="<results>/datasets",
    runs="<results>/runs",
    run=f"<results>/runs/{{model,{MODEL}}}/{{dataset,{one_of([*STUDY.datasets, *STUDY.pools])}}}{{setup,{SETUP}}}",
    tables="<results>/tables",
    figures="<results>/figures",
    detectors="<results>/detectors",
    logs="<results>/logs",
    benchmarks="<results>/benchmarks",


def study(wildcards):
    """The study as the job's set-up has it."""
    return STUDY.under(wildcards.get("setup", ""))


def only_if(condition, *paths):
    return list(paths) if condition else []


def probed(study):
    return sorted(f"{site}.{token}" for site, token in study.probed)


def each_probe(path):
    """An input: the path for each site and token that the job's set-up probes."""
    return expand(path, probed=lambda wildcards: probed(study(wildcards)), allow_missing=True)


def by_probes():
    """A rule's outputs are fixed, so one with a file for each site and token is made once for each choice of those.

    Yields the end of the rule's name, its set-ups as a constraint, and the folders SITE.TOKEN.
    """
    groups = {}
    for setup in STUDY.all_setups:
        groups.setdefault(tuple(probed(STUDY.under(setup))), []).append(setup)
    for number, (folders, setups) in enumerate(groups.items()):
        yield f"_{number + 1}" * bool(number), "|".join(map(re.escape, setups)), folders


def helpers(file, names):
    """An input: that file of each helper model, such as the reader, that the function `names` gives."""
    return lambda wildcards: [f"<models>/{name}{wildcards.get('setup', '')}/{file}" for name in names(study(wildcards))]


def readers(study):
    return only_if(study.spans.answer == "reader", READER)


def of_runs(runs, *names):
    """An input: these files of each (model, dataset, set-up) in `runs`, which may be a function of the wildcards."""
    if callable(runs):
        return lambda wildcards: of_runs(runs(wildcards), *names)
    return [
        f"<runs>/{model}/{dataset}{setup}/{file}"
        for model, dataset, setup in runs
        for file in files_under(names, setup)
    ]


@cache
def files_under(names, setup):
    return list(dict.fromkeys(expand(names, probed=probed(STUDY.under(setup)))))


def runs_under(*setups):
    return [(*run, setup) for setup in setups for run in STUDY.under(setup).runs]


def own_runs(wildcards):
    return runs_under(wildcards.get("setup", ""))


RUNS = runs_under("")
LONG_RUNS = [(*run, "") for run in STUDY.long_runs]


def scores_of_methods(study):
    """The files of a run that hold the detector methods' scores."""
    return ["detection.parquet", *(f"methods/{method.name}.parquet" for method in study.methods_for("", plugins=True))]
