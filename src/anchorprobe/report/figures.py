"""The study's figures, each with its heading, caption and numbers.

The page draws them again from their CSVs, a panel at a time and in one set of colours. So what it offers for download
is what it shows.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import pandas as pd

from anchorprobe.config.figure import FigureSettings
from anchorprobe.config.paths import StudyPaths
from anchorprobe.experiments.base import Experiment
from anchorprobe.figures.companion import draw_companion
from anchorprobe.figures.delta_p import compared_with, draw_delta_p
from anchorprobe.figures.detectors import draw_comparison, draw_cost, draw_transfer
from anchorprobe.figures.evidence import draw_evidence
from anchorprobe.figures.layout import DETECTOR_LAYOUTS, Layout
from anchorprobe.figures.probe_transfer import draw_probe_transfer
from anchorprobe.figures.robustness import draw_robustness
from anchorprobe.figures.sheet import Sheet
from anchorprobe.figures.trend import draw_trend
from anchorprobe.report.contents import Contents
from anchorprobe.report.embedded import Embedded, Picture
from anchorprobe.runtime.storage import read_csv
from anchorprobe.tables.curves import labelled
from anchorprobe.tables.listing import Finding, Listing
from anchorprobe.tables.probe_transfer import probe_transfer_listing
from anchorprobe.tables.results import Results

_ROBUSTNESS = (
    "Each claim's verdict when one choice is changed: the probe's recipe, site or token, the cut or the labels."
)
_TRANSFER = (
    "The AUROC of each model's probe, at the layer that its own validation rows chose, on the answers of every model "
    "of its shape. No probe was trained on these questions. A dash stands for another shape, or a run without a probe."
)
_TREND = "The main measures with their 95% intervals, each model at its own best layer."
# The options of a figure that say what it shows. The others say how its files look.
_CONTENT = ["models", "datasets", "setups", "site", "token", "condition", "x", "share_y", "ylim"]

Draw = Callable[..., object]  # takes the figure's numbers, and a `sheet`


@dataclass(frozen=True)
class Figure:
    id: str
    layout: Layout
    picture: Picture | None
    file: str
    numbers: list[str]  # the names of its tables
    summary: tuple[Listing, str] | None = None  # with the name of the table that it is taken from
    finding: Finding | None = None  # with which it has a section of its own


@dataclass(frozen=True)
class Figures:
    experiments: dict[str, Figure]
    detectors: list[Figure]
    named: list[Figure]  # those under `figures`, each with its companion


@dataclass(frozen=True)
class _Gallery:
    paths: StudyPaths
    contents: Contents
    embedded: Embedded

    def figure(self, name: str, layout: Layout, draw: Draw) -> Figure:
        files = self.paths.figure(name)
        picture = self.embedded.picture(files.pdf, lambda sheet: draw(read_csv(files.csv), sheet=sheet))
        numbers = [self.embedded.table(files.csv)]
        return Figure(f"figure-{name.replace('/', '-')}", layout, picture, self.embedded.name(files.pdf), numbers)

    def summary(self, name: str, listing: Callable[[pd.DataFrame, FigureSettings], Listing]) -> tuple[Listing, str]:
        return listing(read_csv(path := self.paths.table(name)), self.contents.shown), self.embedded.table(path)

    def experiments(self, chosen: Sequence[Experiment]) -> Iterator[tuple[str, Figure]]:
        contents, shown = self.contents, self.contents.on_page
        for one in chosen:
            table = read_csv(self.paths.table(one.name))
            if len(table) or "passages" not in one.needs:
                draw: Draw = partial(draw_evidence, layout=one.figure, options=shown)
                drawn = self.figure(f"experiments/{one.name}", one.figure, draw)
                summary = self.summary(one.name, one.listing) if one.listing else None
                finding = one.finding(table)._replace(link=drawn.id) if one.finding else None
                yield one.name, replace(drawn, summary=summary, finding=finding)
        if contents.robustness:
            layout, draw = Layout("Robustness", _ROBUSTNESS, []), partial(draw_robustness, options=shown)
            yield "robustness", self.figure("experiments/robustness", layout, draw)
        if contents.probe_transfer:
            layout, draw = Layout("Probes on other models", _TRANSFER, []), partial(draw_probe_transfer, options=shown)
            drawn = self.figure("experiments/probe_transfer", layout, draw)
            yield "probe_transfer", replace(drawn, summary=self.summary("probe_transfer", probe_transfer_listing))
        for name, trend in contents.trends.items():
            layout = Layout(f"The models by {trend.label or name}", _TREND, [])
            yield (
                f"trends/{name}",
                self.figure(f"trends/{name}", layout, partial(draw_trend, trend=trend, options=shown)),
            )

    def detectors(self) -> Iterator[Figure]:
        titles = {name: title for name, (title, _) in self.contents.methods.items()}
        own: dict[str, Draw] = {
            "comparison": partial(draw_comparison, titles=titles),
            "cost": partial(draw_cost, cost="passes", titles=titles),
            "transfer": partial(draw_transfer, titles=titles),
        }
        for name, layout in DETECTOR_LAYOUTS.items() if titles else ():
            draw = own.get(name, partial(draw_evidence, layout=layout))
            yield self.figure(f"detectors/{name}", layout, partial(draw, options=self.contents.on_page))

    def named(self, results: Sequence[Results], curves: pd.DataFrame) -> Iterator[Figure]:
        def figure(name: str, heading: str, draw: Draw) -> Figure:
            drawn = self.figure(name, Layout(heading, self.paths.caption(name).read_text("utf-8").strip(), []), draw)
            return replace(drawn, picture=drawn.picture and drawn.picture._replace(note=""))  # its caption has that

        for name, own in self.contents.figures.items():
            shown = self.contents.on_page.model_copy(update={key: getattr(own, key) for key in _CONTENT})
            covered = compared_with(curves[(curves.site == own.site) & (curves.token == own.token)], shown)
            values = list(own.setups or ())
            draw: Draw = partial(draw_delta_p, options=shown, values=values, column="setup", covered=covered)
            yield figure(name, f"{own.title or 'ΔP by layer'}: {name}", draw)
            if by := self.contents.by:
                yield figure(f"by/{name}", f"ΔP by layer and by {by}: {name}", partial(_draw_by_value, options=shown))
            best = {
                key: Results(run.paths, own.site, own.token).best
                for run in results
                if (key := (run.paths.model, run.paths.dataset)) in own.runs
            }
            draw = partial(draw_companion, best=best, options=shown)
            drawn = figure(f"{name}.companion", f"What one mechanism predicts: {name}", draw)
            if best and drawn.picture:
                drawn.numbers.append(self.embedded.numbers(f"{name}.companion.samples.csv", _dots(best)))
            yield drawn


def embed_figures(
    paths: StudyPaths,
    contents: Contents,
    chosen: Sequence[Experiment],
    results: Sequence[Results],
    curves: pd.DataFrame,
    embedded: Embedded,
) -> Figures:
    """`curves` is delta_p.csv. The named figures come last, since the page has a chart of it if they find no room."""
    gallery = _Gallery(paths, contents, embedded)
    return Figures(dict(gallery.experiments(chosen)), [*gallery.detectors()], [*gallery.named(results, curves)])


def _draw_by_value(curves: pd.DataFrame, options: FigureSettings, sheet: Sheet) -> None:
    draw_delta_p(curves, options.having(curves.dataset), list(curves.by_value.unique()), sheet=sheet)


def _dots(best: dict[tuple[str, str], pd.DataFrame]) -> pd.DataFrame:
    """The samples in a companion, which its own CSV lacks."""
    columns = ["layer", "logit_before", "logit_after", "anchor"]
    return pd.concat(
        labelled(rows[columns].reset_index(), model=model, dataset=dataset, split="test")
        for (model, dataset), rows in best.items()
    )
