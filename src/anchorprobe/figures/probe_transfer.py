"""Draws how the probes transfer between models: a matrix for each dataset."""

import matplotlib as mpl
import pandas as pd
from matplotlib.artist import setp

from anchorprobe.config.figure import FigureSettings
from anchorprobe.config.paths import FigureFiles
from anchorprobe.figures.auroc_grid import draw_auroc_grid
from anchorprobe.figures.style import STYLE, note_faint, panels, save_figure, set_title


@mpl.rc_context(STYLE)
def write_probe_transfer(transfer: pd.DataFrame, options: FigureSettings, paths: FigureFiles) -> None:
    """Draw the AUROCs of tables/probe_transfer.csv."""
    models, datasets, shown = options.models, options.datasets, transfer[transfer.measure == "auroc"]
    columns = min(2, len(datasets))
    width, height = columns * (2.4 + 0.55 * len(models)), 1.3 + 0.3 * len(models)
    figure, grid = panels(-(-len(datasets) // columns), columns, width, height)
    for axes, (dataset, title) in zip(grid.flat, datasets.items(), strict=False):
        draw_auroc_grid(axes, shown[shown.dataset == dataset], models, models, ("model", "value"))
        setp(axes.get_xticklabels(), ha="right", rotation_mode="anchor")
        set_title(axes, f"AUROC on {title}")
    for axes in grid.flat[len(datasets) :]:
        axes.remove()
    if shown.too_few.any():
        note_faint(figure, "In brackets: too few samples to read")
    save_figure(figure, shown, paths, options.dpi)
