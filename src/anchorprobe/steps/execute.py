"""Carries out one job, from its settings to its stamp."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from anchorprobe.errors import AnchorprobeError
from anchorprobe.runtime.storage import watching_reads
from anchorprobe.steps.gaps import write_placeholder
from anchorprobe.steps.outdated import retire_report, tidy_after_report
from anchorprobe.steps.report import Report
from anchorprobe.steps.stamps import drop_stamp, stamp_holds, write_stamp
from anchorprobe.steps.step import Job, Step


def execute(step: Step, job: Job, behind_report: bool, devices: AbstractContextManager[object] | None = None) -> None:
    """Write the job's outputs and its stamp. `devices` is held while it computes.

    If the report rests on this job, and the job is not merely making a lost file again, the report is retired first.
    """
    task, paths = step.task(job.at), job.at.paths
    if behind_report and (not stamp_holds(task, step) or step.changed_outside(job.at)):
        retire_report(paths)
    drop_stamp(task)
    with watching_reads(_guard(step, job)):
        if cause := step.gap(job.at):
            for path in task.files:
                write_placeholder(path, cause)
        else:
            with devices or nullcontext():
                step.run(job)
    write_stamp(task, step)
    if isinstance(step, Report):
        tidy_after_report(paths)


def _guard(step: Step, job: Job) -> Callable[[Path], None]:
    """A function that refuses any result that the job has not declared, since a change to it would rerun nothing."""
    at = job.at
    declared = {*step.inputs(at), *step.task(at).files, at.paths.ledger(at.model)}
    folders = [job.shards.folder, at.paths.replies, *step.also_reads(job)]

    def check(path: Path) -> None:
        own = path in declared or any(map(path.is_relative_to, folders))
        if not own and path.is_relative_to(at.paths.root):
            raise AnchorprobeError(
                f"{path} is not among this job's inputs, so a change to it would go unnoticed. Declare it in the "
                "`needs` of the experiment, method or step."
            )

    return check
