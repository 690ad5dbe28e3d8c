"""What is not true by construction: the Q-Anchored share beside its control, and how good the probes are."""

from collections.abc import Mapping
from typing import Any

import matplotlib as mpl
import pandas as pd
from matplotlib.figure import Figure

from anchorprobe.s8_figures.style import STYLE, draw_line, legend_below, looks, panels, save_figure, set_title

_KEYS = ["model", "dataset", "site", "token", "layer"]


def write_companion(
    curves: pd.DataFrame, probes: pd.DataFrame, options: Mapping[str, Any], paths: Mapping[str, str]
) -> None:
    shares = curves[curves.anchor == "Q"][[*_KEYS, "condition", "n", "total", "share", "share_low", "share_high"]]
    shown = shares.merge(probes[[*_KEYS, "test_auroc"]], on=_KEYS, validate="many_to_one")
    with mpl.rc_context(STYLE):
        save_figure(draw_companion(shown, options), shown, paths, options["dpi"])


def draw_companion(numbers: pd.DataFrame, options: Mapping[str, Any]) -> Figure:
    """A row of two panels per model."""
    models, datasets = dict(options["models"]), dict(options["datasets"])
    figure, grid = panels(len(models), 2, options["width"], options["panel_height"], sharey="col")
    entries = {}
    for (share_axes, auroc_axes), (model, title) in zip(grid, models.items(), strict=True):
        for dataset, look in looks(list(datasets)).items():
            run = numbers[(numbers.model == model) & (numbers.dataset == dataset)]
            for condition, label in [("question", "Exact tokens"), ("random", "Random control")]:
                rows, dashed = run[run.condition == condition], condition == "random"
                line = draw_line(share_axes, rows, ["share", "share_low", "share_high"], look, dashed, look.solid)
                entries[dataset, condition] = line, f"{label} ({datasets[dataset]})"
            draw_line(auroc_axes, run[run.condition == "question"], ["test_auroc"], look, False, look.solid)
        auroc_axes.axhline(50, color="0.5", linewidth=0.8, linestyle=":")
        for axes, label in [(share_axes, "Q-Anchored share (%)"), (auroc_axes, "Probe AUROC")]:
            set_title(axes, title)
            axes.set_ylabel(label)
    grid[0, 0].set_ylim(bottom=0)
    grid[0, 1].set_ylim(top=100)
    legend_below(figure, entries)
    return figure
