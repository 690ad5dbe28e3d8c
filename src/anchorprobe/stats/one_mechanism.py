"""What the knockout would show if all samples kept the same share of their logit, give or take some noise."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, ndtri

NOISE = ndtri((np.arange(400) + 0.5) / 400)  # even quantiles of a standard normal


class OneMechanism(NamedTuple):
    """after = shift + kept · before + Gaussian noise, in logits, and the results that follow from it."""

    kept: float
    shift: float
    noise: float  # its standard deviation
    q_share: float  # in percent
    q_delta_p: float  # NaN if it expects less than one such sample
    a_delta_p: float


def one_mechanism(before: np.ndarray, after: np.ndarray) -> OneMechanism:
    """Fit by least squares to the logits [rows] of one layer."""
    design = np.column_stack([before, np.ones_like(before)])
    kept, shift = np.linalg.lstsq(design, after)[0]
    expected = shift + kept * before
    noise = np.sqrt(np.square(after - expected).mean())
    possible, said_wrong = expected[:, None] + noise * NOISE, before[:, None] > 0
    flips = (possible > 0) != said_wrong
    change = np.where(said_wrong, 100, -100) * (expit(possible) - expit(before[:, None]))
    q, a = (change[group].mean() if group.sum() >= len(NOISE) else np.nan for group in (flips, ~flips))
    return OneMechanism(kept, shift, noise, 100 * flips.mean(), q, a)
