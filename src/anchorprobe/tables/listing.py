"""What a table or an experiment gives the report: rows of text, and a finding in words."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from anchorprobe.config.figure import FigureSettings
from anchorprobe.tables.describe import in_words


@dataclass(frozen=True)
class Listing:
    """A table as the report shows it: all text."""

    headings: list[str]
    rows: list[list[str]]

    @classmethod
    def of(cls, rows: Iterable[dict[str, str]]) -> Self:
        """From rows that all have the same headings. A column without any value is left out."""
        found = list(rows)
        headings = [name for name in (found[0] if found else []) if any(row[name] not in ("", "–") for row in found)]
        return cls(headings, [[row[name] for name in headings] for row in found])


class Finding(NamedTuple):
    lead: str
    text: str
    link: str = ""  # the id of its evidence


def run_cells(row: Any, shown: FigureSettings) -> dict[str, str]:
    return {"Model": shown.models[row.model], "Dataset": shown.datasets[row.dataset]}


def too_few_note(row: Any) -> str:
    """Of a row of `study_table`: why it cannot be read and what it needs, if that is so."""
    cause = "its probe was tested on too few samples" if row.probe_too_few else "too few samples"
    return f"{cause}; needs {in_words(row.more_questions)}" * bool(row.too_few)
