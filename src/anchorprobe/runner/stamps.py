"""Decides whether a job's results are current.

A finished job leaves a stamp beside the results: its versions and settings, and a hash of each file that it read and
wrote. Results count as current only while all of these still hold. Snakemake's own records cannot decide this: they
lie in the working folder, and without them any existing output passes.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from anchorprobe.config.joins import stamp_hash
from anchorprobe.config.paths import StudyPaths, Wildcards
from anchorprobe.errors import DamagedError
from anchorprobe.runtime.storage import check_format, digest, write_json
from anchorprobe.steps.step import Files, Step

SMALL_BYTES = 2**20  # a file up to this size is hashed at every start
Stamp = dict[str, Any]


@dataclass(frozen=True)
class JobSpec:
    """A job as its rule defines it."""

    name: str  # as in generate/smol/cities. Its stamp has this name
    wildcards: Wildcards
    step: Step
    inputs: Files
    outputs: Files
    ancient: list[Path]  # the inputs that shape no result, such as the list of downloaded weights

    @property
    def shaping_inputs(self) -> list[Path]:
        return [path for path in self.inputs.paths() if path not in self.ancient]


@dataclass(frozen=True)
class Stamps:
    """The stamps of a results folder. They name files from its top, so that it can be moved or copied."""

    paths: StudyPaths
    unwritten: Mapping[Path, Stamp | None] = field(default_factory=dict)  # what a dry run's migration would change
    known_writers: Mapping[str, str] = field(default_factory=dict)  # by the rules, which saves reading every stamp

    def read(self, job: str) -> Stamp | None:
        path = self.paths.stamp(job)
        return self.unwritten[path] if path in self.unwritten else read_stamp(path)

    def of(self, job: JobSpec) -> Stamp:
        """The stamp that the job leaves if it ends now."""
        files = {"inputs": job.shaping_inputs, "outputs": job.outputs.paths()}
        hashes = {
            part: {self.name(path): self.hash(path) for path in filter(Path.exists, own)} for part, own in files.items()
        }
        return {"versions": job.step.versions(), "settings": job.step.settings, **hashes}

    def drop(self, job: str) -> None:
        self.paths.stamp(job).unlink(missing_ok=True)

    def is_current(self, job: JobSpec) -> bool:
        """Whether the job's own stamp holds. A job before it may still have to run."""
        if not (stamp := self.read(job.name)):
            return False
        try:
            # Through the class, so that an option which a later release adds has its default in an earlier stamp.
            settings = type(job.step).model_validate(stamp["settings"]).settings
        except ValidationError:
            return False
        return (
            stamp["versions"] == job.step.versions()
            and json.dumps(settings) == json.dumps(job.step.settings)  # the order of models and datasets counts
            and set(stamp["inputs"]) <= set(map(self.name, job.shaping_inputs))
            and self.agree(stamp["inputs"] | stamp["outputs"])
            and not job.step.changed_outside(job.outputs)
        )

    def agree(self, hashes: Mapping[str, str]) -> bool:
        """Whether the files have these hashes. One that is gone counts as its job last wrote it."""
        for name, expected in hashes.items():
            path = self.paths.root / name
            if (self.hash(path) if path.exists() else self._as_written(name) or expected) != expected:
                return False
        return True

    def require_as_written(self, path: Path) -> None:
        """Read all of a job's output, and raise unless it is what the job wrote.

        This finds damage that leaves a file's dates alone, such as a failing disk's, which a start does not look for.
        """
        if path.exists() and self._as_written(self.name(path)) not in (None, stamp_hash(path)):
            raise DamagedError(path, "it has changed since it was written")

    @cached_property
    def jobs(self) -> list[str]:
        names = (
            path.relative_to(self.paths.stamps).with_suffix("") for path in self.paths.stamps.glob("[!_]*/**/*.json")
        )
        return [*(path.stem for path in self.paths.stamps.glob("*.json")), *map(Path.as_posix, names)]

    def all(self) -> dict[str, Stamp]:
        return {job: stamp for job in self.jobs if (stamp := self.read(job)) and "inputs" in stamp}

    def writer(self, name: str) -> str | None:
        """The job whose stamp has the file among its outputs."""
        if (job := self.known_writers.get(name)) and name in (self.read(job) or {}).get("outputs", ()):
            return job
        return self._writers.get(name)

    @cached_property
    def _writers(self) -> dict[str, str]:
        return {name: job for job in self.jobs for name in (self.read(job) or {}).get("outputs", ())}

    def name(self, path: Path) -> str:
        return _name(self.paths.root, path)

    def hash(self, path: Path) -> str:
        status = path.stat()
        return _hash(path, status.st_size, status.st_ctime_ns, self.paths.stamps / "_hashes", self.name(path))

    def _as_written(self, name: str) -> str | None:
        stamp = self.read(job) if (job := self.writer(name)) else None
        return stamp["outputs"].get(name) if stamp else None


@cache
def _name(root: Path, path: Path) -> str:
    return path.relative_to(root).as_posix()


def read_stamp(path: Path) -> Stamp | None:
    """None if it is missing or damaged. One from a newer release is refused."""
    with suppress(OSError, ValueError, TypeError):
        status = path.stat()
        return _parsed(path, status.st_ino, status.st_size, status.st_ctime_ns)
    return None


@cache
def _parsed(path: Path, *state: int) -> Stamp:
    return check_format(json.loads(path.read_bytes()), path)


@cache
def _hash(path: Path, size: int, changed: int, folder: Path, name: str) -> str:
    """A large file's hash is kept in `folder` until the file is touched, so that a start need not read it."""
    cached = folder / f"{digest(name)[:24]}.json"
    if size <= SMALL_BYTES:
        return stamp_hash(path)
    if (known := read_stamp(cached)) and known.get("state") == [size, changed]:
        return known["hash"]
    found = stamp_hash(path)
    with suppress(OSError):  # results may be read-only
        write_json(cached, {"state": [size, changed], "hash": found})
    return found
