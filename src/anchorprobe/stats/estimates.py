"""Single figures with their 95% intervals. Shares and AUROC are in percent."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

Z = float(special.ndtri(0.975))
RESAMPLES = 1000


class Estimate(NamedTuple):
    """A figure from `n` samples, with its 95% interval. What cannot be estimated is NaN."""

    n: int
    smallest: int  # the smallest group that the figure rests on
    value: float = math.nan
    ci_low: float = math.nan
    ci_high: float = math.nan


def wilson_interval(hits: Any, total: Any) -> tuple[Any, Any]:
    """The 95% interval of the share hits / total, from 0 to 1. It holds near both ends, where our shares often lie."""
    centre = (hits + Z**2 / 2) / (total + Z**2)
    margin = Z * np.sqrt(hits * (total - hits) / total + Z**2 / 4) / (total + Z**2)
    return np.clip(centre - margin, 0, 1), np.clip(centre + margin, 0, 1)


def paired_interval(only_first: Any, only_second: Any, total: Any) -> tuple[Any, Any]:
    """The 95% interval, in points, of the difference between two shares of the same samples.

    The counts are of samples with a yes on one side only, and of all. The interval is Wald's, with half a sample added
    to each of the four outcomes, so that it does not collapse where few differ.
    """
    difference, padded = only_first - only_second, total + 2
    margin = Z * np.sqrt(only_first + only_second + 1 - difference**2 / padded)
    return np.maximum(100 * (difference - margin) / padded, -100), np.minimum(100 * (difference + margin) / padded, 100)


def share(hits: ArrayLike) -> Estimate:
    """The percentage of `hits` that are true, with Wilson's interval."""
    count, n = int(np.sum(hits)), np.size(hits)
    if not n:
        return Estimate(0, 0)
    low, high = wilson_interval(count, n)
    return Estimate(n, n, 100 * count / n, 100 * low, 100 * high)


def mean(values: ArrayLike) -> Estimate:
    """The mean of `values`, with Student's t interval. Missing values are left out."""
    known = np.asarray(values, dtype=float)
    known = known[~np.isnan(known)]
    n = len(known)
    if n < 2:
        return Estimate(n, n, *known)
    margin = known.std(ddof=1) / math.sqrt(n) * special.stdtrit(n - 1, 0.975)
    return Estimate(n, n, known.mean(), known.mean() - margin, known.mean() + margin)


def paired_shares(first: ArrayLike, second: ArrayLike) -> Estimate:
    """By how many points `first` is more often true than `second`. Both are of the same samples, in one order."""
    change = np.asarray(first, dtype=int) - np.asarray(second, dtype=int)
    if not (n := len(change)):
        return Estimate(0, 0)
    return Estimate(n, n, 100 * change.mean(), *paired_interval((change > 0).sum(), (change < 0).sum(), n))


def combine(parts: list[Estimate], weights: list[float]) -> Estimate:
    """A weighted sum of independent estimates, whose margins add in squares. For two shares this is Newcombe's."""
    values, low, high = (np.array(weights) * [part[field] for part in parts] for field in (2, 3, 4))
    below, above = values - np.minimum(low, high), np.maximum(low, high) - values
    value = values.sum()
    n, smallest = sum(part.n for part in parts), min(part.smallest for part in parts)
    return Estimate(n, smallest, value, value - math.hypot(*below), value + math.hypot(*above))


def resamples(n: int) -> np.ndarray:
    """[1 + RESAMPLES, n]: how often each row is drawn. The first is the sample itself.

    The draws depend on n alone, so statistics of the same rows are paired.
    """
    drawn = np.random.default_rng(0).integers(n, size=(RESAMPLES, n)) + n * np.arange(RESAMPLES)[:, None]
    return np.vstack([np.ones(n), np.bincount(drawn.ravel(), minlength=drawn.size).reshape(RESAMPLES, n)])


def bootstrapped(values: np.ndarray, n: int, smallest: int) -> Estimate:
    """The estimate and its percentile interval, from a statistic's value on each of the `resamples`."""
    known = values[1:][~np.isnan(values[1:])]
    if np.isnan(values[0]) or not len(known):
        return Estimate(n, smallest)
    return Estimate(n, smallest, values[0], *np.percentile(known, [2.5, 97.5]))


def by_score(labels: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weight of the positives and of the negatives at each distinct score, rising: [resamples, scores] each."""
    order = np.argsort(scores, kind="stable")
    starts = np.unique(scores[order], return_index=True)[1]
    positives, negatives = (np.add.reduceat((weights * side)[:, order], starts, axis=1) for side in (labels, ~labels))
    return positives, negatives


def weighted_auroc(labels: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The AUROC of `scores` [rows] for each row of `weights` [resamples, rows]."""
    positives, negatives = by_score(labels, scores, weights)
    with np.errstate(invalid="ignore"):
        wins = (positives * (negatives.cumsum(1) - negatives / 2)).sum(1)
        return 100 * wins / (positives.sum(1) * negatives.sum(1))


Statistic = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def ranking(
    labels: ArrayLike, scores: ArrayLike, minus: ArrayLike | None = None, statistic: Statistic = weighted_auroc
) -> Estimate:
    """The AUROC of `scores` for the true `labels`, or its paired difference from that of the scores `minus`.

    Scores [seeds, rows] give the mean over seeds.
    """
    truth = np.asarray(labels, dtype=bool)
    n, smallest = len(truth), int(min(truth.sum(), (~truth).sum()))
    if not smallest:
        return Estimate(n, 0)
    weights = resamples(n)

    def over_seeds(given: ArrayLike) -> np.ndarray:
        return np.mean([statistic(truth, seed, weights) for seed in np.atleast_2d(given)], axis=0)

    return bootstrapped(over_seeds(scores) - (0 if minus is None else over_seeds(minus)), n, smallest)


def kappa(first: ArrayLike, second: ArrayLike) -> Estimate:
    """Cohen's κ of two yes-or-no verdicts on the same samples: 0 is chance, and 1 is full agreement."""
    one, other = np.asarray(first, dtype=bool), np.asarray(second, dtype=bool)
    n, weights = len(one), resamples(len(one))
    p, q, agreed = (weights @ flags / n for flags in (one, other, one == other))
    chance = p * q + (1 - p) * (1 - q)
    with np.errstate(invalid="ignore"):
        return bootstrapped((agreed - chance) / (1 - chance), n, int(min(one.sum(), (~one).sum())))
