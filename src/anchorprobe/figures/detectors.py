"""Draws the comparison of the detector methods, their costs, and the matrix of how they transfer between datasets."""

from collections.abc import Mapping
from itertools import product
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import AutoLocator

from anchorprobe.config.figure import FigureSettings
from anchorprobe.config.paths import FigureFiles
from anchorprobe.figures.auroc_grid import draw_auroc_grid
from anchorprobe.figures.sheet import Sheet
from anchorprobe.figures.style import FAINT, STYLE, TOO_FEW, looks, note_gaps, save_figure, set_title

COSTS = {"passes": "Passes of the model per answer", "milliseconds": "Milliseconds per answer, with its generation"}
_SIDES = {"AUROC": (["auroc", "ci_low", "ci_high"], 50), "Gain over the probe": (["gain", "gain_low", "gain_high"], 0)}


@mpl.rc_context(STYLE)
def write_comparison(
    detection: pd.DataFrame, titles: Mapping[str, str], options: FigureSettings, paths: FigureFiles
) -> None:
    save_figure(draw_comparison(detection, titles, options, Sheet()), detection, paths, options.dpi)


def draw_comparison(
    detection: pd.DataFrame, titles: Mapping[str, str], options: FigureSettings, sheet: Sheet
) -> Figure:
    """Draw tables/detection.csv. `titles` names the methods."""
    models, datasets = options.models, options.datasets
    methods = list(detection.method.unique())
    height = 0.7 + len(methods) * (0.1 + 0.04 * len(datasets))
    grid = sheet.panels(2 * len(models), 2, options.width, height, sharey=True, sharex="col")
    entries: dict[str, tuple[Artist, str]] = {}
    for *pair, (model, title) in zip(grid[::2], grid[1::2], models.items(), strict=True):
        for axes, (label, (columns, reference)) in zip(pair, _SIDES.items(), strict=True):
            for slot, (dataset, look) in enumerate(looks(options).items()):
                rows = detection[(detection.model == model) & (detection.dataset == dataset)]
                y = np.array([methods.index(method) for method in rows.method]) + 0.75 * (
                    (slot + 0.5) / len(datasets) - 0.5
                )
                value, low, high = rows[columns].to_numpy(dtype=float).T
                colour, name = options.colour_of(dataset) or look.solid, options.label_of(dataset)
                style: dict[str, Any] = {"color": colour, "alpha": FAINT if rows.too_few.any() else 1}
                axes.hlines(y, low, high, linewidth=0.8, **style)
                axes.plot(value, y, linestyle="", marker=look.marker, markersize=2.8, label=name, **style)
                entries[dataset] = Line2D([], [], color=colour, marker=look.marker), name
            note_gaps(axes, detection[detection.model == model], datasets)
            axes.axvline(reference, color="0.4", linewidth=0.7)
            axes.xaxis.set_major_locator(AutoLocator())
            axes.set(xlabel=label, yticks=range(len(methods)), ylim=(len(methods) - 0.5, -0.5))
            axes.set_yticklabels([titles[method] for method in methods], parse_math=False)
            set_title(axes, title)
    return sheet.finish(options, entries, TOO_FEW * bool(detection.too_few.any()))


@mpl.rc_context(STYLE)
def write_cost(
    means: pd.DataFrame, cost: str, titles: Mapping[str, str], options: FigureSettings, paths: FigureFiles
) -> None:
    figure = draw_cost(means, cost, titles, options, Sheet())
    save_figure(figure, means[["method", cost, "auroc", "ci_low", "ci_high"]], paths, options.dpi)


def draw_cost(
    means: pd.DataFrame, cost: str, titles: Mapping[str, str], options: FigureSettings, sheet: Sheet
) -> Figure:
    """Draw each method's mean AUROC against its column `cost`. The names stand in a column beside, by their rank."""
    (axes,) = sheet.panels(1, 1, options.width, 1.2 + 0.14 * len(means))
    rows = means.dropna(subset=["auroc", cost]).sort_values("auroc")
    for height, row in zip(np.linspace(0.02, 0.98, len(rows)), rows.itertuples(), strict=True):
        point, colour = (getattr(row, cost), row.auroc), "black" if row.method.startswith("combined") else "0.45"
        axes.plot(*point, "o", color=colour, zorder=3)
        leader = {"arrowstyle": "-", "color": "0.8", "linewidth": 0.5, "relpos": (0, 0.5)}
        label = f"{titles[row.method]}, {row.auroc:.1f}"
        axes.annotate(
            label,
            point,
            (1.03, height),
            textcoords="axes fraction",
            va="center",
            size=7.5,
            color=colour,
            weight="bold" if colour == "black" else None,
            arrowprops=leader,
        )
    axes.set(xlabel=COSTS[cost], ylabel="Mean AUROC")
    axes.xaxis.set_major_locator(AutoLocator())
    axes.set_xlim(left=0)
    return sheet.finish(options)


@mpl.rc_context(STYLE)
def write_transfer(
    transfer: pd.DataFrame, titles: Mapping[str, str], options: FigureSettings, paths: FigureFiles
) -> None:
    save_figure(draw_transfer(transfer, titles, options, Sheet()), transfer, paths, options.dpi)


def draw_transfer(transfer: pd.DataFrame, titles: Mapping[str, str], options: FigureSettings, sheet: Sheet) -> Figure:
    """Draw tables/transfer.csv. A figure in brackets rests on too few samples, and a dash is a gap."""
    models, datasets = options.models, options.datasets
    methods, sources = list(transfer.method.unique()), list(transfer.trained_on.unique())
    width = max(options.width, len(methods) * (0.8 + 0.5 * len(datasets)))
    grid = sheet.panels(len(models) * len(methods), len(methods), width, 1.1 + 0.28 * len(sources))
    for axes, ((model, title), method) in zip(grid, product(models.items(), methods), strict=True):
        cells = transfer[(transfer.model == model) & (transfer.method == method)]
        trained = {name: datasets.get(name, name) for name in sources}
        draw_auroc_grid(axes, cells, trained, datasets, ("dataset", "auroc"))
        axes.set(xlabel="Tested on", ylabel="Trained on")
        set_title(axes, title, titles[method])
    return sheet.finish(options)
