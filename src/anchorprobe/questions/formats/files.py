"""Reads a file of questions record by record, in any format. Every value stays the text that was typed."""

import bz2
import gzip
import lzma
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from anchorprobe.errors import AnchorprobeError
from anchorprobe.questions.formats import binary_files, ragtruth, text_files
from anchorprobe.questions.formats.limits import MAX_DEPTH, require_size

Record = dict[str, Any]

_TEXT_READERS: dict[str, Any] = dict.fromkeys([".csv", ".tsv", ".txt"], text_files.from_csv)
_TEXT_READERS |= dict.fromkeys([".json", ".jsonl", ".ndjson"], text_files.from_json)
_READERS: dict[str, Callable[..., Iterator[Any]]] = _TEXT_READERS | {
    ".parquet": binary_files.from_parquet,
    **dict.fromkeys([".xlsx", ".xlsm"], binary_files.from_xlsx),
}
_DECOMPRESSORS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


def stream_records(
    path: Path, is_question_column: Callable[[str], bool], encoding: str | None = None
) -> Iterator[Record]:
    """Yield each record as a dict. The suffix decides the format, and `is_question_column` finds a table's header."""
    if path.suffix.lower() not in _READERS:
        raise AnchorprobeError(f"Cannot tell the format of {path}. Save it as one of {', '.join(_READERS)}.")
    if not path.is_file():
        raise AnchorprobeError(f"There is no file at {path.absolute()}. Correct the path.")
    number, read = 0, _READERS[path.suffix.lower()]
    if path.suffix.lower() in _TEXT_READERS:
        read = partial(read, encoding=encoding)
    try:
        records = read(path, is_question_column)
        first = list(islice(records, 1))
        records = chain(first, records)
        if first and isinstance(first[0], dict) and ragtruth.is_response(first[0]):
            records = ragtruth.with_sources(records, path)
        for number, record in enumerate(records, 1):
            if not isinstance(record, dict):
                raise AnchorprobeError(f'{path}, record {number}, is no object. Use {{"question": …, "answer": …}}.')
            _limit_depth(record, MAX_DEPTH)
            yield record
    except RecursionError:
        raise AnchorprobeError(
            f"{path} is nested too deeply: more than {MAX_DEPTH} levels. Give one flat object per question."
        ) from None
    except OSError as error:
        raise AnchorprobeError(f"Cannot read {path}: {error}.") from None
    if not number:
        raise AnchorprobeError(f"{path} holds no questions. Give it a record for each question.")


@contextmanager
def decompressed(path: Path) -> Iterator[Path]:
    """The file itself or, if it is compressed, a plain copy of at most 1 GiB. Errors name the user's file."""
    if not (opener := _DECOMPRESSORS.get(path.suffix.lower())) or not Path(path.stem).suffix:
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, path.stem)
        try:
            with opener(path) as packed, copy.open("wb") as plain:
                while plain.write(packed.read(text_files.CHUNK)):
                    require_size(path, plain.tell())
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            raise AnchorprobeError(f"Cannot unpack {path}: {error}. Check its path, or fetch it again.") from None
        try:
            yield copy
        except AnchorprobeError as error:
            raise AnchorprobeError(str(error).replace(str(copy), str(path))) from None


def _limit_depth(value: Any, levels: int) -> None:
    if isinstance(value, dict | list):
        if not levels:
            raise RecursionError
        for item in value.values() if isinstance(value, dict) else value:
            _limit_depth(item, levels - 1)
