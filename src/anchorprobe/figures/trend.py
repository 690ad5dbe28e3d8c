"""Draws the main measures against a number that the user gives each model: a panel per measure, a line per dataset."""

import textwrap

import matplotlib as mpl
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, NullFormatter

from anchorprobe.config.figure import FigureSettings
from anchorprobe.config.paths import FigureFiles
from anchorprobe.config.trend import TrendOptions
from anchorprobe.figures.sheet import Sheet
from anchorprobe.figures.style import STYLE, draw_points, looks, save_figure, unsure

_MEASURES = {"accuracy": "Right (%)", "auroc": "AUROC", "q_share": "Q-Anchored (%)"}
_MEASURES["excess"] = "Flips over the control (points)"
MOST_TICKS = 6  # up to so many numbers each get their own


@mpl.rc_context(STYLE)
def write_trend(table: pd.DataFrame, trend: TrendOptions, options: FigureSettings, paths: FigureFiles) -> None:
    """Draw a `trend_table`, and save the figure with the numbers that it shows."""
    shown = table[table.measure.isin(_MEASURES)]
    save_figure(draw_trend(shown, trend, options), shown, paths, options.dpi)


def draw_trend(table: pd.DataFrame, trend: TrendOptions, options: FigureSettings, sheet: Sheet | None = None) -> Figure:
    """A line joins a dataset's points, unless two models share a number. It breaks where a run is missing or unsure."""
    sheet = sheet or Sheet()
    grid = sheet.panels(len(_MEASURES), 2, options.width, 0.8 * options.panel_height, sharex=True)
    numbers, entries = sorted(set(trend.models.values())), dict[str, tuple[Artist, str]]()
    for axes, (measure, label) in zip(grid, _MEASURES.items(), strict=True):
        axes.set_xscale("log" if trend.log else "linear")
        for dataset, look in looks(options).items():
            rows = table[(table.measure == measure) & (table.dataset == dataset)]
            if len(numbers) == len(trend.models):
                sure = rows[~unsure(rows)].set_index("x").value
                axes.plot(numbers, sure.reindex(numbers).to_numpy(float), color=look.solid)
            draw_points(axes, rows.x.to_numpy(), rows, look, False, look.solid)
            entries[dataset] = Line2D([], [], color=look.solid, marker=look.marker), options.datasets[dataset]
        if measure == "excess":
            axes.axhline(0, color="0.6", linewidth=0.6)
        if len(numbers) <= MOST_TICKS:
            axes.set_xticks(numbers)
        axes.xaxis.set_major_formatter(EngFormatter(sep="") if numbers[-1] >= 10_000 else "{x:g}")
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.set(xlabel=trend.label, ylabel=label)
    others = dict.fromkeys(name for names in table.also_differs.dropna() for name in names.split(", ") if name)
    notes = [f"Also differs between the models: {', '.join(others)}."] * bool(others)
    notes += ["Faint: too few samples to read."] * bool(unsure(table).any())
    drawn = set(zip(table.model, table.dataset, strict=True))
    gaps = [
        (model, dataset) for model, dataset in options.runs if model in trend.models and (model, dataset) not in drawn
    ]
    notes += [f"Cannot be probed: {options.models[model]} on {options.datasets[dataset]}." for model, dataset in gaps]
    return sheet.finish(options, entries, textwrap.fill(" ".join(notes), 120))
