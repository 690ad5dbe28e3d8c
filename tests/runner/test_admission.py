"""The scheduler's rule, on simulated studies."""

import random
from collections import Counter

import pytest

from anchorprobe.runner.admission import DISK, MOST_WORKERS, WORKING_MB, Admission, QueuedJob

CHAIN = [True, False, True, False, True, True, False]  # of one run's jobs: whether each uses the model


def simulate(models, datasets, machine, seed=0, fails=None):
    """Run each model's chains to their end. Returns each model's loads, and the most jobs that ran at once."""
    draw, loaded, loads, on_disk = random.Random(seed), Counter(), Counter(), set()
    admission = Admission(lambda model: loaded.pop(model))
    light = {"_cores": 1, "mem_mb": 1000}
    chains = [
        [QueuedJob(model, uses, draw.random(), needs if uses else light) for uses in CHAIN]
        for model, needs in models.items()
        for _ in range(datasets)
    ]
    running, blocked, widest = {}, [], 0
    while any(chains) or running:
        ready = {chain[0]: chain for chain in chains if chain and not any(chain is other for other in running.values())}
        remaining = [job for chain in chains + blocked for job in chain]
        free = {name: amount - sum(job.needs.get(name, 0) for job in running) for name, amount in machine.items()}
        for job in admission.select(list(ready), list(running), remaining, free):
            running[ready[job].pop(0)] = ready[job]
        assert running, "Snakemake would wait forever."
        for model, busy in Counter(job.model for job in running if job.uses_model).items():
            loads[model] += max(0, busy - loaded[model])
            loaded[model] = max(busy, loaded[model])
            on_disk.add(model)
        on_disk &= {job.model for job in [*running, *(job for chain in chains for job in chain)]}
        taken = {
            "gpu": sum(count * models[model].get("gpu", 0) for model, count in loaded.items()),
            "mem_mb": sum(count * (models[model]["mem_mb"] - WORKING_MB) for model, count in loaded.items()),
            "_cores": sum(job.needs["_cores"] for job in running),
            DISK: sum(models[model].get(DISK, 0) for model in on_disk),
        }
        assert all(taken[name] <= amount for name, amount in machine.items()), taken
        widest, ended = max(widest, len(running)), draw.choice(list(running))
        chain = running.pop(ended)
        if ended.model == fails:
            blocked.append(chain.copy())
            chain.clear()
    return loads, widest


def sized(gpus, gb, disk_gb=0, cores=1):
    return {"gpu": gpus, "mem_mb": 1000 * gb, DISK: 1000 * disk_gb, "_cores": cores}


PAPER = {"70b": sized(2, 44, 131), "32b": sized(1, 25, 66)} | {f"8b-{n}": sized(1, 12, 26) for n in range(6)}
MACHINES = {
    "four GPUs": {"_cores": 16, "gpu": 4, "mem_mb": 200_000},
    "little disk": {"_cores": 16, "gpu": 4, "mem_mb": 200_000, DISK: 140_000},
    "little memory": {"_cores": 16, "gpu": 4, "mem_mb": 44_000},
    "one core": {"_cores": 1, "gpu": 2, "mem_mb": 200_000},
}


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("fails", [None, "32b"])
def test_no_limit_is_passed_and_no_model_is_loaded_more_than_three_times(machine, fails):
    for seed in range(10):
        loads, _ = simulate(PAPER, 6, MACHINES[machine], seed, fails)
        assert set(loads) == set(PAPER) and max(loads.values()) <= MOST_WORKERS


def test_spare_gpus_go_to_more_workers_of_one_model():
    assert simulate({"8b": sized(1, 12)}, 8, MACHINES["four GPUs"])[0] == {"8b": MOST_WORKERS}
    assert simulate({"8b": sized(1, 12)}, 8, MACHINES["four GPUs"] | {"gpu": 1})[0] == {"8b": 1}


def test_a_job_that_needs_all_cores_is_not_overtaken_by_small_ones():
    wide, small = QueuedJob("big", True, 0.9, sized(0, 4, cores=2)), QueuedJob("", False, 0.1, {"_cores": 1})
    assert Admission(print).select([wide, small], [small], [wide, small], {"_cores": 1}) == []
    assert Admission(print).select([small], [small], [small], {"_cores": 1}) == [small]
