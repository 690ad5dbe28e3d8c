"""Estimates how long each job takes on this machine, for `anchorprobe plan` and for the time left in a run.

The factors were fitted to SmolLM2 on a CPU; `make benchmark` compares the estimate with a run. The rate of a GPU is
assumed, and has not been measured.
"""

import math
import os
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from anchorprobe.config.options import DetectorOptions, Size
from anchorprobe.config.paths import FREE_FORM
from anchorprobe.steps.step import Task
from anchorprobe.study.study import Study
from anchorprobe.study.workload import Workload

GPU_GFLOPS = 100_000
EFFICIENCY = 0.6  # of a pass, against one large matrix product
START_SECONDS, JOB_SECONDS = 8, 0.4  # of a worker with its model, and of any job
# In passes over the questions and answers of the test rows, of the other rows, and of all.
_TEST_PASSES = {"activations": 1.4, "p_true": 2.5, "saliency": 2.6, "knowledge_boundary": 1.0, "answer_only": 0.15}
_TEST_PASSES |= {"patching": 0.5, "echo": 0.1, "knockouts": 2.2, "windows": 20, "heads": 20}
_MOST_ROWS = {"windows": "window_samples", "heads": "head_samples"}  # the options that limit them
_TRAINING_PASSES, _REWEIGHTING_PASSES, _VARIANT_PASSES, _SAMPLE_PASSES = 0.5, 2.5, 0.6, 0.8
# In GFLOP for each million numbers that are read: rows times layers times width.
_FITTING = {"probes": 8, "shuffled": 25, "self_awareness": 8, "detector": 20, "transfer": 2, "knockout": 1}
_DRAWING = {
    "figure": 1.5,
    "companion": 1.5,
    "evidence": 0.6,
    "breakdown_figure": 4,
    "detection": 2.5,
}  # in seconds for each model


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


@dataclass(frozen=True)
class Costs:
    study: Study
    sizes: Mapping[str, Size]
    workload: Callable[[str], Workload]
    cores: int
    gpus: int  # 0 if models run on the CPU
    _known: dict[Task, tuple[object, float]] = field(default_factory=dict)

    def wall_seconds(self, task: Task) -> float:
        """What the job adds to the time of a study that keeps this machine busy."""
        study, at = self.study, task.at
        datasets = study.training_sets.get(at.dataset, [at.dataset]) if at.dataset else list(study.datasets)
        loads = [self.workload(name) for name in datasets]
        if self._known.get(task, [None])[0] != loads:
            self._known[task] = loads, self._estimate(task, loads)
        return self._known[task][1]

    def _estimate(self, task: Task, loads: list[Workload]) -> float:
        study, at, name = self.study, task.at, task.step.name
        seconds = JOB_SECONDS + _DRAWING.get(name, 0) * len(study.models) + START_SECONDS * (name == "generate")
        if not (size := self.sizes.get(at.model)):
            return seconds / self.cores
        rows = sum(load.rows for load in loads)
        numbers = rows * size.layers * size.width / 1e6
        probes = len(study.probed) if name in ("probes", "knockout") else 1
        seconds += _FITTING.get(at.experiment or name, 0) * probes * numbers / core_gflops()
        budget = study.prompt_for(at.model, at.dataset).answer_budget
        answer_tokens = 3 + (budget / 4 if budget <= 16 and not at.dataset.endswith(FREE_FORM) else budget / 2)
        tokens = self._passes(task, rows) * sum(load.rows * (load.question_tokens + answer_tokens) for load in loads)
        rate = GPU_GFLOPS * self.gpus if self.gpus else EFFICIENCY * core_gflops() * self.cores
        return seconds / self.cores + 2 * size.billions * tokens / rate

    def _passes(self, task: Task, rows: int) -> float:
        """The job's tokens, over those of answering every question."""
        study, name, test = self.study, task.step.name, self.study.splits.test
        if name == "intervene":
            stated = study.registry.experiments[task.at.experiment].stored_passes
            most = getattr(study.experiments, _MOST_ROWS.get(task.at.experiment, ""), math.inf)
            return min(test, most / max(1, rows)) * _TEST_PASSES.get(task.at.experiment, stated or 1)
        return {
            "generate": 1,
            "attention_pass": 0.9,
            "sampled": test * _SAMPLE_PASSES * (study.detectors or DetectorOptions()).sampled_answers,
            "training_knockouts": (1 - test) * _TRAINING_PASSES,
            "detector": _REWEIGHTING_PASSES * any(method.name == "pr" for method in study.chosen_methods),
            "variants": _VARIANT_PASSES * (len(study.probe.sites) + len(study.probe.tokens) + 1),
        }.get(name, test * _TEST_PASSES.get(name, 0))
