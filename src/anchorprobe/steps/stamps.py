"""Decides whether a job's results are current.

A finished job leaves a stamp beside the results: its versions and settings, and a hash of each file that it read and
wrote. Results count as current only while all of these still hold. Snakemake's own records cannot decide this: they
lie in the working folder, and without them any existing output passes.
"""

import hashlib
import json
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from pydantic import ValidationError

from anchorprobe.config.paths import StudyPaths
from anchorprobe.errors import DamagedError
from anchorprobe.runtime.storage import check_format, digest, write_json
from anchorprobe.steps.sources import DownloadWeights
from anchorprobe.steps.step import Step, Task

SMALL_BYTES = 2**20  # a file up to this size is hashed at every start
BLOCKS = 16  # a stamp without `whole_files` has a hash of only so many blocks, which add up to SMALL_BYTES


def write_stamp(task: Task, step: Step) -> None:
    paths = task.at.paths
    write_json(
        paths.stamp(task.name),
        {
            "versions": step.versions(),
            "settings": step.model_dump(mode="json"),
            "inputs": _hashes(paths, _read_by(task, step)),
            "outputs": _hashes(paths, task.files),
            "whole_files": True,
        },
    )


def drop_stamp(task: Task) -> None:
    """A job does this first, so that one which fails half-way leaves no stamp."""
    for path in (task.at.paths.stamp(task.name), hidden_stamp(task)):
        path.unlink(missing_ok=True)


def hidden_stamp(task: Task) -> Path:
    """The stamp that the first release would have left."""
    return task.at.paths.hidden_stamp(digest(task.step.name, task.wildcards)[:24])


def read_stamp(path: Path) -> dict | None:
    """None if it is missing or damaged. One from a newer release is refused."""
    with suppress(OSError, ValueError):
        return check_format(json.loads(path.read_bytes()), path)
    return None


def stamp_holds(task: Task, step: Step) -> bool:
    """Whether the job's stamp agrees with `step` and with the files. A file that is gone contradicts nothing."""
    paths = task.at.paths
    if not (stamp := read_stamp(paths.stamp(task.name))):
        return False
    try:
        # Through the class, so that an option which a later release adds has its default in an earlier stamp.
        settings = task.step.model_validate(stamp["settings"])
    except ValidationError:
        return False
    return (
        stamp["versions"] == step.versions()
        and settings.model_dump_json() == step.model_dump_json()
        and _agree(paths, stamp, "inputs", _read_by(task, step))
        and _agree(paths, stamp, "outputs", task.files)
    )


def inputs_changed(paths: StudyPaths, stamp: dict) -> bool:
    """Whether a file that the stamped job read has other contents now."""
    return not _agree(paths, stamp, "inputs", (paths.root / name for name in stamp["inputs"]))


def require_as_written(task: Task, path: Path) -> None:
    """Read all of one of the job's outputs, and raise unless it is what the job wrote.

    This finds damage that leaves a file's dates alone, such as a failing disk's, which a start does not look for.
    """
    paths = task.at.paths
    if (stamp := read_stamp(paths.stamp(task.name))) and path.exists():
        found = _read_hash(path) if stamp.get("whole_files") else _sampled_hash(path)
        if stamp["outputs"].get(path.relative_to(paths.root).as_posix(), found) != found:
            raise DamagedError(path, "it has changed since it was written")


def _read_by(task: Task, step: Step) -> list[Path]:
    """The list of downloaded weights shapes no result."""
    return [path for need in step.needs(task.at) if need.step is not DownloadWeights for path in need.files]


def _agree(paths: StudyPaths, stamp: dict, part: str, files: Iterable[Path]) -> bool:
    found = _hashes(paths, files, stamp.get("whole_files", False))
    return all(stamp[part].get(name) == value for name, value in found.items())


def _hashes(paths: StudyPaths, files: Iterable[Path], whole: bool = True) -> dict[str, str]:
    """Of those files that exist, by their place in the results, so that a results folder can be moved."""
    found = {}
    for path in files:
        with suppress(FileNotFoundError):
            status, name = path.stat(), path.relative_to(paths.root).as_posix()
            found[name] = _hash(paths, name, status.st_size, status.st_ctime_ns, whole)
    return found


@cache
def _hash(paths: StudyPaths, name: str, size: int, changed: int, whole: bool) -> str:
    """A large file's hash is kept on disk until the file is touched, so that a start need not read it."""
    path, cached = paths.root / name, paths.cached_hash(digest(name)[:24])
    if size <= SMALL_BYTES:
        return _read_hash(path)
    if not whole:
        return _sampled_hash(path)
    if (known := read_stamp(cached)) and known.get("state") == [size, changed]:
        return known["hash"]
    found = _read_hash(path)
    with suppress(OSError):  # results may be read-only
        write_json(cached, {"state": [size, changed], "hash": found})
    return found


def _read_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.sha256(str(path.stat().st_size).encode())).hexdigest()[:24]


def _sampled_hash(path: Path) -> str:
    size, block_bytes = path.stat().st_size, SMALL_BYTES // BLOCKS
    if size <= SMALL_BYTES:
        return _read_hash(path)
    found = hashlib.sha256(str(size).encode())
    with path.open("rb") as file:
        for block in range(BLOCKS):
            file.seek((size - block_bytes) * block // (BLOCKS - 1))
            found.update(file.read(block_bytes))
    return found.hexdigest()[:24]
