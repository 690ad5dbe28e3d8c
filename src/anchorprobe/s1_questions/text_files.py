"""Reads CSV, TSV and JSON files record by record, without loading them whole."""

import csv
import json
import logging
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from itertools import islice, product
from pathlib import Path
from typing import Any, TextIO

import charset_normalizer
import ijson

from anchorprobe.errors import AnchorprobeError
from anchorprobe.s1_questions.limits import MAX_DEPTH, MAX_RECORD_CHARACTERS
from anchorprobe.s1_questions.rows import HEADER_SEARCH_ROWS, under_header

log = logging.getLogger(__name__)

CHUNK = 2**20  # a multiple of 4, the size of a character in UTF-32
# In order of preference. Excel's plain "CSV" is Windows-1252 in the West; a guess among more would garble questions.
_ENCODINGS = ["utf_32", "utf_16", "utf_8", "cp1252"]
# Up to a place between characters in each of those: a multiple of 4, before no continuation byte or low surrogate.
_WHOLE_CHARACTERS = re.compile(rb"(?:.{4})*?(?=[^\x80-\xbf\xdc-\xdf][^\xdc-\xdf])|.*", re.DOTALL)

_STRING = r'"(?:[^"\\\n]++|\\[\s\S])*+["\n]'
_WHOLE_TOKENS = re.compile(rf'(?:{_STRING}|[^"\w.+-]++|[\w.+-]++(?!\Z))*+')
# Passes over strings and punctuation, up to a number, a NaN or Infinity, another space or a cut-off string.
_LITERAL = re.compile(
    rf"((?:{_STRING}|[][{{}}:, \n])*+)"
    r'(?:(-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?)|(NaN|-?Infinity)|([\s\ufeff])|(".*|))'
)
_NESTING = {"start_map": 1, "start_array": 1, "end_map": -1, "end_array": -1}
_SURROGATE_OR_ZERO = re.compile(r"\\\\|\\u([dD][89a-fA-F][0-9a-fA-F]{2}|0000)")


def from_csv(path: Path, is_question_column: Callable[[str], bool]) -> Iterator[dict[str, str]]:
    """Yield each row under the header as {column name: cell}. The delimiter is the one that the header uses."""
    with _open(path) as file:
        top = [file.readline(CHUNK) for _ in range(HEADER_SEARCH_ROWS)]
        delimiter, skipped = _find_header(top, is_question_column, "\t" if path.suffix.lower() == ".tsv" else ",")
        file.seek(0)
        reader = csv.reader(islice(file, skipped, None), delimiter=delimiter, strict=True, skipinitialspace=True)

        def rows() -> Iterator[tuple[int, list[str]]]:
            line = skipped + 1
            try:
                while (row := _next_row(reader)) is not None:
                    yield line, row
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


def from_json(path: Path, is_question_column: Callable[[str], bool]) -> Iterator[Any]:
    """Yield the records of an array, of objects one after another, or of an array in an object like {"data": [...]}.

    Numbers become the text that was typed, and NaN and Infinity become None.
    """
    with _open(path) as file:
        for value in _json_values(file, path):
            inner = _wrapped(value, is_question_column) if isinstance(value, dict) else None
            yield from [value] if inner is None else inner


def _json_values(file: TextIO, path: Path) -> Iterator[Any]:
    """Yield each value at the top level or, if it is an array, each of its items."""
    builder, in_array, depth, size = ijson.ObjectBuilder(), False, 0, 0
    for events, parsed, waiting in _json_events(file, path):
        size += parsed
        for event, value in events:
            if not depth and event == ("end_array" if in_array else "start_array"):
                in_array = not in_array
                continue
            depth += _NESTING.get(event, 0)
            if depth > 10 * MAX_DEPTH:  # each record is held to MAX_DEPTH later, without what wraps it
                raise RecursionError
            builder.event(event, _with_surrogates(value) if isinstance(value, str) and "\0" in value else value)
            if not depth:
                yield builder.value
                builder, size = ijson.ObjectBuilder(), 0
        if size + waiting > MAX_RECORD_CHARACTERS:
            raise AnchorprobeError(
                f"{path} has an object of more than 64 million characters. Save it as JSON Lines, with an object per "
                "question."
            )


def _json_events(file: TextIO, path: Path) -> Iterator[tuple[list[tuple[str, Any]], int, int]]:
    """For each block of the file: ijson's events, the characters parsed, and those of a token that is not yet whole."""
    events = ijson.sendable_list()
    parser = ijson.basic_parse_coro(events, multiple_values=True)
    parser.send(b"[]")  # adds no record, and keeps an empty file from being a syntax error
    line, rest, ended = 1, "", False
    while not ended:
        # The reads grow with an unfinished string, which is searched again after each.
        text = rest + file.read(max(CHUNK, min(len(rest), MAX_RECORD_CHARACTERS - len(rest))))
        ended = len(text) == len(rest)
        whole = found[0] if not ended and (found := _WHOLE_TOKENS.match(text)) else text
        rest = text[len(whole) :]
        try:
            for piece in _as_typed(whole).encode().splitlines(keepends=True):  # ijson does not count lines
                parser.send(piece)
                line += piece.endswith(b"\n")
            if ended:
                parser.send(b"\n")  # or a string that is cut off after the last record would go unnoticed
                parser.close()
        except (ijson.JSONError, json.JSONDecodeError) as error:
            cause = re.split(r"\.?(?:\n|\\n)", str(error))[0].rpartition("error: ")[2]
            raise AnchorprobeError(f"{path}, line {line}, is not valid JSON ({cause}). Correct it.") from None
        yield events, len(whole), len(rest)
        events.clear()


def _as_typed(text: str) -> str:
    """Rewrite the JSON that ijson would change or refuse, and has no option for.

    Numbers are quoted (1e5 would become 1E+5), NaN and Infinity become null, and a byte-order mark becomes a space.
    The escape of a surrogate (a lone one would become "?") becomes a zero and its digits, for `_with_surrogates`.
    """

    def rewrite(found: re.Match[str]) -> str:
        kept, number, constant, space, cut_off = found.groups("")
        return kept + (f'"{number}"' if number else "null" if constant else " " if space else cut_off)

    text = _SURROGATE_OR_ZERO.sub(lambda found: rf"\u0000{found[1]}" if found[1] else found[0], text)
    return _LITERAL.sub(rewrite, text)


def _with_surrogates(text: str) -> str:
    """A parsed string, with the surrogates and zeros that `_as_typed` hid from ijson."""
    return re.sub("(?:\0.{4})+", lambda found: json.loads('"' + found[0].replace("\0", r"\u") + '"'), text)


def _wrapped(record: dict[str, Any], is_question_column: Callable[[str], bool]) -> list[Any] | None:
    """The list of questions inside an object such as {"data": [...]}, or None if it has no single such list."""
    if any(is_question_column(name) and isinstance(value, str) for name, value in record.items()):
        return None
    lists = [
        value
        for value in record.values()
        if isinstance(value, list) and value and isinstance(value[0], dict) and any(map(is_question_column, value[0]))
    ]
    return lists[0] if len(lists) == 1 else None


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


def _open(path: Path) -> TextIO:
    status = path.stat()
    return path.open(encoding=_encoding(path, status.st_size, status.st_ctime_ns), newline="")


@cache
def _encoding(path: Path, size: int, changed: int) -> str:
    """The file's encoding, checked against all of it. `size` and `changed` tell the cache one version from another."""
    with path.open("rb") as file:
        # The library holds its input in memory, so it gets only the first block that is more than ASCII.
        sample = next((block for block in iter(partial(file.read, CHUNK), b"") if not block.isascii()), b"")
        sample += end[0] if (end := _WHOLE_CHARACTERS.match(file.read(CHUNK))) else b""
    # Its measure of mess is turned off: that refuses right text with many symbols, and passes garbled text.
    matches = charset_normalizer.from_bytes(sample, cp_isolation=_ENCODINGS, threshold=float("inf"))
    encoding = min((match.encoding for match in matches), key=_ENCODINGS.index, default="utf_8")
    encoding = encoding.replace("utf_8", "utf_8_sig")
    _refuse_garbled(path, encoding, size)
    if encoding == "cp1252":
        log.warning("%s is not UTF-8, and is read as Windows-1252.", path)
    return encoding


def _refuse_garbled(path: Path, encoding: str, size: int) -> None:
    """Raise an error unless the whole file is text in this encoding."""

    def blocks(encoding: str, errors: str) -> Iterator[str]:
        with path.open(encoding=encoding, errors=errors, newline="") as file:
            yield from iter(partial(file.read, CHUNK), "")

    with suppress(UnicodeError):
        if any("\0" in block for block in blocks(encoding, "strict")):
            raise AnchorprobeError(f"{path} is not UTF-8 text: it has zero bytes. Save the file as UTF-8.")
        # Nearly any bytes decode as Windows-1252. Text that really is has no UTF-8 in it, and is mostly ASCII.
        ascii_bytes = (len(block.encode("ascii")) for block in blocks("utf_8", "ignore"))
        if encoding != "cp1252" or sum(ascii_bytes) >= size * 7 / 8:
            return
    line = 1
    for block in blocks(encoding.replace("cp1252", "utf_8"), "replace"):
        before, bad, _ = block.partition("\ufffd")
        line += before.count("\n")
        if bad:
            break
    raise AnchorprobeError(f"{path}, line {line}, is not valid UTF-8. Save the file as UTF-8.")
