"""Reads Parquet and xlsx files record by record, and turns their numbers and dates into text."""

import datetime
import math
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from itertools import islice, product
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from anchorprobe.errors import AnchorprobeError
from anchorprobe.questions.formats.limits import MAX_RECORD_CHARACTERS, require_size
from anchorprobe.questions.formats.rows import HEADER_SEARCH_ROWS, under_header

BATCH_BYTES = 2**27


def as_text(value: Any) -> Any:
    """Turn a value into text, or each value inside a list or dict. A missing value becomes None."""
    if isinstance(value, dict):
        return {key: as_text(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_text(item) for item in value]
    if isinstance(value, float):  # a column of whole numbers with a gap is stored as floats
        return None if math.isnan(value) else f"{value:.15g}"
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        value = value.date()
    return None if value is None else str(value)


def from_parquet(path: Path, is_question_column: Callable[[str], bool]) -> Iterator[Any]:
    """Parquet stores a repeated text once, so a few rows may unpack to far more than the whole file's stated size."""
    with _reading(path):
        chunks = _chunks(pq.read_metadata(path))
        # No value is larger than its chunk. But a list may repeat one without end, so those stay packed until measured.
        largest = max(
            (chunk.total_uncompressed_size + 8 * (chunk.num_values // rows) for chunk, rows in chunks), default=1
        )
        packed = {
            chunk.path_in_schema for chunk, _ in chunks if "." in chunk.path_in_schema and chunk.has_dictionary_page
        }
        if any(8 * chunk.num_values > rows * MAX_RECORD_CHARACTERS for chunk, rows in chunks):
            raise _row_too_large(path)
        with pq.ParquetFile(path, pre_buffer=False, read_dictionary=sorted(packed)) as file:
            for batch in file.iter_batches(max(1, min(1024, BATCH_BYTES // largest)), use_threads=False):
                yield from _parquet_rows(batch, path)


def _parquet_rows(batch: pa.RecordBatch, path: Path) -> Iterator[Any]:
    if sum(map(_unpacked_bytes, batch.columns)) <= MAX_RECORD_CHARACTERS:
        yield from as_text(batch.to_pylist())
    elif len(batch) == 1:
        raise _row_too_large(path)
    else:
        yield from _parquet_rows(batch[: len(batch) // 2], path)
        yield from _parquet_rows(batch[len(batch) // 2 :], path)


def _unpacked_bytes(array: pa.Array) -> int:
    if isinstance(array, pa.DictionaryArray) and not pa.types.is_primitive(array.dictionary.type):
        return pc.sum(pc.binary_length(array.dictionary).take(array.indices)).as_py() or 0
    if isinstance(array, pa.StructArray):
        return sum(map(_unpacked_bytes, array.flatten()))
    if isinstance(array, pa.MapArray):
        return _unpacked_bytes(array.values[array.offsets[0].as_py() : array.offsets[-1].as_py()])
    return _unpacked_bytes(array.flatten()) if pa.types.is_nested(array.type) else array.nbytes


def _row_too_large(path: Path) -> AnchorprobeError:
    return AnchorprobeError(f"{path} has a row of more than 64 MiB. Keep only the columns that are needed.")


def _chunks(metadata: pq.FileMetaData) -> list[tuple[pq.ColumnChunkMetaData, int]]:
    """Each column of each row group, with the number of its rows."""
    groups = filter(lambda group: group.num_rows, map(metadata.row_group, range(metadata.num_row_groups)))
    return [(group.column(column), group.num_rows) for group in groups for column in range(group.num_columns)]


def unpacked_parquet_bytes(path: Path) -> int:
    """What the file says of itself, which leaves out repeats."""
    with _reading(path):
        return sum(chunk.total_uncompressed_size for chunk, _ in _chunks(pq.read_metadata(path)))


def from_xlsx(path: Path, is_question_column: Callable[[str], bool]) -> Iterator[dict[str, str]]:
    """Yield {column name: cell} for each row of the sheet with the question column. A formula gives its last result."""
    import openpyxl

    with _reading(path):
        with zipfile.ZipFile(path) as archive:
            require_size(path, sum(member.file_size for member in archive.infolist()))
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # of styles and other trimmings
            book = openpyxl.load_workbook(path, read_only=True, data_only=True)
        with closing(book):
            tops = {sheet.title: list(islice(_rows(sheet), HEADER_SEARCH_ROWS)) for sheet in book.worksheets}
            headers = {title: line for title, top in tops.items() if (line := _header_line(top, is_question_column))}
            if len(headers) > 1:
                raise AnchorprobeError(
                    f"{path} has questions in the sheets {', '.join(headers)}. Keep one in each file."
                )
            title, first = next(iter(headers.items()), (book.worksheets[0].title, 1))
            yield from under_header(islice(_rows(book[title]), first - 1, None), path, "Give that column a name.")


def _header_line(top: list[tuple[int, list[str]]], is_question_column: Callable[[str], bool]) -> int | None:
    for fewest, (line, cells) in product((2, 1), top):
        if sum(map(bool, cells)) >= fewest and any(map(is_question_column, cells)):
            return line
    return None


def _rows(sheet: Any) -> Iterator[tuple[int, list[str]]]:
    sheet.reset_dimensions()  # some programs store wrong ones, which would cut rows off
    return enumerate(([_shown(cell) for cell in row] for row in sheet.iter_rows()), 1)


def _shown(cell: Any) -> str:
    """A cell's text. A number keeps its format, as in 007, 1.50 and 25%, and an error such as #N/A gives nothing."""
    if cell.data_type == "e":
        return ""
    shape = re.fullmatch(r"(0+)(?:\.(0+))?(%?)", cell.number_format or "")
    if not (shape and type(cell.value) in (int, float)):
        return as_text(cell.value) or ""
    digits, decimals, percent = len(shape[1]), len(shape[2] or ""), shape[3]
    width = digits + (decimals and decimals + 1)
    return f"{cell.value * (100 if percent else 1):0{width}.{decimals}f}{percent}"


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError, LookupError, SyntaxError, NotImplementedError, zipfile.BadZipFile) as error:
        raise AnchorprobeError(f"{path} is not a readable {path.suffix} file ({error}). Save it again.") from None
