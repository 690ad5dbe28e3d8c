"""A matrix of AUROCs, with a row for what was trained on and a column for what was tested on."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes


def draw_auroc_grid(
    axes: Axes, cells: pd.DataFrame, trained: Mapping[str, str], tested: Mapping[str, str], columns: tuple[str, str]
) -> None:
    """`trained` and `tested` map names to titles. The `columns` of `cells` hold the tested name and the AUROC.

    A figure in brackets rests on too few samples, and a dash is a gap.
    """
    auroc, few = (
        cells.pivot(index="trained_on", columns=columns[0], values=name)
        .reindex(index=list(trained), columns=list(tested))
        .to_numpy(dtype=float)
        for name in (columns[1], "too_few")
    )
    axes.imshow(auroc, cmap="Blues", vmin=50, vmax=100, aspect="auto")
    for (y, x), value in np.ndenumerate(auroc):
        text = "–" if np.isnan(value) else f"({value:.0f})" if few[y, x] else f"{value:.0f}"
        axes.text(x, y, text, ha="center", va="center", color="white" if value > 78 else "black")
    axes.set_xticks(range(len(tested)), tested.values(), size=7, rotation=20, parse_math=False)
    axes.set_yticks(range(len(trained)), trained.values(), size=7, parse_math=False)
    axes.set(xlabel="Tested on", ylabel="Trained on")
    axes.grid(False)
