"""Estimates how long each job takes on this machine, for `anchorprobe plan` and for the time left in a run.

The factors of passes were fitted to SmolLM2 on a CPU, and the host's to `make host-benchmark`. The benchmarks compare
the estimate with a run. The rates of a GPU and of a disk are assumed, and have not been measured.
"""

import math
import os
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import numpy as np

from anchorprobe.config.options import Size
from anchorprobe.config.paths import FREE_FORM, Wildcards
from anchorprobe.detectors.shared_pass import shared_passes
from anchorprobe.knockout.crossing import MOST_TRAINING_QUESTIONS
from anchorprobe.models.placement import ROWS, ROWS_ON_GPU, Hardware
from anchorprobe.runtime.room import PASS_TOKENS, PASS_TOKENS_ON_GPU
from anchorprobe.study.needs import Needs, estimate
from anchorprobe.study.study import Study
from anchorprobe.study.workload import Workload

GPU_GFLOPS, GPU_FITTING_GFLOPS = 100_000, 5_000
DISK_GB_PER_SECOND, BUS_GB_PER_SECOND = 2, 10  # at which offloaded weights come from their files, and from the host
_PASSES_TO_REFILL = 4  # of generation, until half of the answers in work have ended
EFFICIENCY = 0.6  # of a pass, against one large matrix product
START_SECONDS, JOB_SECONDS = 8, 0.4  # of a worker with its model, and of any job
# In passes over the questions and answers of the test rows, of the other rows, and of all.
_TEST_PASSES = {"activations": 1.4, "saliency": 2.6, "knowledge_boundary": 1.0, "answer_only": 0.15}
_TEST_PASSES |= {"crossed": 1.6, "patching": 0.5, "echo": 0.1, "knockouts": 2.2, "windows": 20, "heads": 20}
_TEST_PASSES |= {"behaviour": 2.2, "steering": 8, "erasure": 6, "tracing": 18}
_MOST_ROWS = {"windows": "window_samples", "heads": "head_samples"}  # the options that limit them
_MOST_ROWS |= {"crossed": "crossed_samples", "steering": "steering_samples", "tracing": "tracing_samples"}
_LONG_PASSES = {"read_tokens": 1.1, "token_detector": 0.08, "token_rivals": 0}
_ENTAILMENT = 0.2  # GFLOP for each token of a held-out row
_TRAINING_PASSES, _REWEIGHTING_PASSES, _VARIANT_PASSES = 0.5, 2.5, 0.6
# In GFLOP for each million numbers that are read: rows times layers times width.
_FITTING = {"probes": 1.6, "shuffled": 4.5, "self_awareness": 2, "detector": 12, "transfer": 0.4, "knockout": 0.08}
# In core-seconds: for moving a million such numbers, for a thousand rows, and for drawing one model.
_MOVING = {"generate": 0.007, "features": 0.008, "probes": 0.003, "knockout": 0.0015, "detector": 0.012}
_MOVING |= {"transfer": 0.003, "crossed_pairs": 0.006}
_ROW_SECONDS = {"prompts": 2, "exact_tokens": 1.5, "label": 1.5, "detector": 10, "detection": 1, "bimodality": 1}
_DRAWING = {"figure": 1.5, "companion": 1.5, "evidence": 0.6, "breakdown_figure": 4, "detection": 2.5, "report": 2}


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


class Work(NamedTuple):
    host: float  # core-seconds
    fitting: float  # GFLOP, here and below
    passes: float


@dataclass(frozen=True)
class Costs:
    study: Study
    sizes: Mapping[str, Size]
    workload: Callable[[str], Workload]
    cores: int
    gpus: int  # 0 if models run on the CPU
    offered: Hardware = field(default_factory=Hardware)  # to each job
    cache_gb: float = 0  # the machine's memory, in which the system may keep a checkpoint's files
    _known: dict[tuple[str, Wildcards], tuple[object, Work]] = field(default_factory=dict)
    _needs: dict[str, Needs] = field(default_factory=dict)

    def wall_seconds(self, rule: str, job: Wildcards) -> float:
        """What the job adds to the time of a study that keeps this machine busy."""
        host, fitting, passes = self.work(rule, job)
        if not self.gpus:
            return (host + (fitting + passes / EFFICIENCY) / core_gflops()) / self.cores + self._waiting(rule, job)
        if passes or fitting:  # it holds its GPUs, also while the host works
            return self.job_seconds(rule, job) * self.gpus_of(job.model) / self.gpus
        return host / self.cores

    def job_seconds(self, rule: str, job: Wildcards) -> float:
        """How long the job takes if it has all of these cores, or its GPUs, to itself."""
        host, fitting, passes = self.work(rule, job)
        host += self._waiting(rule, job)
        if not self.gpus:
            return host + (fitting + passes / EFFICIENCY) / core_gflops() / self.cores
        return host + fitting / GPU_FITTING_GFLOPS + passes / GPU_GFLOPS

    def gpus_of(self, model: str) -> int:
        return min(self.gpus, max(1, self.needs(model).gpus))

    def needs(self, model: str) -> Needs:
        if model not in self._needs:
            self._needs[model] = estimate(self.study, model, self.sizes[model], self.offered)
        return self._needs[model]

    def _waiting(self, rule: str, job: Wildcards) -> float:
        """The seconds in which the job brings in offloaded weights."""
        passes = self.work(rule, job).passes
        if not (passes and (room := self.needs(job.model).room)):
            return 0
        stored = 2 * self.sizes[job.model].billions
        reads = 1 + passes / stored / (PASS_TOKENS_ON_GPU if self.gpus else PASS_TOKENS)  # `stored` GFLOP for a token
        if rule == "generate":
            waves = 2 * self.workload(job.dataset).rows / (ROWS_ON_GPU / 2 if self.gpus else ROWS)
            reads += self.study.prompt_for(job.model, job.dataset).answer_budget + _PASSES_TO_REFILL * waves
        brought = max(0.0, stored - room.device_gb)
        is_cached = brought - room.host_gb <= self.cache_gb - self.needs(job.model).memory_gb
        from_disk = 0 if is_cached else max(0.0, brought - room.host_gb) / DISK_GB_PER_SECOND
        return reads * (from_disk + bool(self.gpus) * brought / BUS_GB_PER_SECOND)

    def work(self, rule: str, job: Wildcards) -> Work:
        study, key = self.study, (rule, job)
        datasets = study.training_sets.get(job.dataset, [job.dataset]) if job.dataset else study.short_datasets
        loads = [self.workload(name) for name in datasets]
        if self._known.get(key, [None])[0] != loads:
            self._known[key] = loads, self._estimate(rule, job, loads)
        return self._known[key][1]

    def _estimate(self, name: str, job: Wildcards, loads: list[Workload]) -> Work:
        study, kind, rows = self.study, job.experiment or name, sum(load.rows for load in loads)
        host = JOB_SECONDS + _DRAWING.get(name, 0) * len(study.models)
        if not (size := self.sizes.get(job.model)):
            return Work(host + _ROW_SECONDS.get(kind, 0) * rows / 1000 * len(study.models) * (not job.figure), 0, 0)
        views = {"probes": len(study.probed), "knockout": len(study.probed), "activations": len(study.probed)}
        views |= dict.fromkeys(["generate", "detector", "transfer"], len(study.probe.sites))
        numbers = rows * size.layers * size.width / 1e6 * views.get(name, 1)
        host += START_SECONDS * (name == "generate") / len(study.datasets)
        host += _ROW_SECONDS.get(name, 0) * rows / 1000 + _MOVING.get(kind, 0) * numbers
        fitting = _FITTING.get(kind, 0) * numbers
        if job.dataset in study.long_datasets:  # whose workload has the responses
            tokens = sum(load.rows * load.question_tokens for load in loads)
            each = 2 * size.billions * _LONG_PASSES.get(name, 0)
            if name == "token_rivals" and study.detector_options.entailment_rival:
                each = _ENTAILMENT * (study.splits.test + study.splits.validation)
            return Work(JOB_SECONDS + tokens / 1e4, 0, tokens * each)
        budget = study.prompt_for(job.model, job.dataset).answer_budget
        answer_tokens = 3 + (budget / 4 if budget <= 16 and not job.dataset.endswith(FREE_FORM) else budget / 2)
        tokens = self._passes(name, job.experiment, rows) * sum(
            load.rows * (load.question_tokens + answer_tokens) for load in loads
        )
        return Work(host, fitting, 2 * size.billions * tokens)

    def _passes(self, name: str, experiment: str, rows: int) -> float:
        """The job's tokens, over those of answering every question."""
        study, test = self.study, self.study.splits.test
        if shared := shared_passes().get(name):
            return shared.work(study.detector_options) * (test if shared.test_rows_only else 1)
        if name == "intervene":
            stated = study.registry.experiments[experiment].stored_passes
            most = getattr(study.experiments, _MOST_ROWS.get(experiment, ""), math.inf)
            return min(test, most / max(1, rows)) * _TEST_PASSES.get(experiment, stated or 1)
        return {
            "generate": 1,
            "crossed_pairs": min(1 - test - study.splits.validation, MOST_TRAINING_QUESTIONS / max(1, rows)),
            "training_knockouts": (1 - test) * _TRAINING_PASSES,
            "detector": _REWEIGHTING_PASSES * any(method.name == "pr" for method in study.chosen_methods),
            "variants": _VARIANT_PASSES * (len(study.probe.sites) + len(study.probe.tokens) + 1),
        }.get(name, test * _TEST_PASSES.get(name, 0))


def costly_jobs(study: Study) -> Iterator[tuple[str, Wildcards]]:
    """The rule and wildcards of the jobs that take a whole study's time, for an estimate without Snakemake."""
    experiments, detectors = study.chosen_experiments, bool(study.detectors and study.runs)
    yield from ((rule, Wildcards(*run)) for run in study.long_runs for rule in ["prompts", *_LONG_PASSES])
    for model, dataset in study.runs_for(experiments):
        rules = ["prompts", "generate", "exact_tokens", "label", "features", "probes", "activations", "knockout"]
        if dataset in study.datasets:
            rules += ["training_knockouts"] * (detectors or any("knockout" in one.needs for one in experiments))
            rules += ["crossed_pairs"] * (detectors and study.detector_options.crossed)
            rules += [one.name for one in study.chosen_passes if detectors]
            rules += ["variants"] * bool(study.robustness and model in (study.robustness.models or study.models))
        yield from ((rule, Wildcards(model, dataset)) for rule in rules)
        for one in experiments:
            if one.measure and (model, dataset) in study.runs_for([one]):
                yield "intervene" if "model" in one.needs else "refit", Wildcards(model, dataset, one.name)
    for model in study.models if detectors else ():
        yield from (("detector", Wildcards(model, name)) for name in study.training_sets)
        yield "transfer", Wildcards(model)
    drawing = ["figure", "companion", *["breakdown_figure"] * bool(study.by)]
    yield from ((rule, Wildcards(figure=name)) for rule in drawing for name in study.figures)
    yield from (("evidence", Wildcards(experiment=one.name)) for one in experiments)
    yield from ((rule, Wildcards()) for rule in ["tables", "claims", "report", *["detection"] * detectors])
