"""Other detectors, whose scores, flags or spans are columns of the file."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from anchorprobe.config.validation import suggest
from anchorprobe.errors import AnchorprobeError
from anchorprobe.questions.cells import Numbers, is_missing
from anchorprobe.questions.marked_spans import marked_spans
from anchorprobe.questions.offsets import Offsets
from anchorprobe.questions.values import VERDICTS, YES_OR_NO, verdict


@dataclass(frozen=True)
class Rival:
    columns: dict[str, str]  # by what they hold: score, flag or spans
    reverse: bool = False  # whether a high score and a flag of 1 mean a right answer
    cutoff: float | None = None  # its own, on the scale of its column


def rivals_of(
    scores: Mapping[str, str],
    flags: Mapping[str, str],
    spans: Mapping[str, str],
    reverse: Collection[str],
    cutoffs: Mapping[str, float],
) -> dict[str, Rival]:
    """From the columns of each kind, by their methods' names."""
    parts = {"score": scores, "flag": flags, "spans": spans}
    for option, named, valid in [("reverse", reverse, [*scores, *flags]), ("cutoff", cutoffs, [*scores])]:
        for name in (name for name in named if name not in valid):
            raise AnchorprobeError(
                f"--{option} names {name!r}, which is no method with a score. {suggest(name, valid)}"
            )
    for name, cutoff in cutoffs.items():
        if name in flags or not math.isfinite(cutoff):
            raise AnchorprobeError(f"The cut-off of {name!r} must be a finite number, and cannot go with a flag.")
    return {
        name: Rival({part: own[name] for part, own in parts.items() if name in own}, name in reverse, cutoffs.get(name))
        for name in [*scores, *flags, *spans]
    }


class RivalCells:
    """Reads one rival's cells, record by record."""

    def __init__(self, rival: Rival) -> None:
        self._rival, self._numbers, self._offsets = rival, Numbers("score"), Offsets()

    def read(self, cells: Mapping[str, Any], response: str) -> dict[str, Any]:
        """The `score` as it stands, the `flag` as 1 for a wrong answer, and the `spans`, as far as it has columns."""
        found: dict[str, Any] = {}
        for part, column in self._rival.columns.items():
            value = None if is_missing(cells[column]) else cells[column]
            try:
                if part == "spans":
                    found[part] = marked_spans(value, response, self._offsets)
                else:
                    found[part] = self._numbers.read(value) if part == "score" else self._flag(value)
            except ValueError as error:
                raise ValueError(f"in {column!r}, {error}") from None
        return found

    def table(self, rows: list[dict[str, Any]]) -> pd.DataFrame:
        """Of what `read` gave. An empty cell means no span if the flag says so, or if the file never writes []."""
        blank_is_none = not any(row.get("spans") == [] for row in rows)
        for row in rows if "spans" in self._rival.columns else ():
            if row["spans"] is None and (blank_is_none or row.get("flag") == 0):
                row["spans"] = []
        return pd.DataFrame(rows)

    def doubt(self) -> str | None:
        """Why its offsets may be shifted. That is no error, since a detector may well flag a part of a word."""
        try:
            self._offsets.require_characters()
        except ValueError as error:
            return str(error)
        return None

    def _flag(self, value: Any) -> float:
        if value is None:
            return math.nan
        if str(value).strip().casefold() not in YES_OR_NO | VERDICTS:
            raise ValueError(f"the flag {str(value)[:40]!r} is neither 0 nor 1. Give a column of scores with --score")
        return float(not verdict(value, "correct" if self._rival.reverse else "hallucinated"))
