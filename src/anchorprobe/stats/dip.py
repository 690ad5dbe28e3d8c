"""Hartigan and Hartigan's dip (1985): the distance from a sample to the nearest distribution with one mode."""

from functools import cache

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import isotonic_regression

DRAWS = 1000


def dip_statistic(sample: ArrayLike) -> float:
    """The largest gap, from 0 to 0.25, between the sample's distribution function and the nearest with one mode.

    Such a function is convex up to its mode and concave after it. The range that can hold the mode is narrowed step by
    step, and what falls outside it is fitted by the convex or the concave hull.
    """
    values, counts = np.unique(np.asarray(sample, dtype=float), return_counts=True)
    up_to, worst, total = counts.cumsum().astype(float), 0.0, int(counts.sum())
    below = up_to - counts
    while len(values) > 1:
        (convex, touches_below), (concave, touches_above) = _hull(values, below, True), _hull(values, up_to, False)
        apart = concave - convex
        corners = np.union1d(touches_below, touches_above)
        widest = corners[apart[corners].argmax()]
        low, high = touches_below[touches_below <= widest][-1], touches_above[touches_above >= widest][0]
        if apart[widest] <= worst:
            break
        worst = max([worst, *(up_to - convex)[:low], *(concave - below)[high + 1 :]])
        values, below, up_to = values[low : high + 1], below[low : high + 1], up_to[low : high + 1]
    return worst / (2 * total)


def dip_p_value(statistic: float, n: int) -> float:
    """How often a uniform sample of `n`, the hardest case with one mode, dips as much."""
    return float(1 + (_uniform_dips(n) >= statistic).sum()) / (1 + DRAWS)


@cache
def _uniform_dips(n: int) -> np.ndarray:
    return np.array([dip_statistic(sample) for sample in np.random.default_rng(0).random((DRAWS, n))])


def _hull(x: np.ndarray, y: np.ndarray, convex: bool) -> tuple[np.ndarray, np.ndarray]:
    """The greatest convex function under the points, or the least concave one over them, and where it touches."""
    widths = np.diff(x)
    touches = isotonic_regression(np.diff(y) / widths, weights=widths, increasing=convex).blocks
    return np.interp(x, x[touches], y[touches]), touches
