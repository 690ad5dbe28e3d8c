"""Long jobs in pieces that survive a crash.

A shard's name is a hash of its rows and of everything else that shapes its result. So a shard that was made under
other settings is never found. One that is found is checked for damage, and made again if it has any.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from anchorprobe.errors import DamagedError
from anchorprobe.runtime.progress import Meter, progress, working_on
from anchorprobe.runtime.storage import digest, drop_leftovers, read_json, read_table, with_checksum, write_json

log = logging.getLogger(__name__)

SHARD_ROWS = 256
Row = TypeVar("Row")


@dataclass(frozen=True)
class Shards:
    """A folder of shards. In the workflow, `version` and `settings` come from the job's step."""

    folder: Path
    version: object = 1
    settings: tuple[object, ...] = ()

    def inside(self, name: str) -> "Shards":
        """Shards for another part of the same job."""
        return replace(self, folder=self.folder / name)

    def path(self, block: list[Row], given: Sequence[object], suffix: str) -> Path:
        """The file of the shard of these rows."""
        return self.folder / f"shard-{digest([self.version, *given, *self.settings], block)[:32]}{suffix}"

    def make(
        self,
        rows: list[Row],
        write: Callable[[list[Row], Path], None],
        given: Sequence[object],
        suffix: str,
        size: int = SHARD_ROWS,
        ready: Sequence[Path] = (),
        count: Callable[[list[Row]], int] = len,
    ) -> list[Path]:
        """Call `write(rows, path)` for each shard that is missing or damaged, and return the paths of all.

        `given` is what `write` uses beside the rows, such as the model's identity. JSON must be able to hold both.
        `ready` are shards in other folders, each of which takes the place of the one with its name. `count`
        says how many samples some rows stand for.
        """
        blocks = in_blocks(rows, size)
        paths = [self.path(block, given, suffix) for block in blocks]
        names = {path.name for path in paths}
        elsewhere = {path.name: path for path in ready if path.name in names and is_usable(path)}
        paths = [elsewhere.get(path.name, path) for path in paths]
        missing = [(block, path) for block, path in zip(blocks, paths, strict=True) if not is_usable(path)]
        meter = Meter(count(rows), count(rows) - sum(count(block) for block, _ in missing))
        progress.info("%d rows to do, %d already done", count(rows) - meter.done, meter.done)
        drop_leftovers(self.folder, "shard-*")
        for block, path in missing:
            with working_on(meter, count(block)):
                write(block, path)
        # Older shards go last, so that a mistaken option that is interrupted and taken back costs nothing.
        for stale in set(self.folder.glob(f"shard-*{suffix}")) - set(paths):
            stale.unlink(missing_ok=True)
        return paths

    def map(
        self,
        rows: list[Row],
        compute: Callable[[list[Row]], list[Any]],
        given: Sequence[object],
        size: int = SHARD_ROWS,
    ) -> list[Any]:
        """Return `compute(rows)`, worked out shard by shard. JSON must be able to hold its results."""
        paths = self.make(rows, lambda block, path: write_rows(path, compute(block)), given, ".json", size)
        return [result for path in paths for result in read_json(path)["rows"]]


def write_rows(path: Path, rows: list[Any]) -> None:
    write_json(path, with_checksum({"rows": rows}))


def is_usable(path: Path) -> bool:
    """Whether the shard is there, and as it was written."""
    if not path.exists():
        return False
    try:
        if path.suffix == ".safetensors":
            from anchorprobe.runtime.tensors import require_intact  # imports torch

            require_intact(path)
        else:
            (read_table if path.suffix == ".parquet" else read_json)(path)
    except DamagedError as error:
        log.warning("Warning: %s is damaged (%s), and is computed again.", path, error.reason)
        return False
    return True


def in_blocks(rows: list[Row], size: int = SHARD_ROWS) -> list[list[Row]]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]
