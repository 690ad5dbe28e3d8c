"""Heat maps of a table of estimates."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable

from anchorprobe.figures.layout import Panel


def draw_heat_maps(maps: Sequence[tuple[Axes, Panel, pd.DataFrame]]) -> None:
    """Draw each panel's rows. They share one scale of colours around zero, so that a control can be compared."""
    limit = pd.concat(rows.value for _, _, rows in maps).abs().max()
    limit, image = limit if limit > 0 else 1, None
    for axes, panel, rows in maps:
        axes.grid(False)
        if rows.value.isna().all():
            axes.set(xticks=[], yticks=[], xlabel="")
            axes.text(0.5, 0.5, "No samples", transform=axes.transAxes, ha="center", color="0.4")
            continue
        order = {"index": rows[panel.heat].unique(), "columns": rows[panel.x].unique()}
        values, faint = (
            rows.pivot(index=panel.heat, columns=panel.x, values=column).reindex(**order).to_numpy(dtype=float)
            for column in ("value", "too_few")
        )
        image = axes.imshow(values, "RdBu_r", aspect="auto", vmin=-limit, vmax=limit, interpolation="nearest")
        if (faint == 1).any():
            axes.plot(*np.nonzero(faint == 1)[::-1], "x", color="0.5", markersize=2.5)
        for axis, names, most in [(axes.xaxis, order["columns"], 8), (axes.yaxis, order["index"], 12)]:
            step = -(-len(names) // most)
            axis.set_ticks(
                range(0, len(names), step), [label(name) for name in names[::step]], size=7, parse_math=False
            )
        axes.tick_params("x", labelrotation=45 if isinstance(order["columns"][0], str) else 0)
        axes.set(xlabel=panel.x_label, ylabel="" if isinstance(order["index"][0], str) else panel.heat.capitalize())
    if image:
        for figure, own in groupby((axes for axes, _, _ in maps), lambda axes: axes.figure):
            figure.colorbar(ScalarMappable(image.norm, image.cmap), ax=list(own), label=maps[0][1].y, pad=0.02)


def label(value: object) -> str:
    """A column of whole numbers is read back as floats if it has gaps."""
    return f"{value:g}" if isinstance(value, float) else str(value)
