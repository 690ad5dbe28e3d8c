"""Carries out one job, from its settings to its stamp."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path

from anchorprobe.config.joins import replaced
from anchorprobe.errors import AnchorprobeError, DamagedError
from anchorprobe.runner.outdated import retire_report, tidy_after_report
from anchorprobe.runner.stamps import JobSpec, Stamps
from anchorprobe.runtime.storage import watching_reads, write_json
from anchorprobe.steps.gaps import write_placeholder
from anchorprobe.steps.sources import ledger_beside
from anchorprobe.steps.step import Job


def execute(spec: JobSpec, job: Job, devices: AbstractContextManager[object]) -> None:
    """Write the job's outputs and its stamp. `devices` is held while it computes.

    If the report rests on this job, and the job is not merely making a lost file again, the report is retired first.
    """
    stamps, paths = Stamps(job.paths), job.paths
    if paths.report.exists() and not stamps.is_current(spec) and stamps.rests_on("report", spec):
        retire_report(paths)
    stamps.drop(spec.name)  # so a job that fails half-way leaves none
    try:
        with watching_reads(_guard(spec, job, stamps)):
            if cause := spec.step.gap(spec.inputs):
                for path in spec.outputs.paths():
                    write_placeholder(path, cause)
            else:
                with devices:
                    spec.step.run(spec.inputs, spec.outputs, job)
    except DamagedError as error:
        if error.result not in spec.inputs.paths() or not (writer := stamps.writers.get(stamps.name(error.result))):
            raise
        stamps.drop(writer)
        raise DamagedError(error.path, error.reason, remedy="The next run remakes it.") from error
    stamp = stamps.of(spec)
    write_json(paths.stamp(spec.name), stamp | {"replaces": replaced(stamp, stamps.all().values())})
    if spec.name == "report":
        tidy_after_report(paths)


def _guard(spec: JobSpec, job: Job, stamps: Stamps) -> Callable[[Path], None]:
    """A function that refuses a damaged input, and any result that the job's rule does not name.

    A change to the latter would rerun nothing.
    """
    inputs, outputs = set(spec.inputs.paths()), spec.outputs.paths()
    own = [*outputs, ledger_beside(outputs[0]), job.shards.folder, job.paths.replies]

    @cache
    def check(path: Path) -> None:
        if path in inputs:
            stamps.require_as_written(path)
        elif path.is_relative_to(job.paths.root) and not any(map(path.is_relative_to, own)):
            raise AnchorprobeError(
                f"{path} is not among this job's inputs, so a change to it would go unnoticed. Declare it in the "
                "`needs` of the experiment or method, or as an input of the rule."
            )

    return check
