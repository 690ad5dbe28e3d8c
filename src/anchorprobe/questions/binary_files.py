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

import pyarrow.parquet as pq

from anchorprobe.errors import AnchorprobeError
from anchorprobe.questions.limits import require_size
from anchorprobe.questions.rows import HEADER_SEARCH_ROWS, under_header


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
    with _reading(path), pq.ParquetFile(path, pre_buffer=False) as file:
        for batch in file.iter_batches(1024):
            yield from as_text(batch.to_pylist())


def unpacked_parquet_bytes(path: Path) -> int:
    with _reading(path):
        metadata = pq.read_metadata(path)
        return sum(metadata.row_group(group).total_byte_size for group in range(metadata.num_row_groups))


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
