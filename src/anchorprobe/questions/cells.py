"""Reads what programs write into one cell: a list, an array or an object, and a number as a spreadsheet shows it."""

import ast
import json
import math
import re
import unicodedata
from contextlib import suppress
from typing import Any

from anchorprobe.questions.formats.limits import MAX_TEXT_CHARACTERS

_COLLECTION = re.compile(r"""\s*(?:\[|[({]\s*['"]|array\(\[)""")
_PART = re.compile(
    r"""\s*(?:(?P<text>'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")|(?P<wrapper>,\s*dtype=[^)]*|(?:array|list|np\.\w+)(?=\())"""
    r"|(?P<bare>-?\d[\d.e+-]*|True|False)|(?P<none>None|nan)|(?P<mark>[][(){},:]))"
)
_MISSING = re.compile(r"(?i)|-|–|na|n/a|null|none|nan|#[\w/!?]+")  # the last are a spreadsheet's errors
_DECIMAL_COMMA = re.compile(r"-?\d+(\.\d{3})*,\d+|\d{1,3}(\.\d{3}){2,}")
_EITHER = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")


def unpacked(cell: Any) -> Any:
    """The list or object in a cell, as JSON, Python or NumPy print it. Any other, such as the film [REC], stays."""
    if not (isinstance(cell, str) and _COLLECTION.match(cell) and len(cell) <= MAX_TEXT_CHARACTERS):
        return cell
    with suppress(ValueError, RecursionError):
        return json.loads(cell, parse_int=str, parse_float=str)
    with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        value = ast.literal_eval(_as_python(cell.strip()))
        return sorted(value) if isinstance(value, set) else value if isinstance(value, list | tuple | dict) else cell
    return cell


def _as_python(cell: str) -> str:
    """With the commas that NumPy leaves out, without its wrappers, and with numbers as the text that was typed."""
    parts, at, after_value = [], 0, False
    while at < len(cell):
        if not (part := _PART.match(cell, at)):
            raise ValueError
        at, kind, text = part.end(), part.lastgroup, part[0].strip()
        if kind != "wrapper":
            parts.append("," * (after_value and text[0] not in "]),}:"))
            parts.append(repr(text) if kind == "bare" else "None" if kind == "none" else text)
            after_value = kind != "mark" or text in "])}"
    return "".join(parts)


def is_missing(value: Any) -> bool:
    return bool(_MISSING.fullmatch(str(value).strip()))


class Numbers:
    """Reads a column of them. One that has decimal commas cannot also have a cell such as 12.000."""

    def __init__(self, role: str) -> None:
        self._role, self._either, self._comma = role, "", ""

    def read(self, value: Any) -> float:
        text = str(value).strip()
        if _EITHER.fullmatch(text):
            self._either = text
        elif _DECIMAL_COMMA.fullmatch(text):
            self._comma = text
        if self._either and self._comma:
            raise ValueError(
                f"beside the {self._role} {self._comma!r}, {self._either!r} can be read in two ways. Write like 1234.5"
            )
        return number(value, self._role)


def number(value: Any, role: str = "value") -> float:
    """The number in a cell such as 1,200.5 or 1.200,5, and NaN for an empty one or an error."""
    text = re.sub(r"(?<=\d)[\s'’](?=\d{3})", "", unicodedata.normalize("NFKC", str(value)).strip().replace("−", "-"))
    if is_missing(text):
        return math.nan
    if re.fullmatch(r"-?[1-9]\d{0,2}(,\d{2,3})*,\d{3}(\.\d+)?", text):
        text = text.replace(",", "")
    elif _DECIMAL_COMMA.fullmatch(text):
        text = text.replace(".", "").replace(",", ".")
    try:
        return float(text)
    except ValueError:
        raise ValueError(f"the {role} {value!r} is not a number. Write it like 1234.5, or leave it empty") from None
