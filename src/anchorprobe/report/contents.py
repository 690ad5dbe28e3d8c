"""What the report is told of a study."""

from pydantic import JsonValue

from anchorprobe.config.options import Shown
from anchorprobe.config.validation import Options
from anchorprobe.tables.claims import Claim


class Stated(Options):
    claim: Claim
    table: str  # on which it is judged
    switch: str  # what a study file says to have it judged


class Contents(Options):
    shown: Shown  # every run
    figures: dict[str, Shown]
    experiments: dict[str, tuple[str, str]]  # each one's heading and caption
    methods: dict[str, tuple[str, str]]  # each one's title and description; empty without detectors
    claims: list[Stated]
    fewest: int
    robustness: bool
    by: str | None
    reader: bool  # whether that model found the exact answers
    study: dict[str, JsonValue]  # only to be displayed
