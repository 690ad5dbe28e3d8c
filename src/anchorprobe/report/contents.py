"""What the report is told of a study."""

from pydantic import JsonValue

from anchorprobe.config.options import Shown
from anchorprobe.config.validation import Options


class Contents(Options):
    shown: Shown  # every run
    figures: dict[str, Shown]
    experiments: dict[str, tuple[str, str]]  # each one's heading and caption
    methods: dict[str, str]  # each one's title; empty without detectors
    fewest: int
    robustness: bool = False
    study: dict[str, JsonValue]  # only to be displayed
