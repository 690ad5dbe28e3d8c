"""The table of an audit: each method's measures and paired differences, on all rows and within each value."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from anchorprobe.audit.methods import Method
from anchorprobe.stats.estimates import Estimate
from anchorprobe.stats.measures import WHOLE, Measured, compare, share_among
from anchorprobe.tables.describe import FEW_TEST_ROWS

MOST_SUBSETS = 30  # a column with more values gets only the figure within them, and that of the column alone
COLUMNS = ["method", "subset", "measure", "value", "ci_low", "ci_high", "n", "smallest", "too_few", "over"]
LABELS = "labels"  # in the place of a method, for the share of wrong answers


def numbered(by: pd.DataFrame) -> dict[str, np.ndarray]:
    """A number for each row's value in each column and, if there are several, in all of them together."""
    found = {name: pd.factorize(by[name], sort=True)[0] for name in by}
    return found | ({"_and_".join(by): by.groupby(list(by)).ngroup().to_numpy()} if len(found) > 1 else {})


def metrics_table(
    wrong: np.ndarray,
    groups: np.ndarray,
    methods: Sequence[Method],
    by: pd.DataFrame,
    scored: pd.DataFrame | None,
    risk: float | None,
) -> pd.DataFrame:
    """`scored` is what the first method's `Detector.score` gave for that `risk`, if it is one of ours."""
    within, found = numbered(by), []
    for subset, column, rows in _subsets(by):
        chosen = {one.name: one.predictions.among(rows) for one in methods if one.name != f"{column}_alone"}
        others = {name: values[rows] for name, values in within.items() if name != column}
        own = [Measured(LABELS, "wrong", "", share_among(wrong, rows, groups))]
        own += filter(_is_telling, compare(wrong[rows], groups[rows], chosen, others))
        for name, one in chosen.items():
            own.append(Measured(name, "scored", "", share_among(~np.isnan(one.scores), rows[rows], groups[rows])))
        if scored is not None:
            own += [
                Measured(methods[0].name, name, "", one) for name, one in _in_use(scored, wrong, groups, rows, risk)
            ]
        found += [
            {"method": one.method, "subset": subset, "measure": one.name, "over": one.over, **one.estimate._asdict()}
            for one in own
        ]
    table = pd.DataFrame(found)
    return table.assign(too_few=table.smallest < FEW_TEST_ROWS)[COLUMNS]


def _subsets(by: pd.DataFrame) -> Iterator[tuple[str, str, np.ndarray]]:
    """Each one's name, its column and its rows."""
    yield WHOLE, "", np.ones(len(by), bool)
    for name in by:
        for value in sorted(by[name].unique()) if by[name].nunique() <= MOST_SUBSETS else ():
            yield f"{name}={value}", name, (by[name] == value).to_numpy()


def _is_telling(one: Measured) -> bool:
    """Within a column, that column alone gives only what the folds' fits differ by."""
    return one.measure.removeprefix("auroc_within_") + "_alone" not in (one.method, one.over)


def _in_use(
    scored: pd.DataFrame, wrong: np.ndarray, groups: np.ndarray, rows: np.ndarray, risk: float | None
) -> Iterator[tuple[str, Estimate]]:
    """What the detector would do to these rows. Those that it cannot score count too, since it accepts none."""
    if risk is not None:
        accepted = scored.accept.to_numpy(bool)
        yield "accepted_at_risk", (estimate := share_among(accepted, rows, groups))
        yield "error_rate_at_risk", share_among(wrong, rows & accepted, groups)
        yield "promised_risk", Estimate(estimate.n, estimate.smallest, 100 * risk)
    for note in sorted(set(scored.note) - {""}):
        yield f"note_{note}", share_among((scored.note == note).to_numpy(), rows, groups)
