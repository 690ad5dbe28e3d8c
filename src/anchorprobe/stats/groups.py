"""Rows that belong together, such as the wordings of one fact, err together. So intervals take groups as their units.

The estimators are given values that are indexed by sample id, and find each one's group here.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

_groups: ContextVar[pd.Series | None] = ContextVar("groups", default=None)


@contextmanager
def grouped_by(groups: pd.Series | None) -> Iterator[None]:
    """Within the block, the samples have these groups, by their ids. With None, all values are independent."""
    token = _groups.set(groups if groups is not None and not groups.is_unique else None)
    try:
        yield
    finally:
        _groups.reset(token)


def group_numbers(*given: Any) -> np.ndarray:
    """A number from 0 for each value's group, in order of appearance. One of `given` should be indexed by id.

    Values that have lost their ids could belong to any of the groups. They are then grouped as badly as can be: in
    groups of the usual size, among the values that are most alike. So their interval is never too narrow.
    """
    count, groups = np.shape(given[0])[-1], _groups.get()
    if groups is None or not count:
        return np.arange(count)
    for one in given:
        if isinstance(one, pd.Series) and (places := groups.index.get_indexer(one.index)).min() >= 0:
            return pd.factorize(groups.to_numpy()[places])[0]
    size = np.ceil((groups.value_counts() ** 2).sum() / len(groups))
    order = np.lexsort([row for one in given[::-1] for row in np.atleast_2d(np.asarray(one, dtype=float))])
    return pd.factorize(order.argsort() // size)[0]


def one_of_each_group(values: pd.Series) -> np.ndarray:
    """Marks the first value of each group, for a test that needs independent samples."""
    return ~pd.Series(group_numbers(values)).duplicated().to_numpy()


class Means(NamedTuple):
    """Each field has an entry for each cell."""

    n: np.ndarray
    groups: np.ndarray
    mean: np.ndarray
    error: np.ndarray  # the mean's standard error
    effective: np.ndarray  # how many independent rows would tell as much


def jackknife(values: Any, groups: Any, cells: Any = None, count: int = 1) -> Means:
    """The mean of the values in each of `count` cells, and its error from leaving out each group in turn.

    Where each row is a group, the error is the usual one and `effective` is `n`. Otherwise `effective` is Korn and
    Graubard's: `n` over the design effect, and less still if the groups are few.
    """
    values, groups = np.asarray(values, dtype=float), np.asarray(groups, dtype=np.int64)
    cells = np.zeros(len(values), dtype=np.int64) if cells is None else np.asarray(cells, dtype=np.int64)
    span = groups.max(initial=0) + 1
    pairs, pair_of = np.unique(cells * span + groups, return_inverse=True)
    cell_of, sizes = pairs // span, np.bincount(pair_of, minlength=len(pairs))

    def by_cell(each: np.ndarray) -> np.ndarray:
        return np.bincount(cell_of, each, count)

    n, units = np.bincount(cells, minlength=count), np.bincount(cell_of, minlength=count)
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = np.bincount(cells, values, count) / n
        shifts = np.bincount(pair_of, values - mean[cells], len(pairs)) / (n[cell_of] - sizes)
        variance = (units - 1) / units * by_cell((shifts - (by_cell(shifts) / units)[cell_of]) ** 2)
        variance = np.where(units > 1, variance, np.nan)
        alone = np.bincount(cells, (values - mean[cells]) ** 2, count) / (n - 1) / n
        # If all values are equal, nothing tells how alike a group's rows are, and they are taken to be the same.
        effect = np.where(alone > 0, np.maximum(1, variance / alone), by_cell(sizes**2) / n)
        fewer = (special.stdtrit(n - 1, 0.975) / special.stdtrit(units - 1, 0.975)) ** 2
        effective = np.where((units == n) | (units < 2), units, np.maximum(1, n / effect * fewer))
    return Means(n, units, mean, np.sqrt(variance), effective)


def correlation_of_means(values: pd.Series, first: np.ndarray, second: np.ndarray) -> float:
    """How the errors of the means of two disjoint parts of the values go together, through shared groups."""
    groups, numbers = group_numbers(values), values.to_numpy(dtype=float)
    sums = []
    for part in (first & ~np.isnan(numbers), second & ~np.isnan(numbers)):
        deviations = numbers[part] - numbers[part].sum() / max(1, part.sum())
        sums.append(np.bincount(groups[part], deviations, len(groups)))
    return float(sums[0] @ sums[1] / (np.linalg.norm(sums[0]) * np.linalg.norm(sums[1]) or 1))
