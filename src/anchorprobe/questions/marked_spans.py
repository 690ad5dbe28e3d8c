"""Reads the character ranges that are marked as unsupported in a response."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple

from anchorprobe.config.options import Columns
from anchorprobe.errors import AnchorprobeError
from anchorprobe.questions.cells import unpacked
from anchorprobe.questions.formats.files import decompressed, stream_records
from anchorprobe.questions.offsets import Offsets, advice, fits_words, other_readings
from anchorprobe.questions.roles import is_question_column
from anchorprobe.questions.unread import key
from anchorprobe.questions.values import VERDICTS
from anchorprobe.text import Span

# Ours, Mu-SHROOM's, and those of RAGTruth's copies. The names after them may mean anything, so there must be ranges.
USUAL_NAMES = ["spans", "hardlabels", "hallucinationlabels", *(_VAGUE := ["labels", "label"])]
LOOKED_AT = 500  # records
_EDGE = re.compile(r"^char|(offset|char|index|idx|pos)$")  # what start_offset has beyond start


class Range(NamedTuple):
    start: int
    end: int
    text: str | None
    label: str


def column_of_spans(file: Path, columns: Columns, encoding: str | None) -> str | None:
    """The file's column of spans, if it has one under a usual name. A file's faults are named when it is read."""
    with suppress(AnchorprobeError), decompressed(file) as plain:
        records = stream_records(plain, lambda name: is_question_column(name, columns), encoding)
        return usual_column(islice(records, LOOKED_AT))
    return None


def usual_column(records: Iterable[Mapping[str, Any]]) -> str | None:
    found = set()
    for record in records:
        for name, value in record.items():
            if key(name) in USUAL_NAMES and value not in (None, ""):
                with suppress(ValueError):
                    found |= {name} if key(name) not in _VAGUE or ranges(value) else set()
    return min(found, key=lambda name: USUAL_NAMES.index(key(name)), default=None)


def marked_spans(value: Any, response: str, offsets: Offsets) -> list[list[int]] | None:
    """The ranges as [start, end], sorted and merged, in the response without the space around it. None for no value.

    `offsets` is told of them. A range whose label says that it is right, such as `supported`, marks nothing.
    """
    if value is None or (isinstance(value, str) and not value.strip()):
        return None
    found = ranges(value)
    for one in found:
        if fault := _fault(response, (one.start, one.end), one.text):
            readings = other_readings(response, [(one.start, one.end)])
            causes = [
                name
                for name, (span,) in readings
                if not _fault(response, span, one.text) and (one.text or fits_words(response, span))
            ]
            usual = "Give the response as it was marked, and count characters from 0, with the end after the last one"
            raise ValueError(f"the span [{one.start}, {one.end}] {fault}. {advice(causes[0]) if causes else usual}")
    offsets.note(response, [(one.start, one.end) for one in found if one.text is None])
    lead, length = len(response) - len(response.lstrip()), len(response.strip())
    marked = (one for one in found if not VERDICTS.get(one.label.casefold()))
    return merged([[max(0, one.start - lead), min(length, one.end - lead)] for one in marked])


def merged(spans: Iterable[list[int]]) -> list[list[int]]:
    found: list[list[int]] = []
    for start, end in sorted(spans):
        if start < end and found and start <= found[-1][1]:
            found[-1][1] = max(found[-1][1], end)
        elif start < end:
            found.append([start, end])
    return found


def agreed(annotations: Sequence[list[list[int]]]) -> list[list[int]]:
    """The characters that at least half of the annotators have marked."""
    edges = sorted({edge for spans in annotations for span in spans for edge in span})
    return merged(
        [first, last]
        for first, last in pairwise(edges)
        if 2 * sum(start <= first < end for spans in annotations for start, end in spans) >= len(annotations)
    )


def _fault(response: str, span: Span, text: str | None) -> str | None:
    if not 0 <= span[0] <= span[1] <= len(response):
        return f"does not lie in the response, which has {len(response)} characters"
    if text is not None and (held := response[slice(*span)]).split() != text.split():
        return f"holds {held[:40]!r}, and its `text` says {text[:40]!r}"
    return None


def ranges(value: Any) -> list[Range]:
    """From [start, end] with or without a label, from objects with such fields, or from a cell such as 25-31; 45-49."""
    value = unpacked(value)
    if isinstance(value, str) and re.fullmatch(r"(\s*\d+\s*[-–]\s*\d+\s*([;,]|$))+", value):
        value = re.findall(r"(\d+)\s*[-–]\s*(\d+)", value)
    with suppress(TypeError, ValueError, KeyError):
        return list(map(_range, value if isinstance(value, list | tuple) else [value]))
    raise ValueError(
        f"the spans {str(value)[:40]!r} are no list of character ranges. Write them like [[25, 31], [45, 49]], or set "
        "columns.spans: false"
    )


def _range(item: Any) -> Range:
    if isinstance(item, dict):
        item = item["value"] if isinstance(item.get("value"), dict) else item  # as in Label Studio
        named = {_EDGE.sub("", key(name)): one for name, one in item.items()}
        start, end, text = named.get("start", named.get("begin")), named["end"], named.get("text")
        labels = named.get("label", named.get("labels", ""))
    else:
        start, end, *labels = [] if isinstance(item, str) else item
        if len(labels) > 1:
            raise ValueError
        text = None
    label = " ".join(map(str, labels)) if isinstance(labels, list) else str(labels)
    return Range(int(str(start).removesuffix(".0")), int(str(end).removesuffix(".0")), text, label)
