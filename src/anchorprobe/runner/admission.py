"""Chooses which of the ready jobs start, so that each model is loaded as seldom as can be.

Snakemake counts a job's resources while it runs. A model's worker also keeps its GPUs and memory between its jobs, and
its activations keep their disk until the last job has read them. So a model is admitted only when all three are free,
and keeps them until it is done.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

MOST_WORKERS = 3  # of one model, each of which loads it
DISK = "activations_mb"
WORKING_MB = 2000  # of a job's memory; an idle worker does not hold it


@dataclass(frozen=True, eq=False)
class QueuedJob:
    """A job, as far as scheduling goes."""

    model: str  # empty if it belongs to none
    uses_model: bool
    priority: float = 0
    needs: Mapping[str, int] = field(default_factory=dict)


@dataclass
class Admission:
    dismiss: Callable[[str], None]  # ends a model's workers
    _workers: Counter[str] = field(default_factory=Counter)
    _held: dict[str, Counter[str]] = field(default_factory=dict)  # by each idle worker of a model
    _disk: dict[str, int] = field(default_factory=dict)

    def select(
        self,
        ready: Sequence[QueuedJob],
        running: Sequence[QueuedJob],
        remaining: Sequence[QueuedJob],
        available: Mapping[str, int],
    ) -> list[QueuedJob]:
        """Those of `ready` to start now. `remaining` are all that have not started, and `available` is what is free."""
        self._release(ready, running, remaining)
        ordered = sorted(ready, key=lambda job: -job.priority)
        # Models that are not ready to begin. Room is left for them.
        coming = {job.model for job in remaining if job.uses_model} - {job.model for job in ready if job.uses_model}
        if (chosen := self._choose(ordered, running, coming, available)) or running or not ready:
            return chosen
        # Only idle workers are in the way. A job without a model is let in beside them; for any other they must go.
        if light := [job for job in ordered if not job.uses_model]:
            return light[:1]
        for model in list(self._workers):
            self._dismiss(model)
        self._disk.clear()
        return self._choose(ordered, running, coming, available)

    def _choose(
        self, ready: list[QueuedJob], running: Sequence[QueuedJob], coming: set[str], available: Mapping[str, int]
    ) -> list[QueuedJob]:
        busy = Counter(job.model for job in running if job.uses_model)
        free, chosen = Counter(available), list[QueuedJob]()
        if DISK in free:  # it is counted by model here, and not by job
            free[DISK] += sum(job.needs.get(DISK, 0) for job in running)
        # A model gets another worker only with what no other job can use.
        for another, job in [(another, job) for another in (False, True) for job in ready]:
            workers = self._workers[job.model]
            all_busy = job.uses_model and 0 < workers <= busy[job.model]
            if job in chosen or (all_busy and not (another and workers < MOST_WORKERS and coming <= {*self._workers})):
                continue
            held = self._held_beside(job, busy)
            lacking = {name for name in free if job.needs.get(name, 0) > max(0, free[name] - held[name])}
            if lacking == {"_cores"}:  # smaller jobs would take each core as it comes free
                break
            if not lacking:
                chosen.append(job)
                free.subtract({name: job.needs.get(name, 0) for name in free if name != DISK})
                if job.uses_model:
                    busy[job.model] += 1
                    self._admit(job, busy[job.model])
        return chosen

    def _held_beside(self, job: QueuedJob, busy: Counter[str]) -> Counter[str]:
        """What idle workers and other models' activations hold, but for the worker that would do this job."""
        held = Counter({DISK: sum(size for model, size in self._disk.items() if model != job.model)})
        for model, workers in self._workers.items():
            idle = workers - busy[model] - (job.uses_model and model == job.model)
            held.update({name: max(0, idle) * amount for name, amount in self._held[model].items()})
        return held

    def _admit(self, job: QueuedJob, busy: int) -> None:
        self._workers[job.model] = max(self._workers[job.model], busy)
        self._held[job.model] = +Counter(gpu=job.needs.get("gpu", 0), mem_mb=job.needs.get("mem_mb", 0) - WORKING_MB)
        self._disk[job.model] = job.needs.get(DISK, 0)

    def _release(
        self, ready: Sequence[QueuedJob], running: Sequence[QueuedJob], remaining: Sequence[QueuedJob]
    ) -> None:
        """Let go of the models that are done, or that can get no further because a job has failed."""
        moving = {job.model for job in [*ready, *running]}
        for model in list(self._disk):
            left = [job for job in [*remaining, *running] if job.model == model and moving & {model, ""}]
            if not any(job.uses_model for job in left):
                self._dismiss(model)
            if not left:
                del self._disk[model]

    def _dismiss(self, model: str) -> None:
        if self._workers.pop(model, 0):
            self.dismiss(model)
