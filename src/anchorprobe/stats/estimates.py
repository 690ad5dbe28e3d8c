"""Single figures with their 95% intervals. Shares and AUROC are in percent.

Every interval allows for the samples' groups: see `groups`.
"""

import math
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from anchorprobe.stats.groups import group_numbers, jackknife

Z = float(special.ndtri(0.975))
ALPHA, ENOUGH_POWER = 0.05, 0.8  # of a test
RESAMPLES = 1000
MOST_WEIGHTS = 2**24  # in one of the `resample_blocks`


class Estimate(NamedTuple):
    """A figure from `n` samples, with its 95% interval. What cannot be estimated is NaN."""

    n: int
    smallest: int  # how many independent groups the smallest set of samples has that the figure rests on
    value: float = math.nan
    ci_low: float = math.nan
    ci_high: float = math.nan


def wilson_interval(hits: Any, total: Any) -> tuple[Any, Any]:
    """The 95% interval of the share hits / total, from 0 to 1. It holds near both ends, where our shares often lie."""
    centre = (hits + Z**2 / 2) / (total + Z**2)
    margin = Z * np.sqrt(hits * (total - hits) / total + Z**2 / 4) / (total + Z**2)
    return np.clip(centre - margin, 0, 1), np.clip(centre + margin, 0, 1)


def paired_interval(only_first: Any, only_second: Any, total: Any, most: float = 100) -> tuple[Any, Any]:
    """The 95% interval, in points, of the difference between two shares of the same samples.

    The counts are of samples with a yes on one side only, and of all. The interval is Wald's, with half a sample added
    to each of the four outcomes, so that it does not collapse where few differ.
    """
    difference, padded = only_first - only_second, total + 2
    margin = Z * np.sqrt(only_first + only_second + 1 - difference**2 / padded)
    low, high = (100 * (difference + side * margin) / padded for side in (-1, 1))
    return np.maximum(low, -most), np.minimum(high, most)


def share(hits: ArrayLike) -> Estimate:
    """The percentage of `hits` that are true, with Wilson's interval."""
    if not np.size(hits):
        return Estimate(0, 0)
    n, groups, value, _, effective = (field[0].item() for field in jackknife(hits, group_numbers(hits)))
    low, high = wilson_interval(value * effective, effective)
    return Estimate(n, groups, 100 * value, 100 * low, 100 * high)


def mean(values: ArrayLike) -> Estimate:
    """The mean of `values`, with Student's t interval. Missing values are left out."""
    numbers = np.asarray(values, dtype=float).ravel()
    known = ~np.isnan(numbers)
    found = jackknife(numbers[known], group_numbers(values if isinstance(values, pd.Series) else numbers)[known])
    n, groups, value, error, _ = (field[0].item() for field in found)
    margin = error * special.stdtrit(groups - 1, 0.975)
    return Estimate(n, groups, value, value - margin, value + margin)


def paired_shares(first: ArrayLike, second: ArrayLike) -> Estimate:
    """By how many points `first` is more often true than `second`. Both are of the same samples, in one order."""
    return _paired(first, second, 100)


def paired_excesses(first: ArrayLike, second: ArrayLike) -> Estimate:
    """One `paired_excess` minus another of the same samples, in one order."""
    return _paired(first, second, 200)


def _paired(first: ArrayLike, second: ArrayLike, most: float) -> Estimate:
    change = np.asarray(first, dtype=int) - np.asarray(second, dtype=int)
    if not len(change):
        return Estimate(0, 0)
    n, groups, value, _, effective = (field[0].item() for field in jackknife(change, group_numbers(first, second)))
    # The counts of changes by 1 and by -1, or those that have the same sum and sum of squares as these changes.
    only_first, only_second = (effective * (change * (change + side) / 2).mean() for side in (1, -1))
    return Estimate(n, groups, 100 * value, *paired_interval(only_first, only_second, effective, most))


def paired_excess(differences: ArrayLike) -> Estimate:
    """`paired_shares`, from each sample's first minus its second."""
    return paired_shares(np.greater(differences, 0), np.less(differences, 0))


def combine(parts: list[Estimate], weights: list[float]) -> Estimate:
    """A weighted sum of independent estimates, whose margins add in squares."""
    values, low, high = (np.array(weights) * [part[field] for part in parts] for field in (2, 3, 4))
    below, above = values - np.minimum(low, high), np.maximum(low, high) - values
    value = values.sum()
    n, smallest = sum(part.n for part in parts), min(part.smallest for part in parts)
    return Estimate(n, smallest, value, value - math.hypot(*below), value + math.hypot(*above))


def difference(first: Estimate, second: Estimate, correlation: float = 0) -> Estimate:
    """The first minus the second, whose errors have that correlation. For two shares this is Newcombe's interval."""

    def margin(one: float, other: float) -> float:
        return float(np.sqrt(np.maximum(0, one**2 + other**2 - 2 * correlation * one * other)))

    value = first.value - second.value
    low = value - margin(first.value - first.ci_low, second.ci_high - second.value)
    high = value + margin(first.ci_high - first.value, second.value - second.ci_low)
    return Estimate(first.n + second.n, min(first.smallest, second.smallest), value, low, high)


def resamples(groups: np.ndarray) -> np.ndarray:
    """[1 + RESAMPLES, rows]: how often each row is drawn, with its group. The first is the sample itself.

    `groups` are numbers from 0. The draws depend on them alone, so statistics of the same rows are paired.
    """
    return _draws(int(groups.max(initial=0)) + 1)[groups].T  # a row's counts lie side by side


def resample_blocks(groups: np.ndarray) -> Iterator[np.ndarray]:
    """The rows of `resamples` a few at a time, so that any number of samples fits in memory."""
    if (step := max(1, MOST_WEIGHTS // len(groups))) > RESAMPLES:
        yield resamples(groups)
    else:
        yield from (counts[groups].T for counts in _counts(int(groups.max()) + 1, step))


@lru_cache(maxsize=4)
def _draws(n: int) -> np.ndarray:
    return next(_counts(n, 1 + RESAMPLES))


def _counts(n: int, step: int) -> Iterator[np.ndarray]:
    """[n, step] at a time: how often each of `n` groups is in the sample, and then in each resample."""
    random = np.random.default_rng(0)
    for first in range(0, 1 + RESAMPLES, step):
        size, is_first = min(step, 1 + RESAMPLES - first), int(first == 0)
        drawn = random.integers(n, size=(size - is_first, n)) * size + np.arange(is_first, size)[:, None]
        counts = np.bincount(drawn.ravel(), minlength=n * size).reshape(n, size).astype(np.float32)
        counts[:, :is_first] = 1
        yield counts


def fewer_groups(flags: np.ndarray, groups: np.ndarray) -> int:
    """How many groups have a true flag, or a false one if fewer do."""
    return min(len(np.unique(groups[side])) for side in (flags, ~flags))


def bootstrapped(values: np.ndarray, n: int, smallest: int) -> Estimate:
    """The estimate and its percentile interval, from a statistic's value on each of the `resamples`."""
    known = values[1:][~np.isnan(values[1:])]
    if np.isnan(values[0]) or not len(known):
        return Estimate(n, smallest)
    return Estimate(n, smallest, values[0], *np.percentile(known, [2.5, 97.5]))


def weight_below(scores: np.ndarray, weights: np.ndarray, at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weight of the `scores` that are below each of `at`, and of those not above it: [len(at), resamples] each.

    `weights` are [scores, resamples]. They are whole numbers, which float32 adds exactly.
    """
    order = np.argsort(scores)
    totals = np.zeros((len(order) + 1, weights.shape[1]), weights.dtype)
    if weights.shape[1] < 100:
        totals[1:] = weights[order].cumsum(0)
    else:  # numpy's cumsum would go down one column at a time, which is several times as slow
        for row, place in enumerate(order.tolist()):
            np.add(totals[row], weights[place], out=totals[row + 1])
    return totals[scores[order].searchsorted(at, "left")], totals[scores[order].searchsorted(at, "right")]


def weighted_auroc(labels: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The AUROC of `scores` [rows] for each row of `weights` [resamples, rows]."""
    positives, negatives = weights.T[labels], weights.T[~labels]
    below, up_to = weight_below(scores[~labels], negatives, scores[labels])
    below += up_to
    below *= positives
    with np.errstate(invalid="ignore"):
        return 50 * below.sum(0, float) / (positives.sum(0).astype(float) * negatives.sum(0))


def auroc(labels: np.ndarray, scores: np.ndarray) -> float:
    """From 0 to 100, without an interval. It is NaN unless the labels have both classes."""
    return float(weighted_auroc(labels, scores, np.ones((1, len(labels))))[0])


Statistic = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def ranking(
    labels: ArrayLike, scores: ArrayLike, minus: ArrayLike | None = None, statistic: Statistic = weighted_auroc
) -> Estimate:
    """The AUROC of `scores` for the true `labels`, or its paired difference from that of the scores `minus`.

    Scores [seeds, rows] give the mean over seeds.
    """
    truth = np.asarray(labels, dtype=bool)
    groups = group_numbers(labels, scores)
    n, smallest = len(truth), fewer_groups(truth, groups)
    if not smallest:
        return Estimate(n, 0)

    def over_seeds(given: ArrayLike) -> np.ndarray:
        seeds = np.atleast_2d(np.asarray(given, dtype=float))
        return np.mean([_resampled(statistic, truth.tobytes(), one.tobytes(), groups.tobytes()) for one in seeds], 0)

    return bootstrapped(over_seeds(scores) - (0 if minus is None else over_seeds(minus)), n, smallest)


@lru_cache(maxsize=512)
def _resampled(statistic: Statistic, labels: bytes, scores: bytes, groups: bytes) -> np.ndarray:
    """Seeds often agree, and a method's scores return in each gain over it."""
    return statistic(np.frombuffer(labels, bool), np.frombuffer(scores), resamples(np.frombuffer(groups, np.intp)))


def kappa(first: ArrayLike, second: ArrayLike) -> Estimate:
    """Cohen's κ of two yes-or-no verdicts on the same samples: 0 is chance, and 1 is full agreement."""
    one, other = np.asarray(first, dtype=bool), np.asarray(second, dtype=bool)
    weights = resamples(groups := group_numbers(first, second)).astype(float)
    p, q, agreed = (weights @ flags / np.maximum(1, weights.sum(1)) for flags in (one, other, one == other))
    chance = p * q + (1 - p) * (1 - q)
    with np.errstate(invalid="ignore"):
        return bootstrapped((agreed - chance) / (1 - chance), len(one), fewer_groups(one, groups))
