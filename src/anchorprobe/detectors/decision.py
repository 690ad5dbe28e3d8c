"""A cut-off with a promise on the share of wrong answers below it, by Learn then Test (Angelopoulos et al., 2021).

The candidates are fixed without the held-out rows. Each gets an exact binomial bound on those rows. From each of a few
starting points, candidates are passed in rising order until one fails, and the starts share the allowed error.
"""

from numbers import Real
from typing import NamedTuple

import numpy as np
from scipy.stats import beta

from anchorprobe.errors import AnchorprobeError
from anchorprobe.stats.groups import jackknife

CANDIDATES = 100  # quantiles of the scores
STARTS = (4, 11, 29, 59)  # among them


class Threshold(NamedTuple):
    cutoff: float  # an answer is accepted if its p_hallucination is at most this
    accepted: float  # the share of the held-out answers that are


def candidates(p: np.ndarray) -> np.ndarray:
    """The cut-offs to try, from the scores of other rows than the held-out ones."""
    levels = np.arange(1, CANDIDATES) / CANDIDATES
    return np.append(np.quantile(p, levels) if len(p) else levels, 1.0)


def risk_bounds(
    cutoffs: np.ndarray, p: np.ndarray, wrong: np.ndarray, confidence: float, groups: np.ndarray | None = None
) -> np.ndarray:
    """For each cut-off, the lowest risk that it can be promised to keep.

    Answers that share one of the `groups` count for as many independent ones as they are worth.
    """
    below = p[None] <= cutoffs[:, None]
    errors, right = (below & wrong).sum(1), (below & ~wrong).sum(1)
    if groups is not None:
        cells, rows = below.nonzero()
        worth = jackknife(wrong[rows], groups[rows], cells, len(cutoffs)).effective / np.maximum(1, errors + right)
        errors, right = worth * errors, worth * right
    bounds = np.where(right, beta.ppf(1 - (1 - confidence) / len(STARTS), errors + 1, np.where(right, right, 1)), 1.0)
    promised = np.ones(len(cutoffs))
    for start in STARTS:
        promised[start:] = np.minimum(promised[start:], np.maximum.accumulate(bounds[start:]))
    return promised


def find_threshold(
    cutoffs: np.ndarray,
    p: np.ndarray,
    wrong: np.ndarray,
    risk: float,
    confidence: float,
    groups: np.ndarray | None = None,
) -> Threshold:
    """The highest cut-off that keeps the promise. If there is none, the error names the lowest risk that can be had."""
    for name, value in [("risk", risk), ("confidence", confidence)]:
        if not (isinstance(value, Real) and 0 < float(value) < 1):
            raise AnchorprobeError(f"The {name} is a share between 0 and 1, such as 0.1 or 0.9, and not {value!r}.")
    bounds = risk_bounds(cutoffs, p, wrong, confidence, groups)
    if (bounds <= risk).any():
        cutoff = float(cutoffs[bounds <= risk].max())
        return Threshold(cutoff, float((p <= cutoff).mean()))
    lowest = np.ceil(1000 * bounds.min()) / 1000
    raise AnchorprobeError(
        f"No cut-off can promise a risk of {risk:g} with a confidence of {confidence:g}, on {len(p)} held-out answers "
        f"of which {wrong.sum()} are wrong. The lowest risk that can be had is {lowest:g}. Ask for that or more, or "
        "give more labelled answers to `calibrate`."
    )
