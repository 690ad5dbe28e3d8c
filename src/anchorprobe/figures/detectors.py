"""Draws the comparison of the detector methods, their costs, and the matrix of how they transfer between datasets."""

from collections.abc import Mapping

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.lines import Line2D
from matplotlib.ticker import AutoLocator

from anchorprobe.config.figure import FigureSettings
from anchorprobe.config.paths import FigureFiles
from anchorprobe.figures.auroc_grid import draw_auroc_grid
from anchorprobe.figures.style import FAINT, STYLE, legend_below, looks, note_gaps, panels, save_figure, set_title

_COSTS = {"passes": "Passes of the model per answer", "milliseconds": "Milliseconds per answer, with its generation"}
_SIDES = {"AUROC": (["auroc", "ci_low", "ci_high"], 50), "Gain over the probe": (["gain", "gain_low", "gain_high"], 0)}


@mpl.rc_context(STYLE)
def write_comparison(
    detection: pd.DataFrame, titles: Mapping[str, str], options: FigureSettings, paths: FigureFiles
) -> None:
    """Draw tables/detection.csv. `titles` names the methods."""
    models, datasets = options.models, options.datasets
    methods = list(detection.method.unique())
    height = 0.7 + len(methods) * (0.1 + 0.04 * len(datasets))
    figure, grid = panels(len(models), 2, options.width, height, sharey=True, sharex="col")
    entries: dict[str, tuple[Artist, str]] = {}
    for pair, (model, title) in zip(grid, models.items(), strict=True):
        for axes, (label, (columns, reference)) in zip(pair, _SIDES.items(), strict=True):
            for slot, (dataset, look) in enumerate(looks(list(datasets)).items()):
                rows = detection[(detection.model == model) & (detection.dataset == dataset)]
                y = np.array([methods.index(method) for method in rows.method]) + 0.75 * (
                    (slot + 0.5) / len(datasets) - 0.5
                )
                value, low, high = rows[columns].to_numpy(dtype=float).T
                style = {"color": look.solid, "alpha": FAINT if rows.too_few.any() else 1}
                axes.hlines(y, low, high, linewidth=0.8, **style)
                axes.plot(value, y, linestyle="", marker=look.marker, markersize=2.8, **style)
                entries[dataset] = Line2D([], [], color=look.solid, marker=look.marker), datasets[dataset]
            note_gaps(axes, detection[detection.model == model], datasets)
            axes.axvline(reference, color="0.4", linewidth=0.7)
            axes.xaxis.set_major_locator(AutoLocator())
            axes.set(xlabel=label, yticks=range(len(methods)), ylim=(len(methods) - 0.5, -0.5))
            axes.set_yticklabels([titles[method] for method in methods])
            axes.tick_params(labelleft=axes is pair[0])
            set_title(
                axes, title + (" (faint: too few samples)" * bool(detection.too_few[detection.model == model].any()))
            )
    legend_below(figure, entries)
    save_figure(figure, detection, paths, options.dpi)


@mpl.rc_context(STYLE)
def write_cost(
    means: pd.DataFrame, cost: str, titles: Mapping[str, str], options: FigureSettings, paths: FigureFiles
) -> None:
    """Draw each method's mean AUROC against its column `cost`. The names stand in a column beside, by their rank."""
    figure, ((axes,),) = panels(1, 1, options.width, 1.2 + 0.14 * len(means))
    rows = means.dropna(subset=["auroc", cost]).sort_values("auroc")
    for height, row in zip(np.linspace(0.02, 0.98, len(rows)), rows.itertuples(), strict=True):
        point, colour = (getattr(row, cost), row.auroc), "C3" if row.method.startswith("combined") else "C0"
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
            arrowprops=leader,
        )
    axes.set(xlabel=_COSTS[cost], ylabel="Mean AUROC")
    axes.xaxis.set_major_locator(AutoLocator())
    axes.set_xlim(left=0)
    save_figure(figure, means[["method", cost, "auroc", "ci_low", "ci_high"]], paths, options.dpi)


@mpl.rc_context(STYLE)
def write_transfer(
    transfer: pd.DataFrame, titles: Mapping[str, str], options: FigureSettings, paths: FigureFiles
) -> None:
    """Draw tables/transfer.csv. A figure in brackets rests on too few samples, and a dash is a gap."""
    models, datasets = options.models, options.datasets
    methods, sources = list(transfer.method.unique()), list(transfer.trained_on.unique())
    width = max(options.width, len(methods) * (0.8 + 0.5 * len(datasets)))
    figure, grid = panels(len(models), len(methods), width, 1.1 + 0.28 * len(sources))
    for row, (model, title) in zip(grid, models.items(), strict=True):
        for axes, method in zip(row, methods, strict=True):
            cells = transfer[(transfer.model == model) & (transfer.method == method)]
            draw_auroc_grid(
                axes, cells, {name: datasets.get(name, name) for name in sources}, datasets, ("dataset", "auroc")
            )
            axes.set_ylabel("Trained on" if axes is row[0] else "")
            set_title(axes, title, titles[method])
    save_figure(figure, transfer, paths, options.dpi)
