"""Describes a figure as selections of rows from a table of estimates. Nothing here imports matplotlib."""

from collections.abc import Sequence
from dataclasses import dataclass, field

Select = dict[str, object]  # for each column, the value or list of values that a row must have

PATHWAYS: dict[str, Select] = {"Q-Anchored": {"group": "Q"}, "A-Anchored": {"group": "A"}}
FLIPPED = "Verdicts flipped (%)"


@dataclass(frozen=True)
class Panel:
    """One panel per model. It draws the `value` of the table's `rows`, with their intervals, under the label `y`."""

    title: str
    y: str
    rows: Select
    x: str = "layer"  # or "bins" for a density, or a column whose values become categories at the best layer
    x_label: str = ""
    paired: bool = True  # false draws all its rows as one series, whatever the layout's `series`
    reference: float | None = None  # the height of a horizontal line
    heat: str = ""  # a column for the vertical axis, which makes it a heat map of that column against `x`
    series: dict[str, Select] | None = None  # its own, with a legend in the panel
    limits: tuple[float, float] | None = None  # of the vertical axis


@dataclass(frozen=True)
class Layout:
    """A figure, with its heading and caption in the report.

    `series` maps the names in the legend to their rows. Two are drawn solid and dashed, in their dataset's colours.
    More than two get a colour each, and the marker tells the dataset. The caption begins with the `rows` that count.
    """

    heading: str
    caption: str
    panels: Sequence[Panel]
    series: dict[str, Select] = field(default_factory=lambda: {"": {}})
    rows: str = "Test rows"

    def __post_init__(self) -> None:
        if not self.series:
            raise ValueError("a layout needs a series. Leave `series` out to draw each panel's rows as one")

    @property
    def by_run(self) -> bool:
        """Whether it has a row of panels for each run, as heat maps and panels with their own legends need."""
        return any(panel.heat or panel.series for panel in self.panels)


def conditions(**names: str) -> dict[str, Select]:
    """Series that differ in the column `condition`, from each condition's name in the legend."""
    return {name: {"condition": condition} for condition, name in names.items()}


DETECTOR_LAYOUTS = {
    "comparison": Layout(
        "The detectors compared",
        "Each method's AUROC, and its paired gain over the plain probe, as the mean over the seeds.",
        [],
    ),
    "cost": Layout(
        "What they cost",
        "Each method's mean AUROC over the runs, against how often the model must go over question and answer.",
        [],
    ),
    "coverage": Layout(
        "Abstaining",
        "Accuracy on the answers that remain when a detector withholds those that it doubts most.",
        [Panel("abstaining", "Right (%)", {}, "coverage", "Answers kept (%)")],
        conditions(combined="Combined", probe="Probe"),
    ),
    "pathways": Layout(
        "Within each pathway",
        "AUROC among the Q-Anchored samples alone, and among the A-Anchored ones.",
        [
            Panel(
                "by pathway",
                "AUROC",
                {"measure": "auroc", "condition": ["token_min", "probe", "mop", "pr", "combined"]},
                "condition",
                reference=50,
            )
        ],
        PATHWAYS,
    ),
    "transfer": Layout(
        "Train on one, test on another",
        "The AUROC of each saved detector on the test rows of every dataset.",
        [],
    ),
}
