"""The section `figures` of a study file."""

from collections.abc import Iterable, Sequence
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, FiniteFloat, model_validator

from anchorprobe.config.options import Condition, Site, Token
from anchorprobe.config.validation import (
    Count,
    Distinct,
    Options,
    Positive,
    Text,
    added_later,
    as_switch,
    suggest,
)
from anchorprobe.config.venues import venue_size

Place = Literal["below", "above", "right", "best", "upper left", "upper right", "lower left", "lower right", "none"]


def groups_of(condition: str) -> dict[str, str]:
    """The names of a figure's two series, by their `anchor`. The cut of the passage makes groups of its own."""
    names = ("Verdict flips", "Verdict holds") if condition == "context" else ("Q-Anchored", "A-Anchored")
    return dict(zip("QA", names, strict=True))


def _colour(given: object) -> str:
    from matplotlib.colors import to_hex, to_rgba

    try:
        colour = to_rgba(str(given) if isinstance(given, int | float) else given)  # type: ignore[arg-type]
    except (ValueError, TypeError):
        colour = (0, 0, 0, 0)
    if not colour[3]:
        raise ValueError(
            f"{'nothing' if given is None else repr(given)} is no colour. Give one of matplotlib's, such as teal or "
            "'#0072b2'. A colour with # needs quotes"
        )
    return to_hex(colour, keep_alpha=colour[3] < 1)


class LegendOptions(Options):
    labels: dict[str, str] = Field(default={})
    place: Place | None = None
    columns: Count | None = None

    def outside(self, default: bool) -> bool:
        """Whether it stands beside the panels, and not within one."""
        return self.place in ("below", "above", "right") if self.place else default


def _legend_or_place(given: object) -> object:
    if isinstance(given := as_switch(given), bool):
        return {} if given else {"place": "none"}
    return {"place": given} if isinstance(given, str) else given


class Appearance(Options):
    """How a figure is set for a paper. The defaults are the look of the paper that anchorprobe implements.

    A key of `colors` or `legend.labels` names a dataset, a series, or one line as DATASET/SERIES.
    """

    font: Text | None = None
    font_size: Annotated[Positive, Field(ge=4, le=30)] | None = None
    palette: Literal["paper", "colorblind"] = "paper"
    share_y: bool = True
    x: Literal["layer", "depth"] = "layer"
    colors: dict[str, Annotated[str, BeforeValidator(_colour)]] = added_later({})
    title: str | None = added_later()
    panel_titles: bool = added_later(True)
    xlabel: str | None = added_later()
    ylabel: str | None = added_later()
    legend: Annotated[LegendOptions, BeforeValidator(_legend_or_place)] = added_later(LegendOptions())
    note: Literal["picture", "caption"] = added_later("picture")

    def require_lines(self, datasets: Sequence[str], series: Iterable[str]) -> None:
        """Raise unless each key of `colors` and `legend.labels` names something in a figure of these."""
        series = list(filter(None, series))
        known = [*datasets, *series, *(f"{dataset}/{name}" for dataset in datasets for name in series)]
        for where, keys in [("colors", self.colors), ("legend.labels", self.legend.labels)]:
            for key in set(keys) - set(known):
                raise ValueError(f"{where}: the figure has no dataset or series {key!r}. {suggest(key, known)}")

    def colour_of(self, dataset: str, series: str = "") -> str | None:
        """The line's own colour, or else that of its dataset or its series, whichever is given later."""
        shared = [colour for key, colour in self.colors.items() if key in (dataset, series)]
        return self.colors.get(f"{dataset}/{series}", shared[-1] if shared else None)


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

    def settings(
        self,
        models: dict[str, str],
        datasets: dict[str, str],
        site: Site,
        token: Token,
        fewest: int,
        setups: dict[str, tuple[Site, Token]] | None = None,
    ) -> "FigureSettings":
        """These options with all that they leave open. `site` and `token` hold unless they have their own."""
        given = self.model_dump(exclude={"models", "datasets", "setups", "site", "token"})
        if self.venue:
            width, font_size = venue_size(self.venue)
            sized = {"width": width, "font_size": font_size, "panel_height": min(self.panel_height, 0.6 * width)}
            sized |= {"columns": 1} if width < 4 else {}
            given |= {key: value for key, value in sized.items() if key not in self.model_fields_set}
        given |= {"site": self.site or site, "token": self.token or token}
        return FigureSettings(**given, models=models, datasets=datasets, fewest=fewest, setups=setups)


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
    page: list[str] | None = added_later()  # in the report: all of its datasets, which keep their looks throughout

    @property
    def runs(self) -> list[tuple[str, str]]:
        return [(model, dataset) for model in self.models for dataset in self.datasets]

    def having(self, datasets: Iterable[str]) -> Self:
        """These settings with only those of their datasets, unless that leaves none."""
        present = set(datasets)
        kept = {name: title for name, title in self.datasets.items() if name in present}
        return self.model_copy(update={"datasets": kept or self.datasets})

    def label_of(self, dataset: str, series: str = "") -> str:
        """A line's text in the legend, as in Q-Anchored (PopQA). If it is empty, the legend leaves the line out."""
        labels = self.legend.labels
        name, title = labels.get(series, series), labels.get(dataset, self.datasets[dataset])
        return labels.get(f"{dataset}/{series}", f"{name} ({title})" if name and title else name or title)
