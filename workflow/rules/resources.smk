# Threads, memory, time, GPUs and priority of the jobs, derived from each model's size.

import math

from anchorprobe.runner.admission import DISK

MACHINE = RUNNER.machine
PARTITIONS = STUDY.compute.cpu_partition, STUDY.compute.gpu_partition
FIRST_FIGURE_RUNS = set(STUDY.figure(next(iter(STUDY.figures), None)).runs)
# The smallest figure of only such runs, which does not hold up the first one.
PREVIEW_RUNS = min(
    (runs for name in STUDY.figures if (runs := set(STUDY.figure(name).runs)) <= FIRST_FIGURE_RUNS),
    key=len,
    default=FIRST_FIGURE_RUNS,
)


resource_scopes:
    model_worker="local",


def shared_threads(wildcards):
    return MACHINE.threads(wildcards.model)


def largest_first(wildcards):
    """Long runs start early, so that no core waits at the end. Always below 1/2.

    A set-up comes last, when it finds the most rows done.
    """
    work = MACHINE.size(wildcards.model).billions * STUDY.samples_for(wildcards.dataset)
    return (1 - 1 / math.log(10 + work)) / 2 / (100 if wildcards.get("setup") else 1)


def fills_gaps(wildcards):
    """A job that nothing long waits for goes after the detectors, which take longest, and all that they need."""
    return largest_first(wildcards) / 10


def figure_first(wildcards):
    """A preview's runs go first, and then the first figure's. Always below 1, which the checks and the labels have."""
    run = not wildcards.setup and (wildcards.model, wildcards.dataset)
    return (2 * largest_first(wildcards) + (run in FIRST_FIGURE_RUNS) + (run in PREVIEW_RUNS)) / 3


def memory(gb):
    """Each retry gets as much again, since a job that a cluster kills has most often run out of memory."""
    return lambda wildcards, attempt: min(attempt * 1000 * gb, MACHINE.memory_mb)


def without_model(gb, minutes):
    """The resources of a job that needs no language model."""
    named = {"slurm_partition": PARTITIONS[0]} if PARTITIONS[0] else {}
    return {"mem_mb": memory(gb), "runtime": lambda wildcards, attempt: attempt * minutes} | named


def model_memory(wildcards, attempt):
    return memory(math.ceil(MACHINE.job_needs(wildcards.model).memory_gb))(wildcards, attempt)


def model_minutes(wildcards, attempt, rulename):
    return attempt * RUNNER.minutes(rulename, wildcards)


def model_gpus(wildcards):
    return MACHINE.gpus(wildcards.model)


def with_model(**changes):
    """The resources of a job that runs in its model's worker."""
    usual = {"model_worker": 1, "gpu": model_gpus, "mem_mb": model_memory, "runtime": model_minutes}
    usual["nodes"] = 1  # or SLURM may give a model one GPU on each of two nodes
    disk = {} if STUDY.keep_activations else {DISK: lambda wildcards: MACHINE.disk_mb(wildcards.model)}
    if any(PARTITIONS):
        usual["slurm_partition"] = lambda wildcards: PARTITIONS[bool((usual | changes)["gpu"](wildcards))]
    return usual | disk | changes


def fits_on_gpu(wildcards):
    return int(MACHINE.fits_on_gpu(wildcards.model))


def fitting():
    """The resources of a job that fits probes: those of its model's worker if that has a GPU, and else few."""
    return with_model(
        model_worker=fits_on_gpu,
        gpu=lambda wildcards: model_gpus(wildcards) * fits_on_gpu(wildcards),
        mem_mb=lambda wildcards, attempt: (model_memory if fits_on_gpu(wildcards) else memory(4))(wildcards, attempt),
    )


def fitting_group(group):
    return lambda wildcards: group.format(model=wildcards.model) if fits_on_gpu(wildcards) else None


def method_loads(wildcards):
    return int("model" in STUDY.registry.methods[wildcards.method].needs)


def method_gpus(wildcards):
    return model_gpus(wildcards) * method_loads(wildcards)


def method_group(wildcards):
    return AFTER_PROBES.format(model=wildcards.model) if method_loads(wildcards) else None
