"""Carries out one job, from its settings to its stamp."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path

from anchorprobe.config.joins import hashes_read, replaced
from anchorprobe.config.paths import StudyPaths, not_an_input
from anchorprobe.errors import DamagedError
from anchorprobe.runner.outdated import drop_outdated
from anchorprobe.runner.stamps import JobSpec, Stamps
from anchorprobe.runtime.borrowing import borrow_from
from anchorprobe.runtime.storage import watching_reads, write_json
from anchorprobe.steps.gaps import write_placeholder
from anchorprobe.steps.step import Job


def execute(spec: JobSpec, job: Job, devices: AbstractContextManager[object], writers: Mapping[Path, str]) -> None:
    """Write the job's outputs and its stamp. `devices` is held while it computes. `writers` made its inputs."""
    paths = job.paths
    stamps = Stamps(paths, known_writers={Stamps(paths).name(path): name for path, name in writers.items()})
    stamps.drop(spec.name)  # so a job that fails half-way leaves none
    try:
        with watching_reads(_guard(spec, job, stamps)):
            if cause := spec.step.gap(spec.inputs):
                for path in spec.outputs.paths():
                    write_placeholder(path, cause)
            else:
                borrow_from(_same_job_elsewhere(spec, job), job.shards.folder)
                with devices:
                    spec.step.run(spec.inputs, spec.outputs, job)
    except DamagedError as error:
        if error.result not in spec.inputs.paths() or not (writer := stamps.writer(stamps.name(error.result))):
            raise
        stamps.drop(writer)
        raise DamagedError(error.path, error.reason, remedy="The next run remakes it.") from error
    stamp = stamps.of(spec)
    write_json(paths.stamp(spec.name), stamp | {"replaces": replaced(stamp, _read_so_far(paths.root))})
    drop_outdated(paths, spec)


@cache
def _read_so_far(root: Path) -> dict[str, set[str]]:
    """Once for each process: what has read an earlier version of a job's output did so before this run began."""
    folders = [root, StudyPaths(root).outdated(root)]
    return hashes_read(stamp for folder in folders for stamp in Stamps(StudyPaths(folder)).all().values())


def _same_job_elsewhere(spec: JobSpec, job: Job) -> list[Path]:
    """For a job of a set-up's run, its folder of shards under the other set-ups."""
    own = spec.wildcards
    run = job.paths.run(own.model, own.dataset + own.setup).folder
    if not (own.setup and job.shards.folder.is_relative_to(run)):
        return []
    others = {run.with_name(own.dataset), *run.parent.glob(f"{own.dataset}+*")} - {run}
    return [other / job.shards.folder.relative_to(run) for other in others]


def _guard(spec: JobSpec, job: Job, stamps: Stamps) -> Callable[[Path], None]:
    """A function that refuses a damaged input, and any result that the job's rule does not name.

    A change to the latter would rerun nothing.
    """
    inputs, outputs = set(spec.inputs.paths()), spec.outputs.paths()
    own = [*outputs, *spec.step.by_products(spec.outputs), job.paths.replies]

    @cache
    def check(path: Path) -> None:
        if path in inputs:
            stamps.require_as_written(path)
        elif path.is_relative_to(job.paths.root) and not any(map(path.is_relative_to, own)):
            raise not_an_input(path)

    return check
