"""Draws a table of estimates by its layout, in the style of the main figure."""

import textwrap
from collections.abc import Mapping
from itertools import product
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from anchorprobe.config.figure import FigureSettings
from anchorprobe.config.paths import FigureFiles
from anchorprobe.errors import AnchorprobeError
from anchorprobe.figures.heat import draw_heat_maps, label
from anchorprobe.figures.layout import Layout, Panel, Select
from anchorprobe.figures.style import (
    STYLE,
    Look,
    draw_curve,
    draw_points,
    legend_below,
    looks,
    note_faint,
    note_gaps,
    one_scale,
    panels,
    save_figure,
    set_title,
    unsure,
)

_CURVES = ("layer", "bins", "coverage")
_BAND = ["value", "ci_low", "ci_high"]
_HALF: dict[str, Any] = {"fillstyle": "left", "markerfacecoloralt": "white"}


def write_evidence(table: pd.DataFrame, layout: Layout, options: FigureSettings, paths: FigureFiles) -> None:
    """Draw a table of estimates as `layout` says, and save the figure with the numbers that it shows."""
    with mpl.rc_context(STYLE):
        save_figure(*draw_evidence(table, layout, options), paths, options.dpi)


def draw_evidence(table: pd.DataFrame, layout: Layout, options: FigureSettings) -> tuple[Figure, pd.DataFrame]:
    """Return the figure, with a row of panels per model, and the rows of the table that it shows.

    A panel for which the table has no rows is left out.
    """
    models, datasets = options.models, options.datasets
    selections = [*layout.series.values(), *(panel.rows for panel in layout.panels)]
    named = {column for wanted in selections for column in wanted} | {panel.x for panel in layout.panels}
    named |= {panel.heat for panel in layout.panels if panel.heat}
    if len(table) and (unknown := named - {"bins", *table}):
        raise AnchorprobeError(
            f"The figure {layout.heading!r} uses {min(unknown)!r}, which its table lacks. Correct it."
        )
    table = table if len(table) else table.reindex(columns=[*table, *(named - {*table})])
    if any(panel.heat for panel in layout.panels):
        return _draw_maps(table, layout, options)
    chosen = [(panel, _shown(table, panel, layout.series)) for panel in layout.panels]
    chosen = [(panel, rows) for panel, rows in chosen if len(rows)] or chosen[:1]
    columns = len(chosen) if len(chosen) > 1 else min(2, len(models))
    width = options.width * max(1, columns / 2.4)
    figure, grid = panels(-(-len(models) * len(chosen) // columns), columns, width, 0.9 * options.panel_height)
    for axes, ((model, title), (panel, rows)) in zip(grid.flat, product(models.items(), chosen), strict=False):
        _draw_panel(axes, rows[rows.model == model], panel, layout.series, looks(list(datasets)))
        set_title(axes, title, panel.title)
        note_gaps(axes, table[table.model == model], datasets, "No results")
    for label_of_y in {panel.y for panel, _ in chosen}:
        one_scale(axes for axes in grid.flat[: len(models) * len(chosen)] if axes.get_ylabel() == label_of_y)
    for axes in grid.flat[len(models) * len(chosen) :]:
        axes.remove()

    entries: dict[tuple[str, str], tuple[Artist, str]] = {}
    for (dataset, look), (panel, _) in product(looks(list(datasets)).items(), chosen):
        for name, handle in _handles(look, panel, layout.series).items():
            entries[dataset, name] = handle, f"{name} ({datasets[dataset]})" if name else datasets[dataset]
    shown = pd.concat(rows for _, rows in chosen).drop_duplicates()
    if (unsure(shown) & shown.value.notna()).any():
        note_faint(figure)
    legend_below(figure, entries)
    return figure, shown


def _draw_maps(table: pd.DataFrame, layout: Layout, options: FigureSettings) -> tuple[Figure, pd.DataFrame]:
    """A heat map shows one run, so such a figure has a row of panels for each."""
    columns = len(layout.panels)
    figure, grid = panels(len(options.runs), columns, options.width * max(1, columns / 2.2), 0.9 * options.panel_height)
    shown = []
    for row, (model, dataset) in zip(grid, options.runs, strict=True):
        run, maps = table[(table.model == model) & (table.dataset == dataset)], []
        look = looks(list(options.datasets))[dataset]
        for axes, panel in zip(row, layout.panels, strict=True):
            series = panel.series or layout.series
            shown.append(rows := _shown(run, panel, series))
            set_title(axes, f"{options.models[model]}, {options.datasets[dataset]}", panel.title)
            if panel.heat:
                maps.append((axes, panel, rows))
                continue
            _draw_panel(axes, rows, panel, series, {dataset: look})
            axes.tick_params("x", labelrotation=90)
            if all(series):
                handles = _handles(look, panel, series)
                axes.legend(handles.values(), handles, frameon=False)
        draw_heat_maps(maps)
    numbers = pd.concat(shown)
    if (numbers.too_few & numbers.value.notna()).any():
        note_faint(figure, "Faint or crossed: too few samples to read")
    return figure, numbers


def _handles(look: Look, panel: Panel, series: Mapping[str, Select]) -> dict[str, Line2D]:
    """The legend's entries for one dataset in one panel."""
    if _undivided(panel, series):
        return {"All samples": Line2D([], [], color=look.solid, linestyle=":", marker=look.marker, **_HALF)}
    return {name: _handle(look, bool(dashed)) for dashed, name in enumerate(series)}


def _undivided(panel: Panel, series: Mapping[str, Select]) -> bool:
    """Whether the panel draws all its rows as one, and so must not look like the first of the legend's series."""
    return not panel.paired and any(series)


def _handle(look: Look, dashed: bool) -> Line2D:
    colour = look.dashed if dashed else look.solid
    face = "white" if dashed else colour
    return Line2D([], [], color=colour, linestyle="--" if dashed else "-", marker=look.marker, mfc=face)


def _select(table: pd.DataFrame, wanted: Select) -> pd.DataFrame:
    for column, value in wanted.items():
        table = table[table[column].isin(value if isinstance(value, list) else [value])]
    return table


def _shown(table: pd.DataFrame, panel: Panel, series: Mapping[str, Select]) -> pd.DataFrame:
    rows = _select(table, panel.rows)
    if panel.x not in _CURVES:
        rows = rows[rows.best & (rows.condition != "layer")]
    return pd.concat(_select(rows, wanted) for wanted in series.values()) if panel.paired else rows


def _draw_panel(
    axes: Axes, rows: pd.DataFrame, panel: Panel, series: Mapping[str, Select], datasets: Mapping[str, Look]
) -> None:
    lines = list(series.values()) if panel.paired else [{}]
    categories = [] if panel.x in _CURVES else list(rows[panel.x].unique())
    slots = [(dataset, dashed) for dataset in datasets for dashed in range(len(lines))]
    for slot, (dataset, dashed) in enumerate(slots):
        look, these = datasets[dataset], _select(rows, lines[dashed] | {"dataset": dataset})
        colour = look.dashed if dashed else look.solid
        if categories:
            x = np.array([categories.index(name) for name in these[panel.x]]) + 0.7 * ((slot + 0.5) / len(slots) - 0.5)
            draw_points(axes, x, these, look, bool(dashed), colour)
        elif len(these):
            along = (these.bin_low + these.bin_high) / 2 if panel.x == "bins" else these[panel.x]
            draw_curve(axes, these, _BAND, unsure(these), look, bool(dashed), colour, along.to_numpy())
    if _undivided(panel, series):
        for line in axes.lines:
            line.set(**_HALF, linestyle="-" if categories else ":")
    if categories:
        names = [
            textwrap.fill(label(name).replace("_", " ").replace(".", " "), 10, break_long_words=False)
            for name in categories
        ]
        axes.set_xticks(range(len(names)), names, size=7 if len(names) < 7 else 5.5)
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
