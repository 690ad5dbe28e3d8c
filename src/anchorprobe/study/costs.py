"""Turns the `Cost` that each step declares into seconds and disk space, for `plan` and for the time left in a run.

The steps' factors were fitted on a CPU: those of passes to SmolLM2, and the host's to random models as wide as the
paper's. The benchmarks compare the estimate with a run. The rates of a GPU and of a disk are assumed.
"""

import os
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import numpy as np

from anchorprobe.config.options import Size
from anchorprobe.config.paths import Wildcards
from anchorprobe.models.placement import ROWS, ROWS_ON_GPU, Hardware
from anchorprobe.runtime.processor import cpu_has_bfloat16
from anchorprobe.runtime.room import PASS_TOKENS, PASS_TOKENS_ON_GPU
from anchorprobe.spans.positions import POSITIONS
from anchorprobe.study.needs import Needs, bytes_each, estimate
from anchorprobe.study.study import Study
from anchorprobe.study.workload import Workload

GPU_GFLOPS, GPU_FITTING_GFLOPS = 100_000, 5_000
DISK_GB_PER_SECOND, BUS_GB_PER_SECOND = 2, 10  # at which offloaded weights come from their files, and from the host
_PASSES_TO_REFILL = 4  # of generation, until half of the answers in work have ended
EFFICIENCY = 0.6  # of a pass, against one large matrix product
BFLOAT16_SPEEDUP = 1.7  # of a pass of SmolLM2-135M, as measured on a CPU with AVX512-BF16
START_SECONDS, JOB_SECONDS = 8, 0.4  # of a worker with its model, and of any job


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def core_gflops() -> float:
    """What one core of this machine sustains in float32, measured in a tenth of a second."""
    from threadpoolctl import threadpool_limits

    square, rates = np.ones((768, 768), np.float32), []
    with threadpool_limits(1):
        for _ in range(8):
            started = time.perf_counter()
            square @ square
            rates.append(2 * len(square) ** 3 / (time.perf_counter() - started) / 1e9)
    return max(rates)


class Cost(NamedTuple):
    """What one job takes. A step's method `cost` makes it from the job's `Load`."""

    host: float = 0  # core-seconds
    fitting: float = 0  # GFLOP
    passes: float = 0  # GFLOP in a language model
    stored_gb: float = 0  # the activations that it leaves on disk
    passing_gb: float = 0  # those that it deletes when it is done
    decoded: int = 0  # the most tokens that it generates for a row


@dataclass(frozen=True)
class Load:
    """How large a job is. The figures of a model are zero for a job that has none."""

    study: Study  # under the job's set-up
    job: Wildcards
    workloads: list[Workload]  # of its dataset, of those in its pool, or of all
    size: Size | None
    bytes_each: int

    @property
    def rows(self) -> int:
        return sum(one.rows for one in self.workloads)

    @property
    def test(self) -> float:
        """The share of test rows."""
        return self.study.splits.test

    @property
    def numbers(self) -> float:
        """In millions: those of one token at one site, in every row and layer."""
        return self.rows * self.size.layers * self.size.width / 1e6 if self.size else 0

    @property
    def vector_gb(self) -> float:
        """The same on disk."""
        return self.numbers * self.bytes_each / 1000

    @property
    def positions(self) -> float:
        """How many of an answer's four POSITIONS differ."""
        prompt = self.study.prompt_for(self.job.model, self.job.dataset)
        return 2.5 if prompt.examples and prompt.style != "bare" else len(POSITIONS)

    @property
    def tokens(self) -> float:
        """Those that no two rows share, with the answers. The workload of a dataset with spans has its responses."""
        budget = self.study.prompt_for(self.job.model, self.job.dataset).answer_budget
        answer = 0 if self.job.dataset in self.study.marked_datasets else 3 + budget / (4 if budget <= 16 else 2)
        return sum(one.rows * (one.question_tokens + answer) for one in self.workloads)

    @property
    def one_pass(self) -> float:
        """The GFLOP of running every question with its answer."""
        return 2 * self.size.billions * self.tokens if self.size else 0

    def drawing(self, seconds: float) -> Cost:
        """The cost of a job that takes so long for each model."""
        return Cost(seconds * len(self.study.models))


Costed = Callable[[Load], Cost]  # a step's `cost`


@dataclass(frozen=True)
class Costs:
    study: Study
    sizes: Mapping[str, Size]
    workload: Callable[[str], Workload]
    cores: int
    gpus: int  # 0 if models run on the CPU
    offered: Hardware = field(default_factory=Hardware)  # to each job
    cache_gb: float = 0  # the machine's memory, in which the system may keep a checkpoint's files
    _known: dict[tuple[Costed, Wildcards], tuple[object, Cost]] = field(default_factory=dict)
    _needs: dict[str, Needs] = field(default_factory=dict)

    def wall_seconds(self, cost: Costed, job: Wildcards) -> float:
        """What the job adds to the time of a study that keeps this machine busy."""
        host, fitting, passes, *_ = self.work(cost, job)
        if not self.gpus:
            return host / self.cores + self._cpu_seconds(fitting, passes, job) + self._waiting(cost, job)
        if passes or fitting:  # it holds its GPUs, also while the host works
            return self.job_seconds(cost, job) * self.gpus_of(job.model) / self.gpus
        return host / self.cores

    def job_seconds(self, cost: Costed, job: Wildcards) -> float:
        """How long the job takes if it has all of these cores, or its GPUs, to itself."""
        host, fitting, passes, *_ = self.work(cost, job)
        host += self._waiting(cost, job)
        if not self.gpus:
            return host + self._cpu_seconds(fitting, passes, job)
        return host + fitting / GPU_FITTING_GFLOPS + passes / GPU_GFLOPS

    def saved_by_bfloat16(self, cost: Costed, job: Wildcards) -> float:
        """The seconds that a job in float32 would save on a CPU that has it."""
        return self._cpu_seconds(0, self.work(cost, job).passes, job) * (1 - 1 / BFLOAT16_SPEEDUP)

    def _cpu_seconds(self, fitting: float, passes: float, job: Wildcards) -> float:
        if (model := self.study.models.get(job.model)) and model.dtype == "bfloat16" and cpu_has_bfloat16():
            passes /= BFLOAT16_SPEEDUP
        return (fitting + passes / EFFICIENCY) / core_gflops() / self.cores

    def gpus_of(self, model: str) -> int:
        return min(self.gpus, max(1, self.needs(model).gpus))

    def needs(self, model: str) -> Needs:
        if model not in self._needs:
            self._needs[model] = estimate(self.study, model, self.sizes[model], self.offered)
        return self._needs[model]

    def _waiting(self, cost: Costed, job: Wildcards) -> float:
        """The seconds in which the job brings in offloaded weights."""
        passes, decoded = (work := self.work(cost, job)).passes, work.decoded
        if not (passes and (room := self.needs(job.model).room)):
            return 0
        stored = 2 * self.sizes[job.model].billions
        reads = 1 + passes / stored / (PASS_TOKENS_ON_GPU if self.gpus else PASS_TOKENS)  # `stored` GFLOP for a token
        if decoded:
            waves = 2 * self.workload(job.dataset).rows / (ROWS_ON_GPU / 2 if self.gpus else ROWS)
            reads += decoded + _PASSES_TO_REFILL * waves
        brought = max(0.0, stored - room.device_gb)
        is_cached = brought - room.host_gb <= self.cache_gb - self.needs(job.model).memory_gb
        from_disk = 0 if is_cached else max(0.0, brought - room.host_gb) / DISK_GB_PER_SECOND
        return reads * (from_disk + bool(self.gpus) * brought / BUS_GB_PER_SECOND)

    def work(self, cost: Costed, job: Wildcards) -> Cost:
        study = self.study.under(job.setup)
        datasets = study.training_sets.get(job.dataset, [job.dataset]) if job.dataset else study.short_datasets
        loads = [self.workload(name) for name in datasets]
        if self._known.get((cost, job), [None])[0] != loads:
            size = self.sizes.get(job.model)
            each = bytes_each(self.study, job.model, self.offered) if size else 0
            own = cost(Load(study, job, loads, size, each)) if size or not job.model else Cost()
            self._known[cost, job] = loads, own._replace(host=JOB_SECONDS + own.host)
        return self._known[cost, job][1]

    def activations_gb(self, model: str, jobs: Iterable[tuple[Costed, Wildcards]]) -> float:
        """The most disk that the model's activations take at one time."""
        own = [self.work(cost, job) for cost, job in jobs if job.model == model]
        return sum(one.stored_gb for one in own) + max((one.passing_gb for one in own), default=0)
