# Loads the study, and turns the library's steps into the directives of a rule.
#
# What a step reads, writes and depends on is declared once, in src/anchorprobe/steps. A rule adds what the job needs of
# the machine.

import os
import re
import time
from functools import cache
from pathlib import Path

import anchorprobe
from anchorprobe.config.files import read_config
from anchorprobe.errors import AnchorprobeError
from anchorprobe.runtime.interrupt import note_interrupts
from anchorprobe.steps import internals

if internals.is_main_process(workflow):
    note_interrupts()  # before the slow imports

from anchorprobe.steps import messages
from anchorprobe.steps.detectors import Detector
from anchorprobe.steps.disk import FreeDisk
from anchorprobe.steps.graph import Graph
from anchorprobe.steps.ownership import require_own_results, take_results
from anchorprobe.steps.samples import reader_tasks
from anchorprobe.steps.sources import DownloadWeights, missing_folder
from anchorprobe.study.reading import parse_study


def load_study():
    try:
        if re.search("[{}]", str(HOME)):
            raise AnchorprobeError(
                f"The workflow lies in {HOME}, and Snakemake reads the braces there as a pattern. Move or install "
                "anchorprobe elsewhere. The folder that you run it in may have any name."
            )
        study = parse_study(({} if IS_GIVEN else read_config(DEFAULT_FILE)) | config)
        if internals.is_main_process(workflow):
            require_own_results(study, STUDY_FILES, IS_DEFAULT)
        return study
    except AnchorprobeError as error:
        messages.stop(error, config.get("results_dir", "results"))


HOME = internals.included_folder(workflow).parents[1]
# Snakemake would merge a user's file into a `configfile:`, and so run the default models as well.
DEFAULT_FILE, STUDY_FILES = HOME / "config" / "config.yaml", internals.study_files(workflow)
IS_GIVEN = internals.study_is_given(workflow, config) or {"models", "datasets"} <= set(config)
IS_DEFAULT = not IS_GIVEN or [file.resolve() for file in STUDY_FILES] == [DEFAULT_FILE.resolve()]
STUDY = load_study()
GRAPH = Graph(STUDY)
STARTED = time.time()
TASKS = {}  # all that Snakemake has asked about, by their logs

# For the jobs. None of it changes a result, unless a step's settings say so too.
config = {
    "results_dir": STUDY.results_dir,
    "probed": GRAPH.root.probed,
    "compute": STUDY.compute.model_dump(),
    "plugins": list(STUDY.plugins),
    "data_files": {name: str(file) for name in STUDY.datasets if (file := STUDY.data_file(name))},
    "answer_spans": STUDY.spans.answer,
    "keep_activations": STUDY.keep_activations,
    "snakemake_pid": os.getpid(),
    "library": str(Path(anchorprobe.__file__).parents[1]),
}


def one_of(names):
    return "|".join(map(re.escape, names)) or "(?!)"


wildcard_constraints:
    model=one_of(STUDY.checkpoints),
    dataset=one_of([*STUDY.datasets, *(dataset for _, dataset in STUDY.free_form_runs)]),
    experiment=one_of(STUDY.registry.experiments),
    figure=one_of(STUDY.figures),
    anchor="Q|A",


def job_of(step, wildcards):
    return step.task(GRAPH.root, **wildcards)


def any_job_of(step):
    """The step's job with a pattern such as {model} for each wildcard."""
    return job_of(step, {name: f"{{{name}}}" for name in step.wildcards})


@cache
def lock_results():
    """Before any stamp is read. Snakemake's own lock is in the working folder, which two runs need not share."""
    if internals.runs_jobs(workflow):
        take_results(STUDY, STUDY_FILES, IS_DEFAULT)


def inputs(step):
    """The outputs of the jobs that the step needs. A job whose stamp does not hold is also made to run.

    This is done here because only input functions are called after the graph of jobs exists and before Snakemake
    decides what to run, in a module as well.
    """

    def files(wildcards):
        task = job_of(step, wildcards)
        TASKS[str(STUDY.paths.log(task.name))] = task
        try:
            share_machine()
            if internals.is_main_process(workflow):
                lock_results()
                if not GRAPH.is_current(task):
                    internals.force(workflow, task.files)
            needs = GRAPH.step(task).needs(task.at)
        except AnchorprobeError as error:
            # Snakemake would catch even an exit here. It has not locked the folder yet.
            messages.stop(error, STUDY.results_dir, os._exit)
        # Fetching the same weights again changes no result.
        return [
            ancient(str(path)) if need.step is DownloadWeights else str(path) for need in needs for path in need.files
        ]

    return files


def reader_files():
    """Generation uses the reader only to fill later jobs' shards, so another reader does not make it run again."""
    return [ancient(str(path)) for task in reader_tasks(GRAPH.root, STUDY.spans) for path in task.files]


def freed_disks():
    freeing = [] if STUDY.keep_activations else STUDY.models
    return [str(path) for model in freeing for path in FreeDisk.task(GRAPH.root, model=model).files]


def outputs(step, **categories):
    """The step's outputs by name. Those that are given a category go into Snakemake's own report."""
    named = {
        name: str(files) if isinstance(files, Path) else list(map(str, files))
        for name, files in step.outputs(any_job_of(step).at).items()
    }
    return named | {name: report(named[name], category=category) for name, category in categories.items()}


def params(step):
    """The step's settings, and what else its job must know.

    Snakemake leaves a param that takes `resources` out of its reasons to rerun. It also lowers a job's `gpu` to the
    limit without a word, so the job is told the true need.
    """

    def context(wildcards, resources):
        gpus = model_gpus(wildcards) if resources.get("gpu") else 0
        return {"gpus": gpus, "online": step.online, "behind_report": job_of(step, wildcards) in GRAPH.behind_report}

    return {"orders": lambda wildcards: GRAPH.orders(job_of(step, wildcards)), "context": context}


def log_file(step):
    return str(STUDY.paths.log(any_job_of(step).name))


def benchmark_file(step):
    return str(STUDY.paths.benchmark(any_job_of(step).name))


def require_detectors_models():
    """Snakemake deletes a saved detector before its job starts. So that job must not be one that cannot succeed."""
    for model in internals.models_awaiting(workflow, Detector.name):
        if folder := missing_folder(STUDY, model):
            cause = f"The detectors of {model} are out of date, and there is no model at {folder}."
            advice = "Put it back, set `detectors: false`, or ask for a figure of ΔP alone."
            messages.stop(AnchorprobeError(f"{cause} {advice}"), STUDY.results_dir)


def show_jobs():
    messages.show_jobs(STUDY, [TASKS[log] for log in internals.logs_awaited(workflow) if log in TASKS], costs)


def print_results():
    if internals.builds_everything(workflow):
        messages.print_results(STUDY)


def print_causes():
    messages.print_causes(STUDY.paths, STARTED)
