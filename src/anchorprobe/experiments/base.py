"""What an experiment is. The built-in ones and those of plugins are values of this one class."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, get_args

import pandas as pd

from anchorprobe.config.figure import FigureSettings
from anchorprobe.config.validation import Options, require_identifier, require_known
from anchorprobe.figures.layout import Layout
from anchorprobe.tables.claims import Claim
from anchorprobe.tables.listing import Finding, Listing
from anchorprobe.tables.rows import Estimates

if TYPE_CHECKING:
    from anchorprobe.knockout.run import ExperimentRun

Need = Literal["model", "knockout", "free_form", "passages", "labels"]


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """An analysis of every run. Its name becomes a switch in the study file, a target, a table and a figure.

    `measure` is called once per run, and returns a frame of results per sample, which is stored. `estimates` turns
    each run's stored results into rows of the table, from which `figure` is drawn and `claims` are judged.

    `needs` may hold "model" (`measure` runs the language model), "knockout" (it reads the knockout of the training
    rows too), "free_form" (the runs with free-form answers are included), "passages" (runs without any are not) and
    "labels" (it grades new answers by the study's rules).
    """

    name: str
    estimates: Estimates
    figure: Layout
    measure: "Callable[[ExperimentRun], pd.DataFrame] | None" = None  # None if the main knockout is all that it needs
    needs: Collection[Need] = ()
    options: type[Options] = Options  # each field becomes a key under `experiments`
    claims: Sequence[Claim] = ()
    description: str = ""  # in Markdown, for the manual
    version: int = 1  # raise it when the results change; a plugin's edits are noticed without
    order: float = 100  # its place among the others, in the report and the claims
    default: bool = True  # whether it runs unless the study switches it off
    # From its table: tables/NAME.tex; rows that the report shows under its figure; and a sentence for the report's
    # opening, with which it gets a section of its own.
    latex: Callable[[pd.DataFrame, FigureSettings], str] | None = None
    listing: Callable[[pd.DataFrame, FigureSettings], Listing] | None = None
    finding: Callable[[pd.DataFrame], Finding] | None = None
    # The rest is for the estimates of time and disk space.
    stored_passes: int = 0  # how many variants of each test sample it stores
    passes: float | None = None  # the tokens that it runs for one, over those of answering it. By default the same
    most_rows: str | None = None  # the option that limits its test samples
    fitting: float = 0  # GFLOP for each million numbers of the run's activations

    def __post_init__(self) -> None:
        require_identifier(self.name)
        require_known("needs", self.needs, get_args(Need))
        if not (isinstance(self.figure, Layout) and self.figure.panels):
            raise TypeError("`figure` must be a Layout with at least one panel")
        if not (isinstance(self.options, type) and issubclass(self.options, Options)):
            raise TypeError("`options` must be a subclass of Options")
        if any(field.is_required() for field in self.options.model_fields.values()):
            raise TypeError("each of the `options` needs a default")
        if not (isinstance(self.claims, Sequence) and all(isinstance(claim, Claim) for claim in self.claims)):
            raise TypeError("`claims` must be a list of Claim")
