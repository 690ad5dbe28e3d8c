"""The verdicts as a grid: a row per claim, a column per set-up, and a panel per model."""

import textwrap
from typing import Any

import matplotlib as mpl
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from anchorprobe.config.figure import FigureSettings
from anchorprobe.config.paths import FigureFiles
from anchorprobe.figures.sheet import Sheet
from anchorprobe.figures.style import FAINT, STYLE, save_figure, set_title
from anchorprobe.tables.claims import LOW_POWER, MIXED, NOT_RUN, NOT_SUPPORTED, QUALIFIED, SUPPORTED, TOO_FEW

# Colours stand for datasets, so the verdicts differ in shape alone.
MARKS: dict[str, dict[str, Any]] = {
    SUPPORTED: {"marker": "o", "ms": 8},
    QUALIFIED[NOT_SUPPORTED]: {"marker": "v"},
    QUALIFIED[MIXED]: {"marker": "v", "fillstyle": "left", "mfcalt": "white"},
    QUALIFIED[NOT_RUN]: {"marker": "v", "alpha": FAINT},
    MIXED: {"marker": "o", "ms": 8, "fillstyle": "left", "mfcalt": "white"},
    NOT_SUPPORTED: {"marker": "X", "mew": 0},
    LOW_POWER: {"marker": "o", "alpha": FAINT},
    TOO_FEW: {"marker": "o", "ms": 3.5, "alpha": FAINT},
    NOT_RUN: {"marker": "_"},
}
_INK: dict[str, Any] = {"linestyle": "", "color": "black", "ms": 6.5}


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
            axes.plot(rows.setup.map(setups.index), rows.claim.map(claims.index), **_INK | MARKS[str(verdict)])
        axes.axvspan(-0.5, 0.5, color="0.93", linewidth=0, zorder=0)
        axes.set_xticks(range(len(setups)), [name.replace("_", " ") for name in setups], rotation=50, ha="right")
        axes.set_yticks(range(len(claims)), [textwrap.fill(text, 48) for text in statements.values()], size=7.5)
        axes.tick_params(length=0)
        axes.set(xlabel="", xlim=(-0.5, len(setups) - 0.5), ylim=(len(claims) - 0.5, -0.5))
        axes.grid(False, axis="x")
        set_title(axes, options.models[model])
    entries: dict[str, tuple[Artist, str]] = {
        name: (Line2D([], [], **_INK | mark), name) for name, mark in MARKS.items() if table.conclusion.eq(name).any()
    }
    return sheet.finish(options, entries)
