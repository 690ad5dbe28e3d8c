# Threads, memory, time and GPUs of the jobs, derived from each model's size.

import math
from functools import cache

import psutil

from anchorprobe.runtime.gpus import require_gpus, visible_gpus
from anchorprobe.study.needs import UNKNOWN_SIZE, estimate, known_size, uses_gpus

CLUSTER_THREADS = 4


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


def needs(model):
    return estimate(STUDY, model, known_size(STUDY, model) or UNKNOWN_SIZE, uses_gpus(STUDY, on_cluster()))


@cache
def share_machine():
    """Limit local jobs to the memory and GPUs that exist."""
    if not on_cluster():
        internals.set_limit(workflow, "mem_mb", memory_limit_mb())
        if slots := gpu_slots():
            internals.set_limit(workflow, "gpu", slots)


def require_enough_gpus():
    """Refuse at once a model that needs more GPUs than there are. Its first job would do so later."""
    if not on_cluster() and (slots := gpu_slots()):
        for model in internals.models_on_gpus(workflow):
            try:
                require_gpus(model, needs(model).gpus, min(slots, len(visible_gpus())))
            except AnchorprobeError as error:
                messages.stop(error, STUDY.results_dir)


def shared_threads(wildcards):
    """Runs go side by side where memory allows: one job's start-up then overlaps another's arithmetic."""
    if STUDY.compute.threads or on_cluster():
        return STUDY.compute.threads or CLUSTER_THREADS
    runs = len(STUDY.models) * len(STUDY.datasets)
    fitting = int(memory_limit_mb() / 1000 / needs(wildcards.model).memory_gb)
    return max(1, workflow.cores // max(1, min(runs, fitting, gpu_slots() or runs)))


def largest_first(wildcards):
    """Long runs start early, so that no core waits at the end. Always below 1, the priority of the early checks."""
    work = (known_size(STUDY, wildcards.model) or UNKNOWN_SIZE).billions * STUDY.samples_for(wildcards.dataset)
    return 1 - 1 / math.log(10 + work)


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


def method_gpus(wildcards):
    return model_gpus(wildcards) if "model" in STUDY.registry.methods[wildcards.method].needs else 0
