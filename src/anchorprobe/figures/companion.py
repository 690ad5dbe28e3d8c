"""What is not true by construction: the Q-Anchored share beside its control, and how good the probes are."""

import matplotlib as mpl
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from anchorprobe.config.options import Shown
from anchorprobe.config.paths import FigureFiles
from anchorprobe.figures.style import STYLE, draw_line, legend_below, looks, note_gaps, panels, save_figure, set_title

_KEYS = ["model", "dataset", "site", "token", "layer"]
_SHARE = ["share", "share_low", "share_high"]


def write_companion(curves: pd.DataFrame, probes: pd.DataFrame, options: Shown, paths: FigureFiles) -> None:
    """Draw rows of tables/delta_p.csv and tables/probes.csv, and save the figure with its numbers."""
    shares = curves[curves.anchor == "Q"][[*_KEYS, "condition", "n", "total", *_SHARE]]
    shown = shares.merge(probes[[*_KEYS, "test_auroc"]], on=_KEYS, validate="many_to_one")
    with mpl.rc_context(STYLE):
        save_figure(draw_companion(shown, options), shown, paths, options.dpi)


def draw_companion(numbers: pd.DataFrame, options: Shown) -> Figure:
    """A column per model: a panel of shares for each dataset, then one of AUROC for all."""
    models, datasets = options.models, options.datasets
    width = options.width * max(1, len(models) / 3)
    figure, grid = panels(len(datasets) + 1, len(models), width, 0.6 * options.panel_height, sharey="row")
    entries: dict[str, tuple[Artist, str]] = {
        "question": (Line2D([], [], color="black"), "Exact tokens cut"),
        "random": (Line2D([], [], color="black", linestyle="--"), "Random control"),
    }
    for (*share_panels, auroc_panel), (model, title) in zip(grid.T, models.items(), strict=True):
        for axes, (dataset, look) in zip(share_panels, looks(list(datasets)).items(), strict=True):
            run = numbers[(numbers.model == model) & (numbers.dataset == dataset)]
            exact, control = run[run.condition == "question"], run[run.condition == "random"]
            draw_line(axes, exact, _SHARE, look, False, look.solid)
            draw_line(axes, control, _SHARE, look, True, "0.3")
            line = draw_line(auroc_panel, exact, ["test_auroc"], look, False, look.solid)
            entries[f"dataset {dataset}"] = line, datasets[dataset]
            set_title(axes, f"{title}, {datasets[dataset]}")
            note_gaps(axes, run, {dataset: datasets[dataset]})
            axes.set(xlabel="", ylabel="Q-Anchored (%)")
        auroc_panel.axhline(50, color="0.5", linewidth=0.8, linestyle=":")
        auroc_panel.set_ylabel("Probe AUROC")
        set_title(auroc_panel, title)
    for axes in grid[:-1, 0]:
        axes.set_ylim(bottom=0)
    grid[-1, 0].set_ylim(top=100)
    legend_below(figure, entries)
    return figure
