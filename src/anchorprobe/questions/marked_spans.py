"""Reads the character ranges that are marked as unsupported in a response."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from anchorprobe.config.options import Columns
from anchorprobe.errors import AnchorprobeError
from anchorprobe.questions.cells import unpacked
from anchorprobe.questions.formats.files import decompressed, stream_records
from anchorprobe.questions.roles import is_question_column, key

# Ours, Mu-SHROOM's, and those of RAGTruth and its copies. The last may be anything, so its values must be ranges.
USUAL_NAMES = ["spans", "hardlabels", "hallucinationlabels", "labels"]
LOOKED_AT = 500  # records


def column_of_spans(file: Path, columns: Columns, encoding: str | None) -> str | None:
    """The file's column of spans, if it has one under a usual name. A file's faults are named when it is read."""
    with suppress(AnchorprobeError), decompressed(file) as plain:
        records = stream_records(plain, lambda name: is_question_column(name, columns), encoding)
        return _usual(islice(records, LOOKED_AT))
    return None


def _usual(records: Iterable[Mapping[str, Any]]) -> str | None:
    found = set()
    for record in records:
        for name, value in record.items():
            if key(name) in USUAL_NAMES and value not in (None, ""):
                with suppress(ValueError):
                    found |= {name} if key(name) != "labels" or _ranges(value) else set()
    return min(found, key=lambda name: USUAL_NAMES.index(key(name)), default=None)


def marked_spans(value: Any, response: str) -> list[list[int]] | None:
    """The ranges as [start, end], sorted and merged, in the response without the space around it. None for no value."""
    if value is None or (isinstance(value, str) and not value.strip()):
        return None
    lead, length, merged = len(response) - len(response.lstrip()), len(response.strip()), list[list[int]]()
    for start, end, text in sorted(_ranges(value), key=lambda one: one[:2]):
        if not 0 <= start <= end <= len(response):
            raise ValueError(
                f"the span [{start}, {end}] does not lie in the response, which has {len(response)} characters. Count "
                "characters from 0, with the end after the last one"
            )
        if text is not None and response[start:end].split() != text.split():
            raise ValueError(
                f"the span [{start}, {end}] holds {response[start:end][:40]!r}, and its `text` says {text[:40]!r}. "
                "Give the response as it was when it was marked"
            )
        start, end = max(0, start - lead), min(length, end - lead)
        if start < end and merged and start <= merged[-1][1]:
            merged[-1][1] = max(merged[-1][1], end)
        elif start < end:
            merged.append([start, end])
    return merged


def _ranges(value: Any) -> list[tuple[int, int, str | None]]:
    """From pairs, from objects with `start` and `end`, or from a cell such as 25-31; 45-49."""
    value = unpacked(value)
    if isinstance(value, str) and re.fullmatch(r"(\s*\d+\s*[-–]\s*\d+\s*([;,]|$))+", value):
        value = re.findall(r"(\d+)\s*[-–]\s*(\d+)", value)
    found = []
    with suppress(TypeError, ValueError, KeyError):
        for item in value if isinstance(value, list | tuple) else [value]:
            start, end = (
                (item["start"], item["end"]) if isinstance(item, dict) else [] if isinstance(item, str) else item
            )
            text = item.get("text") if isinstance(item, dict) else None
            found.append((int(str(start).removesuffix(".0")), int(str(end).removesuffix(".0")), text))
        return found
    raise ValueError(
        f"the spans {str(value)[:40]!r} are no list of character ranges. Write them like [[25, 31], [45, 49]], or set "
        "columns.spans: false"
    )
