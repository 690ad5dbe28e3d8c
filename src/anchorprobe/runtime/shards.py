"""Long jobs in pieces that survive a crash.

A shard's name is a hash of its rows and of everything else that shapes its result. So a shard that was made under
other settings is never found. One that is found is checked for damage, and made again if it has any. A shard also has
such a hash for each of its rows, so a row that any shard holds is not computed again.
"""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any, Protocol, TypeVar

from anchorprobe.errors import DamagedError
from anchorprobe.runtime.progress import Meter, progress, working_on
from anchorprobe.runtime.storage import digest, drop_leftovers, read_json, read_table, with_checksum, write_json

log = logging.getLogger(__name__)

SHARD_ROWS = 256
STORE_SECONDS = 60  # finished rows that have waited this long are stored with the next ones, in a shard of their own
Row = TypeVar("Row")


class Layout(Protocol):
    """How a shard's file holds the results of its rows, and a key for each."""

    suffix: str

    def write(self, path: Path, results: list[Any], keys: list[int]) -> None: ...

    def keys(self, path: Path) -> list[int]:
        """Empty for a shard that was stored without them, which is found only as a whole."""

    def read(self, path: Path) -> list[Any]: ...

    def wait(self) -> None:
        """Return once all that `write` was given is on disk."""


class JsonRows:
    suffix = ".json"

    def write(self, path: Path, results: list[Any], keys: list[int]) -> None:
        write_json(path, with_checksum({"rows": results, "keys": keys}))

    def keys(self, path: Path) -> list[int]:
        return read_json(path).get("keys", [])

    def read(self, path: Path) -> list[Any]:
        return read_json(path)["rows"]

    def wait(self) -> None:
        pass


@dataclass(frozen=True)
class Shards:
    """A folder of shards. In the workflow, `version` and `settings` come from the job's step.

    `pace` is how many shards' worth of rows are computed in one go. It is below 1 where a shard takes many minutes, and
    above 1 where each pass must bring in the model's weights.
    """

    folder: Path
    version: object = 1
    settings: tuple[object, ...] = ()
    pace: float = 1

    def inside(self, name: str) -> "Shards":
        """Shards for another part of the same job."""
        return replace(self, folder=self.folder / name)

    def path(self, block: list[Row], given: Sequence[object], suffix: str) -> Path:
        """The file of the shard of these rows."""
        return self.folder / f"shard-{digest([self.version, *given, *self.settings], block)[:32]}{suffix}"

    def keys(self, block: list[Row], given: Sequence[object]) -> list[int]:
        shared = digest([self.version, *given, *self.settings])
        return [int(digest(shared, row)[:15], 16) for row in block]

    def map(
        self,
        rows: list[Row],
        compute: Callable[[list[Row]], list[Any]],
        given: Sequence[object],
        size: int = SHARD_ROWS,
    ) -> list[Any]:
        """Return `compute(rows)`, worked out for the rows that no shard has. JSON must be able to hold its results."""
        store = RowStore(self, in_blocks(rows, size), given, JsonRows())
        store.fill(compute)
        return store.results()

    def stored(self, suffix: str) -> set[Path]:
        return set(self.folder.glob(f"shard-*{suffix}"))

    def drop_others(self, paths: Sequence[Path], suffix: str) -> None:
        """A job does this last, so that a mistaken option that is interrupted and taken back costs nothing."""
        for stale in self.stored(suffix) - set(paths):
            stale.unlink(missing_ok=True)


class RowStore:
    """Brings a folder to a shard for each of the `blocks` of rows, and no other.

    `given` is what shapes a result beside its row, such as the model's identity. JSON must be able to hold both.
    `ready` are shards in other folders. Their rows count too, and each takes the place of the shard with its name.
    """

    def __init__(
        self,
        shards: Shards,
        blocks: list[list[Any]],
        given: Sequence[object],
        layout: Layout,
        ready: Sequence[Path] = (),
    ) -> None:
        self._shards, self._blocks, self._given, self._layout = shards, blocks, given, layout
        self.rows = [row for block in blocks for row in block]
        drop_leftovers(shards.folder, "shard-*")
        own = [shards.path(block, given, layout.suffix) for block in blocks]
        names = {path.name for path in own}
        elsewhere = {path.name: path for path in ready if path.name in names and is_usable(path)}
        self.paths = [elsewhere.get(path.name, path) for path in own]
        self._open = {number for number, path in enumerate(self.paths) if not is_usable(path)}
        self._stored: dict[int, tuple[Path, int]] = {}  # by key: a shard, and the row's place in it
        damaged = {self.paths[number] for number in self._open}
        for path in sorted({*shards.stored(layout.suffix), *ready} - damaged) if self._open else ():
            if is_usable(path):
                self._note(path, layout.keys(path))
        self._fresh: dict[int, Any] = {}  # by key: the results that no shard has yet
        self._rows_of: dict[int, Any] = {}
        self._stored_at = time.monotonic()
        self.missing = [row for row, key in self._key_of.items() if key not in self._stored]  # places in `rows`
        self.meter = Meter(len(self.rows), len(self.rows) - len(self.missing))
        progress.info("%d rows to do, %d already done", len(self.missing), self.meter.done)

    def fill(self, compute: Callable[[list[Any]], Sequence[Any]]) -> list[Path]:
        """Add what `compute` returns for the missing rows, some at a time, and `finish`."""
        pace, by_block = self._shards.pace, defaultdict(list)
        block_of = [number for number, block in enumerate(self._blocks) for _ in block]
        for row in self.missing:
            by_block[block_of[row] // max(1, int(pace))].append(row)
        for number, together in by_block.items():
            most = len(together) if pace >= 1 else max(1, int(pace * len(self._blocks[number])))
            for rows in in_blocks(together, most):
                with working_on(self.meter, len(rows)):
                    self.add(dict(zip(rows, compute([self.rows[row] for row in rows]), strict=True)))
        return self.finish()

    def add(self, results: Mapping[int, Any]) -> None:
        """Take the results of some rows, by their places in `rows`. Store each block that is now whole."""
        for row, result in results.items():
            self._fresh[self._key_of[row]], self._rows_of[self._key_of[row]] = result, self.rows[row]
        for number in sorted(self._open):
            if all(key in self._fresh or key in self._stored for key in self._keys[number]):
                self._write(self.paths[number], self._keys[number])
                self._open.remove(number)
        if self._fresh and time.monotonic() - self._stored_at >= STORE_SECONDS:
            rows = [self._rows_of[key] for key in self._fresh]
            self._write(self._shards.path(rows, self._given, self._layout.suffix), list(self._fresh))
        if not self._fresh:
            self._stored_at = time.monotonic()

    def finish(self) -> list[Path]:
        """Return the shards of the blocks, and delete all others."""
        self.add({})
        assert not self._open, "Every missing row must have been added."
        self._layout.wait()
        self._shards.drop_others(self.paths, self._layout.suffix)
        return self.paths

    def results(self) -> list[Any]:
        return [result for path in self.paths for result in self._layout.read(path)]

    @cached_property
    def _keys(self) -> dict[int, list[int]]:
        """Of the rows of each block that had no shard."""
        return {number: self._shards.keys(self._blocks[number], self._given) for number in sorted(self._open)}

    @cached_property
    def _key_of(self) -> dict[int, int]:
        firsts = [0, *accumulate(map(len, self._blocks))]
        return {row: key for number, keys in self._keys.items() for row, key in enumerate(keys, firsts[number])}

    def _note(self, path: Path, keys: list[int]) -> None:
        self._stored |= {key: (path, place) for place, key in enumerate(keys)}

    def _write(self, path: Path, keys: list[int]) -> None:
        found = {key: self._fresh.pop(key) for key in keys if key in self._fresh}
        stored = {key: self._stored[key] for key in keys if key not in found}
        shards = {shard: self._layout.read(shard) for shard in {shard for shard, _ in stored.values()}}
        found |= {key: shards[shard][place] for key, (shard, place) in stored.items()}
        self._layout.write(path, [found[key] for key in keys], keys)
        self._note(path, keys)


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
