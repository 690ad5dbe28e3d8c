"""Keeps a results folder to today's study. All else that a job has written goes to outdated/, and can come back."""

import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from anchorprobe.config.paths import StudyPaths
from anchorprobe.runner.graph import Graph, Jobs
from anchorprobe.runner.stamps import JobSpec, Stamps
from anchorprobe.runtime.storage import replacing

_WORKING = ("runs", "models", "datasets")  # whose files stay while their job is the study's, since they save it work
_BANNER = (
    b'<p role="alert" style="margin:0;max-width:none;padding:16px;background:#8a1f11;color:#fff">'
    b"This report is out of date. The study has changed, and no run has finished since.</p>"
)


def bring_back(paths: StudyPaths, jobs: Iterable[JobSpec]) -> set[Path]:
    """Return to their places the files of jobs that the study has again. Their stamps then say if they still hold."""
    if not paths.outdated(paths.root).is_dir():
        return set()
    lacking = [job for job in jobs if not paths.stamp(job.name).exists()]
    found = {path for job in lacking for path in _files(paths, job) if paths.outdated(path).exists()}
    found = {path for path in found if not path.exists()}
    for path in sorted(found):
        _move(paths, paths.outdated(path), path)
    return found


def retire(stamps: Stamps, graph: Graph, today: Jobs, stale: Collection[str]) -> set[Path]:
    """Move away what belongs to none of `today`'s jobs, and the tables, figures and detectors of the `stale` ones."""
    paths = stamps.paths
    kept = {path for job in today.values() for path in _files(paths, job)}
    for path in {path for job in today.values() for path in job.inputs.paths()} - kept:  # no rule makes it any more
        kept |= {path, *_records(paths, stamps.writer(stamps.name(path)) or "")}
    found = set(_written(stamps, graph, today)) - kept - {folder for path in kept for folder in path.parents}
    for job in map(today.__getitem__, stale):
        if any(stamps.name(path).split("/")[0] not in _WORKING for path in job.outputs.paths()):
            found |= {*job.outputs.paths(), paths.stamp(job.name)}
    found = set(filter(Path.exists, found))
    for path in sorted(found):
        _move(paths, path, paths.outdated(path))
    if paths.report in found and _BANNER not in (page := paths.outdated(paths.report).read_bytes()):
        with replacing(paths.outdated(paths.report)) as scratch:
            scratch.write_bytes(page.replace(b"<body>", b"<body>" + _BANNER, 1))
    return found


def drop_outdated(paths: StudyPaths, job: JobSpec) -> None:
    """Delete the outputs that the job has now replaced."""
    for path in [*job.outputs.paths(), paths.stamp(job.name)] if paths.outdated(paths.root).is_dir() else ():
        paths.outdated(path).unlink(missing_ok=True)
        _prune(paths, paths.outdated(path))


def _files(paths: StudyPaths, job: JobSpec) -> list[Path]:
    return [*job.outputs.paths(), *job.step.by_products(job.outputs), *_records(paths, job.name)]


def _records(paths: StudyPaths, job: str) -> list[Path]:
    return [paths.stamp(job), paths.logs / f"{job}.log", paths.root / "benchmarks" / f"{job}.tsv"]


def _written(stamps: Stamps, graph: Graph, today: Jobs) -> Iterator[Path]:
    """What jobs have written, by their stamps, their logs and the rules. A user's own files are not among it."""
    paths = stamps.paths
    logged = (log.relative_to(paths.logs).as_posix().removesuffix(".log") for log in paths.logs.rglob("*.log"))
    for job in {*stamps.jobs, *logged}:
        names = [name for name in (stamps.read(job) or {}).get("outputs", ()) if ".." not in name.split("/")]
        yield from (outputs := [paths.root / name.lstrip("/") for name in names])
        if job not in today and (files := graph.files_of(job) or [path.with_suffix("") for path in outputs]):
            yield from files + _records(paths, job)
    # Earlier releases kept no record of what a job no longer wrote.
    yield from (path.parent for path in paths.root.glob("runs/*/*/*.*/probes.safetensors"))
    yield from filter(graph.makes, paths.root.glob("tables/*"))


def _move(paths: StudyPaths, source: Path, target: Path) -> None:
    """A folder is moved file by file, so that it joins one that is there. A file may have gone with its folder."""
    for file in list(filter(Path.is_file, [source, *source.rglob("*")])):
        moved = target / file.relative_to(source)
        moved.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(file, moved)  # a part of the results may be a link to another disk
        _prune(paths, file)


def _prune(paths: StudyPaths, gone: Path) -> None:
    with suppress(OSError):  # at the first folder that is not empty
        for folder in gone.relative_to(paths.root).parents[:-1]:
            (paths.root / folder).rmdir()
