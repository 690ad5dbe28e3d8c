"""The main figure: ΔP by layer, a panel per model, a pair of lines per dataset."""

import matplotlib as mpl
import pandas as pd
from matplotlib.figure import Figure

from anchorprobe.config.options import Shown
from anchorprobe.config.paths import FigureFiles
from anchorprobe.figures.style import STYLE, draw_line, legend_below, looks, note_gaps, panels, save_figure, set_title


def write_delta_p(curves: pd.DataFrame, options: Shown, paths: FigureFiles) -> None:
    """Draw rows of tables/delta_p.csv, and save the figure with the numbers that it shows."""
    shown = curves[curves.condition == options.condition].loc[:, :"ci_high"]
    with mpl.rc_context(STYLE):
        save_figure(draw_delta_p(shown, options), shown, paths, options.dpi)


def draw_delta_p(curves: pd.DataFrame, options: Shown) -> Figure:
    """The figure of one condition's curves: a panel per model, and a Q and an A line per dataset."""
    models, datasets = options.models, options.datasets
    columns = min(len(models), options.columns or (3 if len(models) == 3 else 2))
    figure, grid = panels(-(-len(models) // columns), columns, options.width, options.panel_height, sharey=True)
    entries = {}
    for axes, (model, title) in zip(grid.flat, models.items(), strict=False):
        axes.axhline(0, color="0.6", linewidth=0.6)
        for dataset, look in looks(list(datasets)).items():
            for anchor, colour in [("Q", look.solid), ("A", look.dashed)]:
                rows = curves[(curves.model == model) & (curves.dataset == dataset) & (curves.anchor == anchor)]
                line = draw_line(axes, rows, ["delta_p", "ci_low", "ci_high"], look, anchor == "A", colour)
                entries[dataset, anchor] = line, f"{anchor}-Anchored ({datasets[dataset]})"
        set_title(axes, title + (", random control" if options.condition == "random" else ""))
        note_gaps(axes, curves[curves.model == model], datasets)
        axes.set_ylabel("ΔP")
    for axes in grid.flat[len(models) :]:
        axes.remove()
    if options.ylim:
        grid[0, 0].set_ylim(options.ylim)
    legend_below(figure, entries)
    return figure
