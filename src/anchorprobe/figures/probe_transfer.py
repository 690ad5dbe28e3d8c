"""Draws how the probes transfer between models: a matrix for each dataset."""

import matplotlib as mpl
import pandas as pd
from matplotlib.figure import Figure

from anchorprobe.config.figure import FigureSettings
from anchorprobe.config.paths import FigureFiles
from anchorprobe.figures.auroc_grid import draw_auroc_grid
from anchorprobe.figures.sheet import Sheet
from anchorprobe.figures.style import STYLE, save_figure, set_title


@mpl.rc_context(STYLE)
def write_probe_transfer(transfer: pd.DataFrame, options: FigureSettings, paths: FigureFiles) -> None:
    """Draw the AUROCs of tables/probe_transfer.csv."""
    shown = transfer[transfer.measure == "auroc"]
    save_figure(draw_probe_transfer(shown, options, Sheet()), shown, paths, options.dpi)


def draw_probe_transfer(shown: pd.DataFrame, options: FigureSettings, sheet: Sheet) -> Figure:
    models, datasets = options.models, options.datasets
    columns = min(2, len(datasets))
    width, height = columns * (2.4 + 0.55 * len(models)), 1.3 + 0.3 * len(models)
    grid = sheet.panels(len(datasets), columns, width, height)
    for axes, (dataset, title) in zip(grid, datasets.items(), strict=True):
        draw_auroc_grid(axes, shown[shown.dataset == dataset], models, models, ("model", "value"))
        for label in axes.get_xticklabels():
            label.set(ha="right", rotation_mode="anchor")
        set_title(axes, f"AUROC on {title}")
    return sheet.finish(options, note="In brackets: too few samples to read" * bool(shown.too_few.any()))
