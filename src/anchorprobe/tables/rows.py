"""The one layout that every experiment's table has: a row per estimate, with the keys that say what it is of."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from anchorprobe.config.paths import FREE_FORM
from anchorprobe.errors import wrong_result
from anchorprobe.stats.estimates import Estimate, Z, difference, share
from anchorprobe.stats.groups import correlation_of_means, grouped_by, one_of_each_group
from anchorprobe.tables.results import Results

Row = dict[str, object]
Estimates = Callable[[Results], Iterable[Row]]
R = TypeVar("R", bound=Results)
_KEYS = {"measure": "", "condition": "question", "subset": "all", "group": "all", "layer": None}
_LACKING = ["smallest", "more_questions", "probe_too_few"]
_FIGURES = ["n", "value", "ci_low", "ci_high"]


def row(measure: str, estimate: Estimate, **keys: object) -> Row:
    """One row of the table. `keys` may set `condition`, `subset`, `group` and `layer`, or add columns.

    A figure that the run's probe has no part in, such as the model's accuracy, says `uses_probe=False`. One that
    uses a second run's probe as well has that run's `Results` as `other_run`.
    """
    return {"measure": measure, **keys, **estimate._asdict()}


def by_pathway(
    measure: str, values: pd.Series, pathways: pd.DataFrame, estimator: Callable[[ArrayLike], Estimate], **keys: object
) -> Iterator[Row]:
    """Rows for `estimator` of the values in the groups Q and A, and for their difference Q-A.

    `values` is indexed by id, and `pathways` is one of `Results.by_layer`. All three rows are repeated for the subset
    `probe_said_right`, since the probe's own verdict may explain a difference.
    """
    known = pathways.loc[values.index]
    for subset, among in [("all", np.ones(len(known), bool)), ("probe_said_right", known.said_right.to_numpy())]:
        members = [among & (known.anchor == anchor).to_numpy() for anchor in "QA"]
        q, a = (estimator(values[own]) for own in members)
        for group, estimate in [("Q", q), ("A", a), ("Q-A", difference(q, a, correlation_of_means(values, *members)))]:
            yield row(measure, estimate, subset=subset, group=group, **keys)


def density(measure: str, values: pd.Series, edges: np.ndarray, **keys: object) -> Iterator[Row]:
    """A histogram: for each bin between two `edges`, a row with the percentage of the samples per unit."""
    bins = np.where(values == edges[-1], len(edges) - 1, np.digitize(values, edges)) - 1
    for number, width in enumerate(np.diff(edges)):
        n, smallest, *shares = share(pd.Series(bins == number, values.index))
        span = {"bin_low": edges[number], "bin_high": edges[number + 1], "count": int((bins == number).sum())}
        yield row(measure, Estimate(n, smallest, *(value / width for value in shares)), **keys, **span)


def dip(measure: str, values: pd.Series, **keys: object) -> Row:
    """A row for Hartigan's test. The dip is the distance, in percent, to the nearest distribution with one mode."""
    from anchorprobe.stats.dip import dip_p_value, dip_statistic  # scipy.optimize is slow to import

    data = values.to_numpy(dtype=float)[one_of_each_group(values)]
    n = len(data)
    if n < 4:
        return row(measure, Estimate(n, n), **keys, p_value=math.nan)
    value = dip_statistic(data)
    margin = Z * np.std([dip_statistic(drawn) for drawn in np.random.default_rng(0).choice(data, (200, n))])
    estimate = Estimate(n, n, 100 * value, 100 * max(0, value - margin), 100 * (value + margin))
    return row(measure, estimate, **keys, p_value=dip_p_value(value, n))


def study_table(estimates: Callable[[R], Iterable[Row]], runs: Iterable[R], fewest: int) -> pd.DataFrame:
    """The rows of all runs in one table. A row that names no layer is of the run's best one.

    `too_few` marks an estimate that rests on a set of samples with fewer than `fewest` independent groups, and
    `smallest` is that set's count. `more_questions` says about how many the run lacks for it, or for a test's power.
    What uses the probe also rests on the right and on the wrong answers on which that was tested, and `probe_too_few`
    says that those are too few.
    """
    rows = []
    for results in runs:
        run = results.paths
        first = {"model": run.model, "dataset": run.dataset, "site": results.site, "token": results.token}
        first["answers"] = "free_form" if run.setup == FREE_FORM else "study"
        with grouped_by(results.groups):
            made = estimates(results)
            listed = list(made) if isinstance(made, Iterable) else [made]
        for found in listed:
            if not isinstance(found, dict) or "smallest" not in found:
                raise wrong_result(estimates, "or yield rows that `row` or `by_pathway` made")
            layer = found.get("layer", results.layer)
            placed = first | _KEYS | found | {"layer": layer, "best": layer == results.layer}
            rows.append(_with_what_it_lacks(placed, results, fewest))
    front = ["model", "dataset", "site", "token", "answers", *_KEYS, "best", *_FIGURES]
    table = pd.DataFrame(rows, columns=None if rows else [*front, *_LACKING]).astype({"best": bool})
    table.insert(0, "too_few", table.smallest < fewest)
    return table[front + [column for column in table if column not in front + _LACKING] + _LACKING]


def _with_what_it_lacks(found: dict[str, Any], results: Results, fewest: int) -> Row:
    runs, uses_probe = [results, found.pop("other_run", results)], found.pop("uses_probe", True)
    tested = [run.probe_tested_on for run in runs if uses_probe]
    smallest, growth = min([found["smallest"], *tested]), found.get("needed", 0) / max(1, found["n"])
    more = more_questions(smallest, fewest, len(results.groups), growth)
    return found | {"smallest": smallest, "more_questions": more, "probe_too_few": any(one < fewest for one in tested)}


def more_questions(smallest: int, fewest: int, questions: int, growth: float = 0) -> float:
    """How many to add to a run's `questions`, if its sets of samples grow in step. NaN if it lacks none.

    An empty set is taken to have one sample, so that is a lower bound. A test may need `growth` for its power.
    """
    growth = max(fewest / max(1, smallest), growth)
    if growth <= 1 and smallest >= fewest:
        return math.nan
    more = max(1, questions * (growth - 1))
    step = 10 ** max(0, int(math.log10(more)) - 1)
    return float(step * math.ceil(more / step))
