"""The main figure: ΔP by layer, a panel per model, a pair of lines per dataset."""

from collections.abc import Sequence
from itertools import cycle
from pathlib import Path

import matplotlib as mpl
import pandas as pd
from matplotlib.figure import Figure

from anchorprobe.config.figure import FigureSettings
from anchorprobe.config.paths import FigureFiles
from anchorprobe.errors import AnchorprobeError
from anchorprobe.figures.style import (
    draw_curve,
    legend_below,
    looks,
    note_faint,
    note_gaps,
    panels,
    save_figure,
    set_title,
    style_of,
)

_BAND = ["delta_p", "ci_low", "ci_high"]
_PATHWAYS = {"Q": "Q-Anchored", "A": "A-Anchored"}
_BY_PASSAGE = {"Q": "Verdict flips", "A": "Verdict holds"}  # the cut of the passage makes groups of its own


def write_delta_p(
    curves: pd.DataFrame,
    options: FigureSettings,
    paths: FigureFiles,
    svg: Path | None = None,
    values: Sequence[str] = (),
    column: str = "by_value",
) -> None:
    """Draw rows of tables/delta_p.csv or delta_p_control.csv, and save the figure with the numbers that it shows.

    Its scale also covers the cut of the key words, with which a reader compares any other.
    """
    compared = curves[curves.condition == "question"]
    compared = compared.assign(**compared[_BAND[1:]].mask(compared.n < options.fewest, axis=0))
    shown = curves[curves.condition == options.condition].loc[:, :"ci_high"]
    if options.condition == "context" and len(curves) and shown.empty:
        raise AnchorprobeError("A figure has the condition context, and none of its datasets has passages. Change it.")
    if options.x == "depth":
        shown = shown.assign(depth=shown.layer / shown.groupby("model").layer.transform("max").clip(lower=1))
    with mpl.rc_context(style_of(options)):
        figure = draw_delta_p(shown, options, values, column)
        for axes, model in zip(figure.axes, cycle(options.models), strict=False):
            ends = compared[compared.model == model][_BAND].stack().agg(["min", "max"]).dropna()
            axes.update_datalim([(0, end) for end in ends], updatex=False)
            axes.autoscale_view(scalex=False)
        save_figure(figure, shown, paths, options.dpi, svg, bool(options.venue))


def draw_delta_p(
    curves: pd.DataFrame, options: FigureSettings, values: Sequence[str] = (), column: str = "by_value"
) -> Figure:
    """The figure of one condition's curves: a panel per model, and a Q and an A line per dataset.

    With `values` of the `column`, each model has a panel for each of them.
    """
    datasets, by_model = (
        options.datasets,
        [(title, curves[curves.model == name]) for name, title in options.models.items()],
    )
    parts = [
        (f"{title}: {value}", rows[rows[column] == value]) for value in values for title, rows in by_model
    ] or by_model
    columns = min(len(parts), options.columns or (3 if len(by_model) == 3 else 2))
    figure, grid = panels(
        -(-len(parts) // columns), columns, options.width, options.panel_height, sharey=options.share_y
    )
    entries, groups = {}, _BY_PASSAGE if options.condition == "context" else _PATHWAYS
    for axes, (title, own) in zip(grid.flat, parts, strict=False):
        axes.axhline(0, color="0.6", linewidth=0.6)
        for dataset, look in looks(list(datasets), options.palette).items():
            for anchor, colour in [("Q", look.solid), ("A", look.dashed)]:
                rows = own[(own.dataset == dataset) & (own.anchor == anchor)]
                x = rows[options.x].to_numpy()
                line = draw_curve(axes, rows, _BAND, rows.n < options.fewest, look, anchor == "A", colour, x)
                entries[dataset, anchor] = line, f"{groups[anchor]} ({datasets[dataset]})"
        set_title(axes, title + {"random": ", random control", "context": ", passage cut"}.get(options.condition, ""))
        if options.x == "depth":
            axes.set(xlabel="Depth", xlim=(-0.02, 1.02), xticks=[0, 0.25, 0.5, 0.75, 1])
        note_gaps(axes, own, datasets, "No test rows" if column == "by_value" and values else "Cannot be probed")
        axes.set_ylabel("ΔP")
    for axes in grid.flat[len(parts) :]:
        axes.remove()
    for axes in figure.axes if options.ylim else ():
        axes.set_ylim(options.ylim)
    if curves.n.between(1, options.fewest - 1).any():
        note_faint(figure, f"Faint: fewer than {options.fewest} samples")
    legend_below(figure, entries)
    return figure
