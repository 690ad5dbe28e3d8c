"""The section `figures` of a study file."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, FiniteFloat, model_validator

from anchorprobe.config.options import Condition, Site, Token
from anchorprobe.config.validation import (
    Count,
    Distinct,
    Options,
    Positive,
    Text,
    added_later,
)
from anchorprobe.config.venues import venue_size


class Appearance(Options):
    """How a figure is set for a paper. The defaults are the look of the paper that anchorprobe implements."""

    font: Text | None = None
    font_size: Annotated[Positive, Field(ge=4, le=30)] | None = None
    palette: Literal["paper", "colorblind"] = "paper"
    share_y: bool = True
    x: Literal["layer", "depth"] = "layer"


def _known_venue(name: str) -> str:
    venue_size(name)
    return name


class FigureOptions(Appearance):
    venue: Annotated[str, AfterValidator(_known_venue)] | None = None
    models: Annotated[list[str], Field(min_length=1), Distinct] | None = None
    datasets: Annotated[list[str], Field(min_length=1), Distinct] | None = None
    setups: Annotated[list[str], Field(min_length=1), Distinct] | None = None
    site: Site | None = None
    token: Token | None = None
    condition: Condition = "question"
    columns: Count | None = None
    width: Annotated[Positive, Field(ge=3, le=30)] = 7.0
    panel_height: Annotated[Positive, Field(ge=1.5, le=15)] = 2.6
    dpi: Annotated[Count, Field(ge=50, le=1200)] = 200
    ylim: tuple[FiniteFloat, FiniteFloat] | None = None

    @model_validator(mode="after")
    def _rising(self) -> Self:
        if self.ylim and self.ylim[0] >= self.ylim[1]:
            raise ValueError("ylim is [bottom, top], with the lower number first")
        return self


class FigureSettings(Appearance):
    """A figure's options with nothing left open. `models` and `datasets` map each name to its title."""

    models: dict[str, str]
    datasets: dict[str, str]
    site: Site
    token: Token
    condition: Condition
    width: float
    panel_height: float
    dpi: int
    ylim: tuple[float, float] | None
    columns: int | None = None
    venue: str | None = None
    fewest: int = 0  # a mean of fewer samples is drawn faint
    setups: dict[str, tuple[Site, Token]] | None = added_later()  # those with panels, and what each panel shows

    @property
    def runs(self) -> list[tuple[str, str]]:
        return [(model, dataset) for model in self.models for dataset in self.datasets]
