"""`--scheduler anchorprobe`: starts jobs in the order that keeps each model loaded, and gives them workers."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from snakemake_interface_scheduler_plugins.base import SchedulerBase

from anchorprobe.runner import internals
from anchorprobe.runner.admission import Admission, QueuedJob
from anchorprobe.runner.handover import FOLDER_VARIABLE, dismiss
from anchorprobe.runner.process import model_kind


class Scheduler(SchedulerBase):
    def select_jobs(
        self, selectable_jobs: Sequence[Any], remaining_jobs: Sequence[Any], available: Mapping[str, Any], _: object
    ) -> list[Any]:
        ready = {_queued(job): job for job in sorted(selectable_jobs, key=_order)}
        running = [_queued(job) for job in internals.running_jobs(self.dag)]
        remaining = list(map(_waiting, remaining_jobs))
        return [ready[job] for job in self._admission.select(list(ready), running, remaining, available)]

    @cached_property
    def _admission(self) -> Admission:
        """The workers end when their folder goes, which it does with this process."""
        self._folder = tempfile.TemporaryDirectory(prefix="anchorprobe-workers-", ignore_cleanup_errors=True)
        os.environ[FOLDER_VARIABLE] = self._folder.name
        return Admission(lambda model: dismiss(Path(self._folder.name), model_kind(model)))


_order = cache(internals.job_order)  # every choice goes through all jobs that are left


@cache
def _waiting(job: Any) -> QueuedJob:
    return QueuedJob(*internals.job_model(job))


def _queued(job: Any) -> QueuedJob:
    return QueuedJob(*internals.job_model(job), job.priority, job.scheduler_resources)
