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
from anchorprobe.runtime.storage import check_format, digest, write_json
from anchorprobe.steps.sources import DownloadWeights
from anchorprobe.steps.step import Step, Task

BLOCKS, BLOCK_BYTES = 16, 2**16  # of a larger file, this much is hashed


def write_stamp(task: Task, step: Step) -> None:
    paths = task.at.paths
    write_json(
        paths.stamp(task.name),
        {
            "versions": step.versions(),
            "settings": step.model_dump(mode="json"),
            "inputs": _hashes(paths, _read_by(task, step)),
            "outputs": _hashes(paths, task.files),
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
        and _agree(stamp["inputs"], _hashes(paths, _read_by(task, step)))
        and _agree(stamp["outputs"], _hashes(paths, task.files))
    )


def inputs_changed(paths: StudyPaths, stamp: dict) -> bool:
    """Whether a file that the stamped job read has other contents now."""
    return not _agree(stamp["inputs"], _hashes(paths, (paths.root / name for name in stamp["inputs"])))


def _read_by(task: Task, step: Step) -> list[Path]:
    """The list of downloaded weights shapes no result."""
    return [path for need in step.needs(task.at) if need.step is not DownloadWeights for path in need.files]


def _agree(stamped: dict[str, str], found: dict[str, str]) -> bool:
    return all(stamped.get(name) == value for name, value in found.items())


def _hashes(paths: StudyPaths, files: Iterable[Path]) -> dict[str, str]:
    """Of those files that exist, by their place in the results, so that a results folder can be moved."""
    found = {}
    for path in files:
        with suppress(FileNotFoundError):
            status = path.stat()
            found[path.relative_to(paths.root).as_posix()] = _hash(path, status.st_size, status.st_ctime_ns)
    return found


@cache
def _hash(path: Path, size: int, changed: int) -> str:
    """Blocks from all over the file are enough to tell it from another run's, and keep every start quick."""
    spread = [(size - BLOCK_BYTES) * block // (BLOCKS - 1) for block in range(BLOCKS)]
    found = hashlib.sha256(str(size).encode())
    with path.open("rb") as file:
        for start in spread if size > BLOCKS * BLOCK_BYTES else range(0, size, BLOCK_BYTES):
            file.seek(start)
            found.update(file.read(BLOCK_BYTES))
    return found.hexdigest()[:24]
