"""What the report is told of a study."""

from pydantic import JsonValue

from anchorprobe.config.figure import FigureSettings
from anchorprobe.config.trend import TrendOptions
from anchorprobe.config.validation import Options, added_later
from anchorprobe.tables.claims import Claim


class ReportedClaim(Options):
    claim: Claim
    table: str  # on which it is judged
    switch: str  # what a study file says to have it judged


class Contents(Options):
    shown: FigureSettings  # every run with short answers
    long_datasets: dict[str, str]  # each one's title
    figures: dict[str, FigureSettings]
    experiments: list[str]
    methods: dict[str, tuple[str, str]]  # each one's title and description; empty without detectors
    claims: list[ReportedClaim]
    fewest: int
    robustness: bool
    setups: bool  # whether it has any beside its own
    by: str | None
    probe_transfer: bool = added_later(False)
    trends: dict[str, TrendOptions] = added_later({})
    reader: bool  # whether that model found the exact answers
    study: dict[str, JsonValue]  # only to be displayed

    @property
    def datasets(self) -> dict[str, str]:
        return self.shown.datasets | self.long_datasets

    @property
    def on_page(self) -> FigureSettings:
        """`shown`, in the looks that all of the page's pictures and charts share."""
        return self.shown.model_copy(update={"page": list(self.shown.datasets)})
