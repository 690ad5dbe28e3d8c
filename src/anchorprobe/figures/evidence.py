"""Draws a table of estimates by its layout, in the style of the main figure."""

import textwrap
from collections.abc import Mapping
from itertools import product
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from matplotlib.typing import ColorType

from anchorprobe.config.figure import FigureSettings
from anchorprobe.config.paths import FigureFiles
from anchorprobe.errors import AnchorprobeError
from anchorprobe.figures.heat import draw_heat_maps, label
from anchorprobe.figures.layout import Layout, Panel, Select
from anchorprobe.figures.sheet import Entries, Sheet, legend_within
from anchorprobe.figures.style import (
    STYLE,
    TOO_FEW,
    Look,
    distinct_colours,
    draw_curve,
    draw_points,
    looks,
    note_gaps,
    one_scale,
    save_figure,
    set_title,
    unsure,
)

_CURVES = ("layer", "bins", "coverage")
_BAND = ["value", "ci_low", "ci_high"]
_HALF: dict[str, Any] = {"fillstyle": "left", "markerfacecoloralt": "white"}
_DASHES = ("-", "--", "-.", ":")
_ALL = "All samples"


class _Line(NamedTuple):
    """One series of one dataset."""

    dataset: str
    series: str
    rows: Select
    look: Look
    hollow: bool
    colour: ColorType
    style: dict[str, Any]  # its further properties in matplotlib

    def handle(self) -> Line2D:
        face = "white" if self.hollow else self.colour
        return Line2D([], [], color=self.colour, marker=self.look.marker, markerfacecolor=face, **self.style)


def write_evidence(table: pd.DataFrame, layout: Layout, options: FigureSettings, paths: FigureFiles) -> None:
    """Draw a table of estimates as `layout` says, and save the figure with the numbers that it shows."""
    with mpl.rc_context(STYLE):
        save_figure(*draw_evidence(table, layout, options), paths, options.dpi)


def draw_evidence(
    table: pd.DataFrame, layout: Layout, options: FigureSettings, sheet: Sheet | None = None
) -> tuple[Figure, pd.DataFrame]:
    """Return the figure, with a row of panels per model, and the rows of the table that it shows.

    A panel for which the table has no rows is left out.
    """
    sheet, models = sheet or Sheet(), options.models
    selections = [*layout.series.values(), *(panel.rows for panel in layout.panels)]
    named = {column for wanted in selections for column in wanted} | {panel.x for panel in layout.panels}
    named |= {panel.heat for panel in layout.panels if panel.heat}
    if len(table) and (unknown := named - {"bins", *table}):
        raise AnchorprobeError(
            f"The figure {layout.heading!r} uses {min(unknown)!r}, which its table lacks. Correct it."
        )
    table = table.reset_index(drop=True) if len(table) else table.reindex(columns=[*table, *(named - {*table})])
    if layout.by_run:
        return _draw_by_run(table, layout, options, sheet)
    chosen = [(panel, _shown(table, panel, layout.series)) for panel in layout.panels]
    chosen = [(panel, rows) for panel, rows in chosen if len(rows)] or chosen[:1]
    columns = len(chosen) if len(chosen) > 1 else min(2, len(models))
    width = options.width * max(1, columns / 2.4)
    grid = sheet.panels(len(models) * len(chosen), columns, width, 0.9 * options.panel_height)
    for axes, ((model, title), (panel, rows)) in zip(grid, product(models.items(), chosen), strict=True):
        _draw_panel(axes, rows[rows.model == model], panel, _lines(panel, layout.series, options))
        set_title(axes, title, panel.title)
        note_gaps(axes, table[table.model == model], options.datasets, "No results")
    for label_of_y in {panel.y for panel, _ in chosen}:
        one_scale(axes for axes in grid if axes.get_ylabel() == label_of_y)

    lines = [line for panel, _ in chosen for line in _lines(panel, layout.series, options)]
    lines.sort(key=lambda line: list(options.datasets).index(line.dataset))
    entries: Entries = {(line.dataset, line.series): (line.handle(), line.style["label"]) for line in lines}
    shown = _among(table, [rows for _, rows in chosen])
    return sheet.finish(options, entries, TOO_FEW * bool((unsure(shown) & shown.value.notna()).any())), shown


def series_names(layout: Layout) -> list[str]:
    """What the legend calls the figure's series."""
    drawn = [_series(panel, panel.series or layout.series) for panel in layout.panels if not panel.heat]
    return list(dict.fromkeys(name for series in drawn for name in series))


def _draw_by_run(
    table: pd.DataFrame, layout: Layout, options: FigureSettings, sheet: Sheet
) -> tuple[Figure, pd.DataFrame]:
    """A figure with a row of panels for each run."""
    columns, shown = len(layout.panels), []
    width = options.width * max(1, columns / 2.2)
    grid = iter(sheet.panels(len(options.runs) * columns, columns, width, 0.9 * options.panel_height))
    for model, dataset in options.runs:
        run, maps = table[(table.model == model) & (table.dataset == dataset)], []
        for panel, axes in zip(layout.panels, grid, strict=False):
            series = panel.series or layout.series
            shown.append(rows := _shown(run, panel, series))
            set_title(axes, f"{options.models[model]}, {options.datasets[dataset]}", panel.title)
            if panel.heat:
                maps.append((axes, panel, rows))
                continue
            lines = [line for line in _lines(panel, series, options, titled=False) if line.dataset == dataset]
            _draw_panel(axes, rows, panel, lines)
            axes.tick_params("x", labelrotation=90)
            legend_within(axes, {line.series: (line.handle(), line.style["label"]) for line in lines}, options)
        if maps:
            draw_heat_maps(maps)
    numbers = _among(table, shown)
    faint = bool((numbers.too_few & numbers.value.notna()).any())
    return sheet.finish(options, note="Faint or crossed: too few samples to read" * faint), numbers


def _among(table: pd.DataFrame, parts: list[pd.DataFrame]) -> pd.DataFrame:
    """The parts' rows in the table's order, which is that of the categories if they are drawn again."""
    return table[table.index.isin(pd.concat(parts).index)]


def _series(panel: Panel, series: Mapping[str, Select]) -> Mapping[str, Select]:
    return series if panel.paired else {_ALL if any(series) else "": {}}


def _lines(panel: Panel, series: Mapping[str, Select], options: FigureSettings, titled: bool = True) -> list[_Line]:
    """The lines of a panel. With `titled`, their labels name their datasets."""
    own, lines = _series(panel, series), []
    named = options if titled else options.model_copy(update={"datasets": dict.fromkeys(options.datasets, "")})
    for dataset, look in looks(options).items():
        colours = distinct_colours(len(own), options) if len(own) > 2 else [look.solid, look.dashed]
        for number, (name, rows) in enumerate(own.items()):
            style = {"linestyle": _DASHES[number % len(_DASHES)], "label": named.label_of(dataset, name)}
            if name and not panel.paired:  # it must not look like the first of the other panels' series
                style |= _HALF | {"linestyle": ":"}
            colour = options.colour_of(dataset, name) or colours[number]
            lines.append(_Line(dataset, name, rows | {"dataset": dataset}, look, bool(number % 2), colour, style))
    return lines


def _select(table: pd.DataFrame, wanted: Select) -> pd.DataFrame:
    for column, value in wanted.items():
        table = table[table[column].isin(value if isinstance(value, list) else [value])]
    return table


def _shown(table: pd.DataFrame, panel: Panel, series: Mapping[str, Select]) -> pd.DataFrame:
    rows = _select(table, panel.rows)
    if panel.x not in _CURVES:
        rows = rows[rows.best & (rows.condition != "layer")]
    return pd.concat(_select(rows, wanted) for wanted in series.values()) if panel.paired else rows


def _draw_panel(axes: Axes, rows: pd.DataFrame, panel: Panel, lines: list[_Line]) -> None:
    categories = [] if panel.x in _CURVES else list(rows[panel.x].unique())
    for slot, line in enumerate(lines):
        these, drawn = _select(rows, line.rows), (line.look, line.hollow, line.colour)
        if categories:
            x = np.array([categories.index(name) for name in these[panel.x]]) + 0.7 * ((slot + 0.5) / len(lines) - 0.5)
            draw_points(axes, x, these, *drawn, **line.style)
        elif len(these):
            along = (these.bin_low + these.bin_high) / 2 if panel.x == "bins" else these[panel.x]
            draw_curve(axes, these, _BAND, unsure(these), *drawn, along.to_numpy(), **line.style)
    if categories:
        names = [
            textwrap.fill(label(name).replace("_", " ").replace(".", " "), 10, break_long_words=False)
            for name in categories
        ]
        axes.set_xticks(range(len(names)), names, size=7 if len(names) < 7 else 5.5, parse_math=False)
        axes.set_xlim(-0.5, len(names) - 0.5)
        axes.grid(False, axis="x")
    elif panel.x == "bins" and len(rows):
        axes.xaxis.set_major_locator(MaxNLocator(nbins=6))
        axes.set(xlim=(rows.bin_low.min(), rows.bin_high.max()), ylim=(0, None))
    if panel.limits:
        axes.set_ylim(panel.limits)
    if panel.reference is not None:
        axes.axhline(panel.reference, color="0.6", linewidth=0.6)
    if rows.value.isna().all():
        axes.text(0.5, 0.5, "No samples", transform=axes.transAxes, ha="center", color="0.4")
    axes.set(xlabel="Layer" if panel.x == "layer" else panel.x_label, ylabel=panel.y)
