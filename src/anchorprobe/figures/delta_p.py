"""The main figure: ΔP by layer, a panel per model, a pair of lines per dataset."""

from collections.abc import Sequence
from itertools import cycle
from pathlib import Path

import matplotlib as mpl
import pandas as pd
from matplotlib.figure import Figure

from anchorprobe.config.figure import FigureSettings, groups_of
from anchorprobe.config.paths import FigureFiles
from anchorprobe.errors import AnchorprobeError
from anchorprobe.figures.captions import delta_p_caption
from anchorprobe.figures.sheet import Sheet
from anchorprobe.figures.style import draw_curve, note_gaps, one_scale, pathway_looks, save_figure, set_title, style_of

_BAND = ["delta_p", "ci_low", "ci_high"]


def write_delta_p(
    curves: pd.DataFrame,
    options: FigureSettings,
    paths: FigureFiles,
    svg: Path | None = None,
    values: Sequence[str] = (),
    column: str = "by_value",
) -> str:
    """Draw rows of tables/delta_p.csv or delta_p_control.csv, save the figure with its numbers, and return its caption.

    Its scale also covers the cut of the key words, with which a reader compares any other.
    """
    shown = with_depth(curves[curves.condition == options.condition].loc[:, :"ci_high"], options)
    if options.condition == "context" and len(curves) and shown.empty:
        raise AnchorprobeError("A figure has the condition context, and none of its datasets has passages. Change it.")
    with mpl.rc_context(style_of(options)):
        figure = draw_delta_p(shown, options, values, column, covered=compared_with(curves, options))
        save_figure(figure, shown.assign(fewest=options.fewest), paths, options.dpi, svg, bool(options.venue))
    return delta_p_caption(options, _has_faint(shown, options), by_value=column == "by_value" and bool(values))


def compared_with(curves: pd.DataFrame, options: FigureSettings) -> pd.DataFrame:
    """What a figure of these datasets would draw for the cut of the key words."""
    cut = curves[(curves.condition == "question") & curves.dataset.isin(options.datasets)]
    return cut.assign(**cut[_BAND[1:]].mask(cut.n < options.fewest, axis=0))


def with_depth(curves: pd.DataFrame, options: FigureSettings) -> pd.DataFrame:
    """The curves with the column `depth`, if that is the horizontal axis."""
    if options.x != "depth" or "depth" in curves:
        return curves
    return curves.assign(depth=curves.layer / curves.groupby("model").layer.transform("max").clip(lower=1))


def draw_delta_p(
    curves: pd.DataFrame,
    options: FigureSettings,
    values: Sequence[str] = (),
    column: str = "by_value",
    sheet: Sheet | None = None,
    covered: pd.DataFrame | None = None,
) -> Figure:
    """The figure of one condition's curves: a panel per model, and a Q and an A line per dataset.

    With `values` of the `column`, each model has a panel for each of them. Its scale includes the curves in `covered`.
    """
    sheet = sheet or Sheet()
    by_model = [(title, curves[curves.model == name]) for name, title in options.models.items()]
    parts = [
        (f"{title}: {value}", rows[rows[column] == value]) for value in values for title, rows in by_model
    ] or by_model
    columns = min(len(parts), options.columns or (3 if len(by_model) == 3 else 2))
    grid = sheet.panels(len(parts), columns, options.width, options.panel_height, sharey=options.share_y)
    entries = {}
    for axes, (title, own), model in zip(grid, parts, cycle(options.models), strict=False):
        axes.axhline(0, color="0.6", linewidth=0.6)
        for dataset, look in pathway_looks(options).items():
            for anchor, series in groups_of(options.condition).items():
                rows = own[(own.dataset == dataset) & (own.anchor == anchor)].sort_values("layer")
                x, faint, label = rows[options.x].to_numpy(), rows.n < options.fewest, options.label_of(dataset, series)
                colour = look.solid if anchor == "Q" else look.dashed
                line = draw_curve(axes, rows, _BAND, faint, look, anchor == "A", colour, x, label=label)
                entries[dataset, anchor] = line, label
        if covered is not None:
            ends = covered[covered.model == model][_BAND].stack().agg(["min", "max"]).dropna()
            axes.update_datalim([(0, end) for end in ends], updatex=False)
            axes.autoscale_view(scalex=False)
        set_title(axes, title + {"random": ", random control", "context": ", passage cut"}.get(options.condition, ""))
        if options.x == "depth":
            axes.set(xlabel="Depth", xlim=(-0.02, 1.02), xticks=[0, 0.25, 0.5, 0.75, 1])
        why = "No test rows" if column == "by_value" and values else "Cannot be probed"
        note_gaps(axes, own, options.datasets, why)
        axes.set_ylabel("ΔP")
    if options.share_y and len(sheet.given or ()) > 1:
        one_scale(grid)
    for axes in grid if options.ylim else ():
        axes.set_ylim(options.ylim)
    return sheet.finish(options, entries, f"Faint: fewer than {options.fewest} samples" * _has_faint(curves, options))


def _has_faint(curves: pd.DataFrame, options: FigureSettings) -> bool:
    return bool(curves.n.between(1, options.fewest - 1).any())
