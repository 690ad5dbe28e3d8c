"""Reads and writes results. A file appears whole or not at all, and carries the version of its format."""

import glob
import hashlib
import json
import os
import re
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout

from anchorprobe.errors import AnchorprobeError, DamagedError

if TYPE_CHECKING:
    import pandas as pd

FORMAT = 3  # of every file that is written. Files of any lower format are read too
StrPath = str | os.PathLike[str]
_watcher: ContextVar[Callable[[Path], None]] = ContextVar("watcher", default=lambda path: None)


def digest(*values: Any) -> str:
    """A hash of values that JSON can hold. It is the same on every machine and day."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def file_digest(path: StrPath) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def replacing(path: StrPath) -> Iterator[Path]:
    """Yield a scratch path, which takes the place of `path` once it is complete and on disk.

    Several processes may write one path at once, and the last to finish wins. Each locks a marker beside its scratch
    file, so scratch files with no locked marker are those of killed jobs, and are deleted. On a file system without
    locks they are deleted after a day without a write.
    """
    target = Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    drop_leftovers(target.parent, glob.escape(target.name))
    scratch = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.partial")
    with ExitStack() as cleanup:
        cleanup.callback(_marker(scratch).unlink, missing_ok=True)
        with suppress(OSError):
            cleanup.enter_context(FileLock(_marker(scratch)))
        cleanup.callback(scratch.unlink, missing_ok=True)
        scratch.touch()
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(target)


def drop_leftovers(folder: Path, pattern: str) -> None:
    """Delete the scratch files that killed jobs left in `replacing` a file whose name matches the glob `pattern`."""
    for scratch in folder.glob(f".{pattern}.{'[0-9a-f]' * 8}.partial"):  # none exists before its marker is locked
        with suppress(OSError):
            try:
                FileLock(_marker(scratch), timeout=0).acquire().lock.release()
            except OSError as error:
                if isinstance(error, Timeout) or time.time() - scratch.stat().st_mtime < 24 * 3600:
                    continue
            scratch.unlink(missing_ok=True)
            _marker(scratch).unlink()


def _marker(scratch: Path) -> Path:
    """The scratch file is not itself locked, because on SMB that would block writes to it."""
    return scratch.with_suffix(".lock.partial")


def check_format(notes: dict[str, Any], path: StrPath) -> dict[str, Any]:
    """Return a stored file's notes, unless their `format` is missing or newer than this release."""
    if "format" not in notes:
        raise AnchorprobeError(f"{path} was not written by anchorprobe. Move it away and run again.")
    if int(notes["format"]) > FORMAT:
        raise AnchorprobeError(
            f"{path} has format {notes['format']}, and this anchorprobe reads up to {FORMAT}. Upgrade anchorprobe."
        )
    return notes


def refuse_gap(notes: dict[str, Any], path: StrPath) -> None:
    """Raise if the file only holds the place of a result, because its run could not be probed."""
    if "gap" in notes:
        raise AnchorprobeError(f"{path} holds no result, because its run cannot be probed. {notes['gap']}")


@contextmanager
def watching_reads(watcher: Callable[[Path], None]) -> Iterator[None]:
    """Call `watcher` with the path of each stored result that is about to be read."""
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


def announce_read(path: StrPath) -> None:
    _watcher.get()(Path(path))


@contextmanager
def reading(path: StrPath, *also: type[Exception]) -> Iterator[None]:
    """Turn a failure to read a stored result into a message."""
    announce_read(path)
    expected: tuple[type[Exception], ...] = (OSError, ValueError, *also)
    try:
        yield
    except expected as error:
        raise DamagedError(Path(path), str(error)) from error


def write_json(path: StrPath, content: dict[str, Any]) -> None:
    with replacing(path) as scratch:
        scratch.write_text(json.dumps({"format": FORMAT, **content}, indent=1) + "\n")


def with_checksum(content: dict[str, Any]) -> dict[str, Any]:
    """For a file that no stamp covers, such as a shard. `read_json` then notices any change to the content."""
    return content | {"checksum": digest(json.loads(json.dumps(content)))}


def read_json(path: StrPath) -> dict[str, Any]:
    with reading(path, TypeError):
        stored = check_format(json.loads(Path(path).read_bytes()), path)
        saved = stored.pop("checksum", None)
        if saved is not None and saved != digest({key: value for key, value in stored.items() if key != "format"}):
            raise ValueError("it has changed since it was saved")
        return stored


def write_table(path: StrPath, table: "pd.DataFrame", **notes: object) -> None:
    """Write a Parquet file. The notes join the table's own, and pandas gives them back as `table.attrs`."""
    table = table.copy(deep=False)
    table.attrs = {**table.attrs, **notes, "format": FORMAT}
    with replacing(path) as scratch:
        table.to_parquet(scratch, index=False, write_page_checksum=True)


def read_table(path: StrPath) -> "pd.DataFrame":
    import pandas as pd  # the Snakefile imports this module, and should start quickly

    with reading(path):
        table = pd.read_parquet(path, page_checksum_verification=True)
    check_format(table.attrs, path)
    return table


def read_notes(path: StrPath) -> dict[str, Any]:
    """What `read_table(path).attrs` would hold, without reading the rows."""
    from pyarrow.parquet import read_schema

    with reading(path, KeyError):
        return json.loads((read_schema(path).metadata or {})[b"PANDAS_ATTRS"])


def column_names(path: StrPath) -> list[str]:
    from pyarrow.parquet import read_schema

    with reading(path):
        return read_schema(path).names


def as_cell(value: Any) -> Any:
    """The value as a CSV cell: text that a spreadsheet would run as a formula gets a leading apostrophe."""
    formula = isinstance(value, str) and re.match(r"(?![+-]\d+(\.\d+)?\Z)(\s*[=+\-@]|[\t\r])", value)
    return f"'{value}" if formula else value


def csv_text(table: "pd.DataFrame", digits: int = 8) -> str:
    table = table.copy()
    for column in table.select_dtypes(include=["object", "str"]):
        table[column] = table[column].map(as_cell)
    return table.to_csv(index=False, float_format=f"%.{digits}g", lineterminator="\n")


def write_text(path: StrPath, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


def write_csv(path: StrPath, table: "pd.DataFrame") -> None:
    write_text(path, csv_text(table))


def read_csv(*paths: StrPath, text: Sequence[str] = ()) -> "pd.DataFrame":
    """Read our own CSV tables, and put one below the other. Names, and the columns in `text`, stay text."""
    import pandas as pd

    tables = []
    for path in paths:
        with reading(path):
            names = dict.fromkeys(
                ["model", "other_model", "dataset", "trained_on", "revision", "by", "by_value", "setup", *text], str
            )
            tables.append(pd.read_csv(path, dtype=names, keep_default_na=False, na_values=[""]))
    return pd.concat(tables, ignore_index=True)
