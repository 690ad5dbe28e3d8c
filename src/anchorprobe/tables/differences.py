"""Each run's main figures with their intervals, and how two models differ in them on the questions that they share."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from anchorprobe.stats.estimates import Estimate, bootstrapped, mean, paired_shares, resamples, share, weighted_auroc
from anchorprobe.stats.groups import group_numbers, grouped_by
from anchorprobe.tables.results import Results
from anchorprobe.tables.rows import Row, row

COLUMNS = ["dataset", "model", "other_model", "measure", "n", "value", "ci_low", "ci_high", "too_few"]


def shares(results: Results) -> Iterator[Row]:
    """At the best layer, the shares of test answers that are right and that each cut flips."""
    rows = _per_sample(results)
    for measure in ("accuracy", "q_share", "control_share"):
        yield row(measure, share(rows[measure]))


def differences_table(runs: Sequence[Results], fewest: int) -> pd.DataFrame:
    """A row per dataset, pair of models and measure: `model` minus `other_model`, each at its own best layer."""
    rows, tested = [], [(run, _per_sample(run)) for run in runs]
    for (run, own), (other, theirs) in combinations(tested, 2):
        if run.paths.dataset == other.paths.dataset:
            shared = own.index.intersection(theirs.index)
            with grouped_by(run.groups):
                found = _differences(own.loc[shared], theirs.loc[shared])
            keys = run.paths.dataset, run.paths.model, other.paths.model
            rows += [(*keys, name, one.n, *one[2:], one.smallest < fewest) for name, one in found.items()]
    return pd.DataFrame(rows, columns=COLUMNS)


def _per_sample(results: Results) -> pd.DataFrame:
    best, control = results.best, results.knockout.query(f"condition == 'random' and layer == {results.layer}")
    excess = (100.0 * best.flipped - 100.0 * control.flipped).where(best.matched)
    columns = {"accuracy": best.correct, "q_share": best.flipped, "control_share": control.flipped}
    return pd.DataFrame(columns | {"excess": excess, "logit": best.logit_before})


def _differences(own: pd.DataFrame, theirs: pd.DataFrame) -> dict[str, Estimate]:
    found = {"accuracy": paired_shares(own.accuracy, theirs.accuracy)}
    groups, wrong = group_numbers(own.accuracy), [~one.accuracy.to_numpy(bool) for one in (own, theirs)]
    smallest = min(len(np.unique(groups[side])) for labels in wrong for side in (labels, ~labels))
    found["auroc"] = Estimate(len(own), 0)
    if smallest:  # each model has its own answers and labels, and a resample draws the same questions for both
        first, second = (
            weighted_auroc(labels, one.logit.to_numpy(), resamples(groups))
            for labels, one in zip(wrong, (own, theirs), strict=True)
        )
        found["auroc"] = bootstrapped(first - second, len(own), smallest)
    return found | {"q_share": paired_shares(own.q_share, theirs.q_share), "excess": mean(own.excess - theirs.excess)}
