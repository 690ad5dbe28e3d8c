# Threads, memory, time and GPUs of the jobs, derived from each model's size.

import math
from functools import cache

import psutil

from anchorprobe.runtime.cuda import gpu_problem
from anchorprobe.runtime.gpus import require_gpus, visible_gpus
from anchorprobe.steps.admission import DISK, MOST_WORKERS
from anchorprobe.steps.costs import Costs
from anchorprobe.study.needs import UNKNOWN_SIZE, activations_gb, disk_limit_gb, estimate, known_size, uses_gpus
from anchorprobe.study.workload import Workloads

CLUSTER_THREADS = 4
# On a cluster, all of a model's jobs in one phase share a cluster job, and so one load. Between two phases lie jobs that
# need no GPU: labelling, and fitting the probes.
ANSWERS, PASSES, AFTER_PROBES = "answers_{model}", "passes_{model}", "interventions_{model}"


resource_scopes:
    model_worker="local",


def on_cluster():
    return internals.on_cluster(workflow)


def memory_limit_mb():
    if on_cluster():
        return math.inf
    return internals.limit(workflow, "mem_mb") or int(0.9 * psutil.virtual_memory().total / 1e6)


def gpu_slots():
    """How many one-GPU jobs can run on this machine at once; 0 if jobs run on the CPU."""
    present = len(visible_gpus()) * STUDY.compute.jobs_per_gpu if uses_gpus(STUDY, cluster=False) else 0
    limit = internals.limit(workflow, "gpu")
    return present if limit is None else min(present, limit)


def size(model):
    return known_size(STUDY, model) or UNKNOWN_SIZE


def needs(model):
    return estimate(STUDY, model, size(model), uses_gpus(STUDY, on_cluster()))


def costs():
    sizes = {model: size(model) for model in STUDY.models}
    if on_cluster():
        return Costs(STUDY, sizes, Workloads(STUDY), CLUSTER_THREADS, len(sizes) * uses_gpus(STUDY, cluster=True))
    return Costs(STUDY, sizes, Workloads(STUDY), workflow.cores, gpu_slots())


@cache
def share_machine():
    """Limit local jobs to the memory and GPUs that exist, and all jobs to the disk."""
    if not STUDY.keep_activations:
        internals.set_limit(workflow, DISK, math.ceil(1000 * disk_limit_gb(STUDY)))
    if on_cluster():
        internals.join_groups(workflow, [ANSWERS, PASSES, AFTER_PROBES])
        internals.set_limit(workflow, "model_worker", 1)  # the jobs of a group take turns, and need no more than one
    else:
        internals.stop_polling(workflow)
        internals.set_limit(workflow, "mem_mb", memory_limit_mb())
        if slots := gpu_slots():
            internals.set_limit(workflow, "gpu", slots)


def require_usable_gpus():
    """Stop at once if a job would find a GPU that it cannot use. Under conda, only the job has the torch to ask."""
    if not on_cluster() and internals.models_on_gpus(workflow):
        device = STUDY.compute.device
        if problem := gpu_problem(device, lambda: "") if internals.uses_conda(workflow) else gpu_problem(device):
            messages.stop(AnchorprobeError(problem), STUDY.results_dir)


def require_enough_gpus():
    """Refuse at once a model that needs more GPUs than there are. Its first job would do so later."""
    if not on_cluster() and (slots := gpu_slots()):
        for model in internals.models_on_gpus(workflow):
            try:
                require_gpus(model, needs(model).gpus, min(slots, len(visible_gpus())))
            except AnchorprobeError as error:
                messages.stop(error, STUDY.results_dir)


def shared_threads(wildcards):
    """Runs go side by side where memory allows, since threads help only with a part of each job."""
    if STUDY.compute.threads or on_cluster():
        return STUDY.compute.threads or CLUSTER_THREADS
    runs = len(STUDY.models) * min(len(STUDY.datasets), MOST_WORKERS)
    fitting = int(memory_limit_mb() / 1000 / needs(wildcards.model).memory_gb)
    return max(1, workflow.cores // max(1, min(runs, fitting, gpu_slots() or runs)))


def largest_first(wildcards):
    """Long runs start early, so that no core waits at the end. Always below 1/2."""
    work = size(wildcards.model).billions * STUDY.samples_for(wildcards.dataset)
    return (1 - 1 / math.log(10 + work)) / 2


def fills_gaps(wildcards):
    """A job that nothing long waits for goes after the detectors, which take longest, and all that they need."""
    return largest_first(wildcards) / 10


def figure_first(wildcards):
    """What the study's first figure rests on goes before all else. Always below 1, the priority of the early checks."""
    return largest_first(wildcards) + ((wildcards.model, wildcards.dataset) in first_runs()) / 2


@cache
def first_runs():
    return STUDY.figure(next(iter(STUDY.figures), None)).runs


def memory(gb):
    """Each retry gets as much again, since a job that a cluster kills has most often run out of memory."""
    return lambda wildcards, attempt: min(attempt * 1000 * gb, memory_limit_mb())


def minutes(count):
    return lambda wildcards, attempt: attempt * count


def model_memory(wildcards, attempt):
    return memory(math.ceil(needs(wildcards.model).memory_gb))(wildcards, attempt)


def model_minutes(wildcards, attempt):
    return attempt * needs(wildcards.model).minutes


def model_gpus(wildcards):
    return needs(wildcards.model).gpus if STUDY.compute.device in ("auto", "cuda") else 0


def model_disk(wildcards):
    """Snakemake lowers this to the limit, so a model that is larger still runs, alone."""
    rows = {dataset: STUDY.samples_for(dataset) for dataset in STUDY.datasets}
    on_gpu = uses_gpus(STUDY, on_cluster())
    return math.ceil(1000 * activations_gb(STUDY, wildcards.model, size(wildcards.model), on_gpu, rows))


def with_model(**changes):
    """The resources of a job that runs in its model's worker."""
    usual = {"model_worker": 1, "gpu": model_gpus, "mem_mb": model_memory, "runtime": model_minutes}
    return usual | ({} if STUDY.keep_activations else {DISK: model_disk}) | changes


def method_loads(wildcards):
    return int("model" in STUDY.registry.methods[wildcards.method].needs)


def method_gpus(wildcards):
    return model_gpus(wildcards) * method_loads(wildcards)


def method_group(wildcards):
    return AFTER_PROBES.format(model=wildcards.model) if method_loads(wildcards) else None
