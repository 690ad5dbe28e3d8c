"""What is not true by construction: the flips beside their control, and how much of it all one mechanism explains."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import AutoLocator

from anchorprobe.config.figure import FigureSettings, LegendOptions
from anchorprobe.config.paths import FigureFiles
from anchorprobe.figures.captions import companion_caption
from anchorprobe.figures.sheet import Sheet
from anchorprobe.figures.style import (
    Look,
    draw_curve,
    draw_line,
    note_gaps,
    one_scale,
    pathway_looks,
    save_figure,
    set_title,
    style_of,
)
from anchorprobe.stats.one_mechanism import OneMechanism, one_mechanism
from anchorprobe.tables.results import Results

_KEYS = ["model", "dataset", "site", "token", "layer"]
_SHARE = ["share", "share_low", "share_high"]
_PREDICTED = [f"one_{name}" for name in OneMechanism._fields]
_PREDICTION: dict[str, Any] = {"color": "black", "linestyle": ":", "linewidth": 1.3, "zorder": 3}

Best = Mapping[tuple[str, str], pd.DataFrame]  # for each (model, dataset), the knockout of E_Q at its best layer


def write_companion(
    curves: pd.DataFrame, probes: pd.DataFrame, runs: Sequence[Results], options: FigureSettings, paths: FigureFiles
) -> str:
    """Draw rows of delta_p.csv and probes.csv with the runs' logits, save the lines' numbers, and return a caption."""
    cut = [*_KEYS, "condition"]
    q, a = (curves[curves.anchor == anchor] for anchor in "QA")
    shown = q[[*cut, "n", "total", *_SHARE]].merge(probes[[*_KEYS, "test_auroc"]], on=_KEYS, validate="many_to_one")
    for name, rows in [("q_delta_p", q), ("a_delta_p", a)]:
        shown = shown.merge(rows[[*cut, "delta_p"]].rename(columns={"delta_p": name}), on=cut)
    predicted = [
        (run.paths.model, run.paths.dataset, run.site, run.token, layer, condition, *_predicted(rows))
        for run in runs
        for (condition, layer), rows in run.knockout.groupby(["condition", "layer"])
    ]
    shown = shown.join(pd.DataFrame(predicted, columns=[*cut, *_PREDICTED]).set_index(cut), on=cut) if runs else shown
    shown = shown.reindex(columns=list(dict.fromkeys([*shown, *_PREDICTED])))
    best = {(run.paths.model, run.paths.dataset): run.best for run in runs}
    of_the_figure = dict.fromkeys(["title", "xlabel", "ylabel"]) | {"legend": LegendOptions(), "panel_titles": True}
    with mpl.rc_context(style_of(options)):
        figure = draw_companion(shown, best, options.model_copy(update=of_the_figure))
        save_figure(figure, shown.assign(fewest=options.fewest), paths, options.dpi)
    return companion_caption(options, _has_faint(shown, options))


def draw_companion(
    numbers: pd.DataFrame, best: Best | None, options: FigureSettings, sheet: Sheet | None = None
) -> Figure:
    """A row of panels per run: shares, ΔP, the logits at the best layer if they are given, and the probes' AUROC."""
    sheet, columns = sheet or Sheet(), 3 if best is None else 4
    runs = list(product(options.models.items(), pathway_looks(options).items()))
    grid = sheet.panels(len(runs) * columns, columns, 0.35 * columns * options.width, 0.75 * options.panel_height)
    for number, ((model, title), (dataset, look)) in enumerate(runs):
        shares, changes, *samples, quality = grid[number * columns : (number + 1) * columns]
        run = numbers[(numbers.model == model) & (numbers.dataset == dataset)]
        exact, control = run[run.condition == "question"], run[run.condition == "random"]
        draw_line(shares, exact, _SHARE, look, False, look.solid)
        draw_line(shares, control, _SHARE, look, True, "0.45")
        shares.plot(exact.layer, exact.one_q_share, **_PREDICTION)
        shares.set(ylabel="Q-Anchored (%)", ylim=(0, None))
        set_title(shares, f"{title}, {options.datasets[dataset]}")
        note_gaps(shares, run, {dataset: options.datasets[dataset]})

        for name, dashed, colour in [("q_delta_p", False, look.solid), ("a_delta_p", True, look.dashed)]:
            faint = (exact.total - exact.n if dashed else exact.n) < options.fewest
            draw_curve(changes, exact, [name], faint, look, dashed, colour, exact.layer.to_numpy())
            changes.plot(exact.layer, exact[f"one_{name}"], **_PREDICTION)
        changes.set(title="Q (solid) and A (dashed)", ylabel="ΔP")

        for logits in samples:
            logits.set(xlabel="Logit before", ylabel="Logit after")
            if best and (model, dataset) in best:
                _draw_logits(logits, best[model, dataset], look)

        draw_line(quality, exact, ["test_auroc"], look, False, look.solid)
        quality.axhline(50, color="0.6", linewidth=0.6)
        quality.set(ylabel="Probe AUROC", ylim=(None, 100))
    entries: dict[str, tuple[Artist, str]] = {
        "question": (Line2D([], [], color="0.3"), "Key words cut"),
        "random": (Line2D([], [], color="0.45", linestyle="--"), "Random control (first panel)"),
        "one": (Line2D([], [], **_PREDICTION), "What one mechanism predicts"),
        "same": (Line2D([], [], color="0.6", linewidth=0.6), "No effect"),
    }
    for column in (0, 1, columns - 1):
        one_scale(grid[column::columns])
    return sheet.finish(options, entries, f"Faint: fewer than {options.fewest} samples" * _has_faint(numbers, options))


def _has_faint(numbers: pd.DataFrame, options: FigureSettings) -> bool:
    cut = numbers[numbers.condition == "question"]
    return bool(np.minimum(cut.n, cut.total - cut.n).between(1, options.fewest - 1).any())


def _predicted(rows: pd.DataFrame) -> OneMechanism:
    return one_mechanism(rows.logit_before.to_numpy(), rows.logit_after.to_numpy())


def _draw_logits(axes: Axes, rows: pd.DataFrame, look: Look) -> None:
    """A dot per sample, in its pathway's colour. One mechanism is one cloud along the dotted line."""
    for among, colour in [(rows.flipped, look.solid), (~rows.flipped, look.dashed)]:
        axes.plot(rows.logit_before[among], rows.logit_after[among], ".", color=colour, ms=3.5, mew=0, alpha=0.7)
    fit, ends = _predicted(rows), np.array([rows.logit_before.min(), rows.logit_before.max()])
    axes.plot(ends, ends, color="0.6", linewidth=0.6)
    axes.plot(ends, fit.shift + fit.kept * ends, **_PREDICTION)
    axes.xaxis.set_major_locator(AutoLocator())
    axes.set_title(f"Samples at layer {rows.layer.iloc[0]}")
