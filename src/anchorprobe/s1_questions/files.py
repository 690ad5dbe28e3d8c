"""Reads a file of questions into records. Every value stays the text that was typed."""

import codecs
import csv
import io
import json
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from anchorprobe.errors import AnchorprobeError

log = logging.getLogger(__name__)
Record = dict[str, Any]

MAX_BYTES = 2**30
HEADER_SEARCH_ROWS = 20
# UTF-32 comes first, because its mark starts like that of UTF-16.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def read_records(path: Path, is_question_column: Callable[[str], bool]) -> list[Record]:
    """In a CSV file, the header is the first row that has the question column."""
    if path.stat().st_size > MAX_BYTES:
        raise AnchorprobeError(f"{path} is larger than 1 GiB. Keep only the rows and columns that the study needs.")
    suffix = path.suffix.lower()
    if suffix in (".csv", ".tsv"):
        records = _from_csv(_text(path), path, is_question_column)
    elif suffix in (".json", ".jsonl", ".ndjson"):
        records = _from_json(_text(path), path)
    else:
        raise AnchorprobeError(f"Cannot tell the format of {path}. Save it as .csv, .tsv, .json or .jsonl.")
    if not records:
        raise AnchorprobeError(f"{path} holds no questions. Give it a record for each question, with its answer.")
    return records


def _text(path: Path) -> str:
    data = path.read_bytes()
    encoding = next((name for mark, name in _MARKS.items() if data.startswith(mark)), "utf-8-sig")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        # Excel's plain "CSV" is Windows-1252 in the West. Any other guess would garble questions silently.
        text = data.decode("cp1252", errors="replace")
        has_utf8 = not data.decode("utf-8", errors="ignore").isascii()
        if has_utf8 or "\ufffd" in text or sum(not char.isascii() for char in text) > len(text) / 8:
            line = data.count(b"\n", 0, error.start) + 1
            raise AnchorprobeError(f"{path}, line {line}, is not valid UTF-8. Save the file as UTF-8.") from None
        log.warning("%s is not UTF-8, and is read as Windows-1252.", path)
    if "\0" in text:
        raise AnchorprobeError(f"{path} is not UTF-8 text: it has zero bytes. Save the file as UTF-8.")
    return text


def _from_json(text: str, path: Path) -> list[Record]:
    """An array of objects, or objects one after another."""
    decoder = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None)
    records: list[Any] = []
    position = 0
    try:
        while position < len(text):
            if text[position].isspace() or text[position] == "\ufeff":
                position += 1
                continue
            value, position = decoder.raw_decode(text, position)
            records.extend(value if isinstance(value, list) else [value])
    except json.JSONDecodeError as error:
        raise AnchorprobeError(f"{path}, line {error.lineno}, is not valid JSON ({error.msg}). Correct it.") from None
    except RecursionError:
        raise AnchorprobeError(f"{path} is nested too deeply. Give one flat object per question.") from None
    for number, record in enumerate(records, 1):
        if not isinstance(record, dict):
            raise AnchorprobeError(f'{path}, record {number}, is no object. Use {{"question": …, "answer": …}}.')
    return records


def _from_csv(text: str, path: Path, is_question_column: Callable[[str], bool]) -> list[Record]:
    csv.field_size_limit(MAX_BYTES)
    delimiter, skipped = _find_header(text, is_question_column) or ("\t" if path.suffix == ".tsv" else ",", 0)
    lines = io.StringIO(text, newline="").readlines()[skipped:]
    reader = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=True)
    header: list[str] = []
    records = []
    line = skipped + 1
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if not header:
                header = cells if any(cells) else []
            elif any(cells[len(header) :]):
                raise AnchorprobeError(
                    f"{path}, line {line}, has {len(cells)} cells under a header of {len(header)}. Put double "
                    f"quotes around each cell that contains {delimiter!r}."
                )
            elif any(cells) and cells != header:
                records.append(dict(zip(header, cells + [""] * len(header), strict=False)))
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise AnchorprobeError(
            f"{path}, line {line}, has unbalanced quotes ({error}). Put double quotes around that cell, and "
            "double each quote inside it."
        ) from None
    if repeated := [name for name in header if name and header.count(name) > 1]:
        raise AnchorprobeError(f"{path} has two columns called {repeated[0]!r}. Rename one.")
    return records


def _find_header(text: str, is_question_column: Callable[[str], bool]) -> tuple[str, int] | None:
    """The delimiter, and the number of lines above the header."""
    for number, line in enumerate(io.StringIO(text[: 2**20], newline="").readlines()[:HEADER_SEARCH_ROWS]):
        for delimiter in ",;\t|":
            cells = [cell for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)) if cell]
            if len(cells) > 1 and any(map(is_question_column, cells)):
                return delimiter, number
    return None
