"""CSV and JSON, read as streams."""

import codecs
import csv
import json
import logging
import re
from collections.abc import Callable, Iterator
from functools import cache
from itertools import islice, product
from pathlib import Path
from typing import Any, TextIO

from anchorprobe.errors import AnchorprobeError
from anchorprobe.questions.limits import MAX_RECORD_CHARACTERS
from anchorprobe.questions.rows import HEADER_SEARCH_ROWS, under_header

log = logging.getLogger(__name__)

CHUNK = 2**20
# UTF-32 comes first, because its mark starts like that of UTF-16.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_SPACE = re.compile(r"[\s\ufeff]*")


def from_csv(path: Path, is_question_column: Callable[[str], bool]) -> Iterator[dict[str, str]]:
    csv.field_size_limit(MAX_RECORD_CHARACTERS)
    with _open(path) as file:
        top = [file.readline(CHUNK) for _ in range(HEADER_SEARCH_ROWS)]
        delimiter, skipped = _find_header(top, is_question_column, "\t" if path.suffix.lower() == ".tsv" else ",")
        file.seek(0)
        reader = csv.reader(islice(file, skipped, None), delimiter=delimiter, strict=True, skipinitialspace=True)

        def rows() -> Iterator[tuple[int, list[str]]]:
            line = skipped + 1
            try:
                for row in reader:
                    yield line, row
                    line = skipped + reader.line_num + 1
            except csv.Error as error:
                raise AnchorprobeError(
                    f"{path}, line {line}, has unbalanced quotes ({error}). Put double quotes around that cell, and "
                    "double each quote inside it."
                ) from None

        yield from under_header(rows(), path, f"Put double quotes around each cell that contains {delimiter!r}.")


def from_json(path: Path, is_question_column: Callable[[str], bool]) -> Iterator[Any]:
    """An array of objects, objects one after another, or an array inside an object, as in {"data": [...]}."""
    with _open(path) as file:
        for value in _JsonStream(file, path):
            inner = _wrapped(value, is_question_column) if isinstance(value, dict) else None
            yield from [value] if inner is None else inner


class _JsonStream:
    """Gives the values at the top level, and the items of those that are arrays."""

    _decoder = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None)

    def __init__(self, file: TextIO, path: Path) -> None:
        self._file, self._path, self._text, self._at, self._lines_before = file, path, "", 0, 0

    def __iter__(self) -> Iterator[Any]:
        while self._peek():
            if not self._take("["):
                yield self._value()
            elif not self._take("]"):
                yield self._value()
                while not self._take("]"):
                    if not self._take(","):
                        raise self._invalid(json.JSONDecodeError("Expecting ',' or ']'", self._text, self._at))
                    yield self._value()

    def _peek(self) -> str:
        while True:
            space = _SPACE.match(self._text, self._at)
            self._at = space.end() if space else self._at
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def _take(self, char: str) -> bool:
        found = self._peek() == char
        self._at += found
        return found

    def _value(self) -> Any:
        self._peek()
        while True:
            try:
                value, self._at = self._decoder.raw_decode(self._text, self._at)
                return value
            except json.JSONDecodeError as error:
                # What is merely cut off fails at the end of the text, or in a string that does not end.
                cut_off = error.pos > len(self._text) - 16 or error.msg.startswith("Unterminated")
                if cut_off and len(self._text) - self._at > MAX_RECORD_CHARACTERS:
                    raise AnchorprobeError(
                        f"{self._path} has an object of more than 64 million characters. Save it as JSON Lines, with "
                        "an object per question."
                    ) from None
                problem = self._invalid(error)
                if not (cut_off and self._read_more()):
                    raise problem from None

    def _read_more(self) -> bool:
        more = self._file.read(max(CHUNK, len(self._text) - self._at))
        self._lines_before += self._text.count("\n", 0, self._at)
        self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)

    def _invalid(self, error: json.JSONDecodeError) -> AnchorprobeError:
        line = self._lines_before + error.lineno
        return AnchorprobeError(f"{self._path}, line {line}, is not valid JSON ({error.msg}). Correct it.")


def _wrapped(record: dict[str, Any], is_question_column: Callable[[str], bool]) -> list[Any] | None:
    """The record's list of questions, if it is only a wrapper around one."""
    if any(is_question_column(name) and isinstance(value, str) for name, value in record.items()):
        return None
    lists = [
        value
        for value in record.values()
        if isinstance(value, list) and value and isinstance(value[0], dict) and any(map(is_question_column, value[0]))
    ]
    return lists[0] if len(lists) == 1 else None


def _find_header(top: list[str], is_question_column: Callable[[str], bool], usual: str) -> tuple[str, int]:
    """The delimiter, and the number of lines above the header. A title such as "Questions" has one cell alone."""
    for fewest, (number, line), delimiter in product((2, 1), enumerate(top), f"{usual},;\t|"):
        cells = [cell for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []) if cell]
        if len(cells) >= fewest and any(map(is_question_column, cells)):
            return delimiter, number
    return max(f"{usual},;\t|", key=top[0].count), 0


def _open(path: Path) -> TextIO:
    status = path.stat()
    return path.open(encoding=_encoding(path, status.st_size, status.st_ctime_ns), newline="")


@cache
def _encoding(path: Path, *state: int) -> str:
    with path.open("rb") as file:
        start = file.read(4)
    marked = next((name for mark, name in _MARKS.items() if start.startswith(mark)), None)
    lines = stray = valid = first_stray_line = 0
    plausible = not marked
    with path.open(encoding=marked or "utf-8-sig", errors="replace" if marked else "surrogateescape") as text:
        while chunk := text.read(CHUNK):
            if "\0" in chunk:
                raise AnchorprobeError(f"{path} is not UTF-8 text: it has zero bytes. Save the file as UTF-8.")
            if not chunk.isascii():
                found = re.findall("\ufffd" if marked else "[\udc80-\udcff]", chunk)
                if found and not stray:
                    first_stray_line = lines + chunk.count("\n", 0, chunk.index(found[0])) + 1
                stray, valid = stray + len(found), valid + len(re.findall("[^\0-\x7f]", chunk)) - len(found)
                plausible &= not re.search("[\udc81\udc8d\udc8f\udc90\udc9d]", chunk)
            lines += chunk.count("\n")
    if not stray:
        return marked or "utf-8-sig"
    # Excel's plain "CSV" is Windows-1252 in the West. Any other guess would garble questions silently.
    if valid or not plausible or stray > state[0] / 8:
        raise AnchorprobeError(f"{path}, line {first_stray_line}, is not valid UTF-8. Save the file as UTF-8.")
    log.warning("%s is not UTF-8, and is read as Windows-1252.", path)
    return "cp1252"
