"""Carries out one job, from its settings to its stamp."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from pathlib import Path

from anchorprobe.errors import AnchorprobeError, DamagedError
from anchorprobe.runtime.storage import watching_reads
from anchorprobe.steps.gaps import write_placeholder
from anchorprobe.steps.outdated import retire_report, tidy_after_report
from anchorprobe.steps.report import Report
from anchorprobe.steps.stamps import drop_stamp, require_as_written, stamp_holds, write_stamp
from anchorprobe.steps.step import Job, Step, Task


def execute(step: Step, job: Job, behind_report: bool, devices: AbstractContextManager[object] | None = None) -> None:
    """Write the job's outputs and its stamp. `devices` is held while it computes.

    If the report rests on this job, and the job is not merely making a lost file again, the report is retired first.
    """
    task, paths = step.task(job.at), job.at.paths
    if behind_report and (not stamp_holds(task, step) or step.changed_outside(job.at)):
        retire_report(paths)
    drop_stamp(task)
    writers = {path: need for need in step.needs(job.at) for path in need.files}
    with _remaking_damaged(writers), watching_reads(_guard(step, job, writers)):
        if cause := step.gap(job.at):
            for path in task.files:
                write_placeholder(path, cause)
        else:
            with devices or nullcontext():
                step.run(job)
    write_stamp(task, step)
    if isinstance(step, Report):
        tidy_after_report(paths)


@contextmanager
def _remaking_damaged(writers: Mapping[Path, Task]) -> Iterator[None]:
    """If an input turns out to be damaged, the job that wrote it loses its stamp, and so runs again next time."""
    try:
        yield
    except DamagedError as error:
        if error.result not in writers:
            raise
        drop_stamp(writers[error.result])
        raise DamagedError(error.path, error.reason, remedy="The next run remakes it.") from error


def _guard(step: Step, job: Job, writers: Mapping[Path, Task]) -> Callable[[Path], None]:
    """A function that refuses a damaged input, and any result that the job has not declared.

    A change to the latter would rerun nothing.
    """
    at = job.at
    declared = {*writers, *step.task(at).files, at.paths.ledger(at.model)}
    folders = [job.shards.folder, at.paths.replies, *step.also_reads(job)]

    @cache
    def check(path: Path) -> None:
        if path in writers:
            require_as_written(writers[path], path)
        own = path in declared or any(map(path.is_relative_to, folders))
        if not own and path.is_relative_to(at.paths.root):
            raise AnchorprobeError(
                f"{path} is not among this job's inputs, so a change to it would go unnoticed. Declare it in the "
                "`needs` of the experiment, method or step."
            )

    return check
