"""Reads CSV, TSV and JSON files record by record."""

import codecs
import csv
import json
import logging
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from itertools import chain, islice, product
from pathlib import Path
from typing import Any, TextIO

import chardet
import ijson

from anchorprobe.errors import AnchorprobeError
from anchorprobe.questions.formats import limits
from anchorprobe.questions.formats.layouts import frame_records, nested_records
from anchorprobe.questions.formats.limits import MAX_RECORD_CHARACTERS
from anchorprobe.questions.formats.rows import HEADER_SEARCH_ROWS, under_header

log = logging.getLogger(__name__)

CHUNK = 2**20
_ENCODING_ADVICE = "Save the file as UTF-8, or state the dataset's `encoding` (for `score`, --encoding)."
_AS_TYPED = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None)
# A cell that goes on after its closing quote, as in: "Hey Jude" is by whom?
_QUOTED_START = re.compile(r'(?<![^\t])"[^"\t\r\n]+"(?!")[^\t\r\n]+')
_SPACE = "\ufdd0"  # a code point that no text has, which stands for a space while csv parts a line
_NEXT_VALUE = re.compile(r"[^\s\ufeff]")


def from_csv(path: Path, is_question_column: Callable[[str], bool], encoding: str | None) -> Iterator[dict[str, str]]:
    """Yield each row under the header as {column name: cell}. The delimiter is the one that the header uses."""
    with _open(path, encoding) as file:
        top = [file.readline(CHUNK) for _ in range(HEADER_SEARCH_ROWS)]
        delimiter, skipped = _find_header(top, is_question_column, "," if path.suffix.lower() == ".csv" else "\t")
        file.seek(0)
        line = skipped + 1
        # A cell's first spaces are its own, unless a quote follows, and but for one if the header has a space there.
        between = re.escape(delimiter) + " " * (f"{delimiter} " in top[skipped])
        own_space = re.compile(rf'(?:^|(?<={between})) (?! *")')

        def lines() -> Iterator[str]:
            for number, text in enumerate(iter(partial(file.readline, MAX_RECORD_CHARACTERS + 1), ""), 1):
                if len(text) > MAX_RECORD_CHARACTERS:
                    raise AnchorprobeError(f"{path}, line {number}, has more than 64 million characters. Shorten it.")
                if number == line and delimiter == "\t":  # not inside a cell of several lines
                    text = _QUOTED_START.sub(lambda cell: '"{}"'.format(cell[0].replace('"', '""')), text)
                yield own_space.sub(_SPACE, text)

        reader = csv.reader(islice(lines(), skipped, None), delimiter=delimiter, strict=True, skipinitialspace=True)

        def rows() -> Iterator[tuple[int, list[str]]]:
            nonlocal line
            try:
                while (row := _next_row(reader)) is not None:
                    yield line, [cell.replace(_SPACE, " ") for cell in row]
                    line = skipped + reader.line_num + 1
            except csv.Error as error:
                raise AnchorprobeError(
                    f"{path}, line {line}, has unbalanced quotes ({error}). Put double quotes around that cell, and "
                    "double each quote inside it."
                ) from None

        yield from under_header(rows(), path, f"Put double quotes around each cell that contains {delimiter!r}.")


def _next_row(reader: Iterator[list[str]]) -> list[str] | None:
    """The next row, or None at the end. The whole process shares csv's limit on a cell, so it is put back at once."""
    before = csv.field_size_limit(MAX_RECORD_CHARACTERS)
    try:
        return next(reader, None)
    finally:
        csv.field_size_limit(before)


def from_json(path: Path, is_question_column: Callable[[str], bool], encoding: str | None) -> Iterator[Any]:
    """Yield the records of an array, of objects one after another, or of any layout that `layouts` knows.

    Numbers become the text that was typed, and NaN and Infinity become None.
    """
    with _open(path, encoding) as file:
        is_array = file.read(CHUNK).lstrip().startswith("[")
        file.seek(0)
        too_large = is_array and path.stat().st_size > limits.MAX_BYTES
        values = _streamed_array(file, path) if too_large else _json_values(file, path, whole=is_array)
        first = list(islice(values, 2))
        table = frame_records(first[0], is_question_column) if len(first) == 1 and not is_array else None
        for value in table or chain(first, values):
            yield from nested_records(value, is_question_column)


def _json_values(file: TextIO, path: Path, whole: bool) -> Iterator[Any]:
    """Yield each value at the top level or, if it is an array, its items.

    Unless `whole`, the file is read in blocks of lines.
    """
    lines = 0
    while text := file.read(-1 if whole else MAX_RECORD_CHARACTERS) + file.readline(MAX_RECORD_CHARACTERS):
        end = 0
        while start := _NEXT_VALUE.search(text, end):
            try:
                value, end = _AS_TYPED.raw_decode(text, start.start())
            except json.JSONDecodeError as error:
                if "\n" not in text[error.pos :] and file.read(1):
                    raise AnchorprobeError(
                        f"{path} is more than 64 million characters long, and not one object per line. Save it as "
                        "JSON Lines, with an object per question."
                    ) from None
                raise AnchorprobeError(
                    f"{path}, line {lines + error.lineno}, is not valid JSON ({error.msg}). Correct it."
                ) from None
            yield from value if isinstance(value, list) else [value]
        lines += text.count("\n")


def _streamed_array(file: TextIO, path: Path) -> Iterator[Any]:
    """Yield the items of an array that is too large for memory. ijson takes strict JSON only, which has no NaN."""
    try:
        for item in ijson.items(ijson.from_iter(map(str.encode, iter(partial(file.read, CHUNK), ""))), "item"):
            yield _AS_TYPED.decode(json.dumps(item, default=str))
    except ijson.JSONError as error:
        raise AnchorprobeError(f"{path} is not strict JSON ({error}). Correct it, or save it as JSON Lines.") from None


def _find_header(top: list[str], is_question_column: Callable[[str], bool], usual: str) -> tuple[str, int]:
    """The delimiter and the number of lines above the header, given the first lines of the file.

    The header is the first line with the question column. One with several cells is preferred, since a single cell
    may be a title such as "Questions".
    """
    for fewest, (number, line), delimiter in product((2, 1), enumerate(top), f"{usual},;\t|"):
        cells = list(filter(None, _next_row(csv.reader([line], delimiter=delimiter, skipinitialspace=True)) or []))
        if len(cells) >= fewest and any(map(is_question_column, cells)):
            return delimiter, number
    return max(f"{usual},;\t|", key=top[0].count), 0


@contextmanager
def _open(path: Path, encoding: str | None) -> Iterator[TextIO]:
    """Open the file as text, without any byte-order mark. Bytes that its encoding does not allow are refused."""
    name = codecs.lookup(encoding or _detected(path, path.stat().st_ctime_ns)).name
    try:
        with path.open(encoding="utf-8-sig" if name in ("ascii", "utf-8") else name, newline="") as file:
            yield file
    except UnicodeError as error:
        raise AnchorprobeError(
            f"{path} is not valid {name} ({getattr(error, 'reason', error)}). {_ENCODING_ADVICE}"
        ) from None


@cache
def _detected(path: Path, changed: int) -> str:
    """`changed` tells the cache one version of the file from another."""
    with path.open("rb") as file:
        data = file.read(-1 if path.stat().st_size <= limits.MAX_BYTES else CHUNK)
    name = chardet.detect(data, max_bytes=max(1, len(data)), prefer_superset=not data.isascii())["encoding"]
    if not name:
        raise AnchorprobeError(f"{path} does not seem to be text. {_ENCODING_ADVICE}")
    if not name.lower().startswith(("utf", "ascii")):
        words = (word[:20] for word in data[:CHUNK].decode(name, "replace").split() if not word.isascii())
        shown = list(dict.fromkeys(islice(words, 200)))[:8]  # in English text, few letters tell code pages apart
        log.warning("Warning: %s is read as %s, with words like %s. If not, state its `encoding`.", path, name, shown)
    return name
