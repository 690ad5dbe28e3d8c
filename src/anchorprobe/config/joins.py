"""Finds results that were copied together from two folders, and do not belong together.

A stamp has the hashes of what its job read. Such a hash may be out of date because the file was made again since. The
job that did so has then noted it under `replaces`. If it has not, the two stamps come from different folders.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from anchorprobe.config.paths import RunPaths, StudyPaths
from anchorprobe.errors import AnchorprobeError
from anchorprobe.runtime.storage import read_json

Stamp = Mapping[str, Any]


def stamp_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.sha256(str(path.stat().st_size).encode())).hexdigest()[:24]


def hashes_read(stamps: Iterable[Stamp]) -> dict[str, set[str]]:
    """For each file, the hashes under which these stamps' jobs read it."""
    found = defaultdict(set)
    for stamp in stamps:
        for name, read in stamp["inputs"].items():
            found[name].add(read)
    return found


def replaced(stamp: Stamp, read: Mapping[str, set[str]]) -> list[str]:
    """Of the hashes that other jobs have `read`, those of earlier versions of this stamp's outputs."""
    return sorted({one for name in stamp["outputs"] for one in read.get(name, ())} - set(stamp["outputs"].values()))


def require_one_origin(paths: StudyPaths, stamps: Mapping[str, Stamp], jobs: Iterable[str]) -> None:
    """Raise if one of the `jobs` made a file of a run from a file that this folder has never had."""
    writers = defaultdict(list)  # a file has two if its dataset has changed kind
    for job, stamp in stamps.items():
        for name in stamp["outputs"]:
            writers[name].append(job)
    mixed = [
        (made, name)
        for stamp in filter(None, map(stamps.get, jobs))
        if (made := next((name for name in stamp["outputs"] if name.startswith("runs/")), None))
        for name, read in stamp["inputs"].items()
        if writers[name] and not any(_has_had(stamps[job], name, read) for job in writers[name])
    ]
    if mixed:
        (made, name), remedy = mixed[0], sorted({str(paths.stamp(job)) for _, name in mixed for job in writers[name]})
        raise AnchorprobeError(
            f"{paths.root} mixes the results of two folders: {made} was made from another {name} than the one that is "
            "there now, so their settings or their machines differed. Copy again, with each run and its questions from "
            f"one side only. Or, to compute again whatever does not fit the study file, delete {' and '.join(remedy)}."
        )


def _has_had(stamp: Stamp, name: str, read: str) -> bool:
    """A stamp without `replaces` cannot tell, and is given the benefit of the doubt."""
    return read == stamp["outputs"][name] or read in stamp.get("replaces", [read])


def require_unmixed_run(paths: StudyPaths, run: RunPaths) -> None:
    """The same for all jobs of one run. A stamp that cannot be read tells nothing."""
    named = [run.model, run.folder.name]
    own = [path for path in paths.stamps.glob("*/*/**/*.json") if _job(paths, path).split("/")[1:3] == named]
    sources = [paths.stamp(f"questions/{run.dataset}"), paths.stamp(f"resolve_model/{run.model}")]
    stamps = {}
    for path in own + sources:
        with suppress(AnchorprobeError, OSError):
            stamps[_job(paths, path)] = read_json(path)
    require_one_origin(paths, {job: stamp for job, stamp in stamps.items() if "outputs" in stamp}, sorted(stamps))


def _job(paths: StudyPaths, stamp: Path) -> str:
    return stamp.relative_to(paths.stamps).as_posix().removesuffix(".json")
