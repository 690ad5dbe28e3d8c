"""The verdicts as a grid: a row per claim, a column per set-up, and a panel per model."""

import textwrap

import matplotlib as mpl
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from anchorprobe.config.figure import FigureSettings
from anchorprobe.config.paths import FigureFiles
from anchorprobe.figures.sheet import Sheet
from anchorprobe.figures.style import STYLE, save_figure, set_title
from anchorprobe.tables.claims import LOW_POWER, MIXED, NOT_RUN, NOT_SUPPORTED, QUALIFIED, SUPPORTED, TOO_FEW

_UNDECIDED = (LOW_POWER, {"marker": "o", "color": "0.45", "mfc": "white", "ms": 6})
_QUALIFIED = ("supported, but not by its control", {"marker": "s", "color": "#0072b2", "mfc": "white", "ms": 6})
MARKS: dict[str, tuple[str, dict]] = {
    SUPPORTED: (SUPPORTED, {"marker": "o", "color": "#0072b2", "ms": 8}),
    NOT_SUPPORTED: (NOT_SUPPORTED, {"marker": "X", "color": "#d55e00", "ms": 7, "mew": 0}),
    MIXED: (MIXED, {"marker": "o", "color": "#0072b2", "ms": 8, "fillstyle": "left", "mfcalt": "#d55e00", "mew": 0}),
    **dict.fromkeys(QUALIFIED.values(), _QUALIFIED),
    TOO_FEW: _UNDECIDED,
    LOW_POWER: _UNDECIDED,
    NOT_RUN: (NOT_RUN, {"marker": "_", "color": "0.75", "ms": 5}),
}


def write_robustness(table: pd.DataFrame, options: FigureSettings, paths: FigureFiles) -> None:
    """Draw tables/robustness.csv by each claim's conclusion, and save the figure with the rows that it shows."""
    shown = table[table.test == "paper"]
    with mpl.rc_context(STYLE):
        save_figure(draw_robustness(shown, options), shown, paths, options.dpi)


def draw_robustness(table: pd.DataFrame, options: FigureSettings, sheet: Sheet | None = None) -> Figure:
    sheet, setups = sheet or Sheet(), list(table.setup.unique())
    models = [model for model in options.models if model in set(table.model)]
    statements = dict(zip(table.claim, table.statement, strict=True))
    claims, columns = list(statements), min(3, len(models))
    width, height = 3.1 + columns * (0.3 + 0.27 * len(setups)), 1.1 + 0.3 * len(claims)
    for axes, model in zip(sheet.panels(len(models), columns, width, height), models, strict=True):
        for verdict, rows in table[table.model == model].groupby("conclusion"):
            axes.plot(rows.setup.map(setups.index), rows.claim.map(claims.index), ls="", **MARKS[str(verdict)][1])
        axes.axvspan(-0.5, 0.5, color="0.93", linewidth=0, zorder=0)
        axes.set_xticks(range(len(setups)), [name.replace("_", " ") for name in setups], rotation=50, ha="right")
        axes.set_yticks(range(len(claims)), [textwrap.fill(text, 48) for text in statements.values()], size=7.5)
        axes.tick_params(length=0)
        axes.set(xlabel="", xlim=(-0.5, len(setups) - 0.5), ylim=(len(claims) - 0.5, -0.5))
        axes.grid(False, axis="x")
        set_title(axes, options.models[model])
    entries: dict[str, tuple[Artist, str]] = {
        label: (Line2D([], [], ls="", **mark), label) for label, mark in MARKS.values()
    }
    return sheet.finish(options, entries)
