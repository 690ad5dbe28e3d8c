"""Long jobs in pieces that survive a crash.

A shard's name is a hash of its rows and of all settings that shape its result, so a shard made under other
settings is never found, and one that is found can be trusted.
"""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from tqdm import tqdm

from anchorprobe.progress import progress
from anchorprobe.storage import digest, read_json, write_json

SHARD_ROWS = 256
Row = TypeVar("Row")


def make_shards(
    rows: list[Row],
    write: Callable[[list[Row], Path], None],
    folder: Path,
    settings: Any,
    suffix: str,
    size: int = SHARD_ROWS,
) -> list[Path]:
    """Call `write(rows, path)` for each shard that is missing, and return the paths of all."""
    blocks = [rows[start : start + size] for start in range(0, len(rows), size)]
    paths = [folder / f"shard-{digest(settings, block)[:32]}{suffix}" for block in blocks]
    missing = [(block, path) for block, path in zip(blocks, paths, strict=True) if not path.exists()]
    done = reused = len(rows) - sum(len(block) for block, _ in missing)
    progress.info("%d rows to do, %d already done", len(rows) - done, done)
    for leftover in folder.glob(".shard-*.partial"):
        leftover.unlink(missing_ok=True)
    started = time.monotonic()
    for block, path in missing:
        write(block, path)
        done += len(block)
        elapsed = time.monotonic() - started
        progress.info(tqdm.format_meter(done, len(rows), elapsed, unit="row", initial=reused, ascii=True))
    # Older shards go last, so that a mistaken option that is interrupted and taken back costs nothing.
    for stale in set(folder.glob(f"shard-*{suffix}")) - set(paths):
        stale.unlink(missing_ok=True)
    return paths


def map_in_shards(rows: list[Row], compute: Callable[[list[Row]], list[Any]], folder: Path, settings: Any) -> list[Any]:
    """`compute(rows)`, for rows and results that JSON can hold."""
    paths = make_shards(rows, lambda block, path: write_json(path, {"rows": compute(block)}), folder, settings, ".json")
    return [result for path in paths for result in read_json(path)["rows"]]
