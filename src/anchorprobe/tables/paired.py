"""A run's main figures with their intervals, and how two runs differ in them on the test rows that they share."""

from collections.abc import Iterator

import pandas as pd

from anchorprobe.stats.estimates import (
    Estimate,
    bootstrapped,
    fewer_groups,
    mean,
    paired_shares,
    resamples,
    share,
    weighted_auroc,
)
from anchorprobe.stats.groups import group_numbers, grouped_by
from anchorprobe.tables.claims import main_effects
from anchorprobe.tables.results import Results
from anchorprobe.tables.rows import Row, row

HEADINGS = {"accuracy": "Right", "auroc": "AUROC", "q_share": "Q-Anchored", "excess": "Flips over the control"}


def main_measures(results: Results) -> Iterator[Row]:
    """The `main_effects`, and the shares of test answers that are right and that each cut flips."""
    yield from main_effects(results)
    rows = _per_sample(results)
    for measure in ("accuracy", "q_share", "control_share"):
        yield row(measure, share(rows[measure]), uses_probe=uses_probe(measure))


def uses_probe(measure: str) -> bool:
    return measure != "accuracy"


def differences(run: Results, other: Results, ending: str = "") -> list[Row]:
    """A row per measure, with that `ending` to its name: `run` minus `other`, each at its own best layer."""
    own, theirs = _per_sample(run), _per_sample(other)
    shared = own.index.intersection(theirs.index)
    with grouped_by(run.groups):
        found = _differences(own.loc[shared], theirs.loc[shared])
    return [row(name + ending, one, uses_probe=uses_probe(name), other_run=other) for name, one in found.items()]


def _per_sample(results: Results) -> pd.DataFrame:
    best, control = results.best, results.knockout.query(f"condition == 'random' and layer == {results.layer}")
    excess = (100.0 * best.flipped - 100.0 * control.flipped).where(best.matched)
    columns = {"accuracy": best.correct, "q_share": best.flipped, "control_share": control.flipped}
    return pd.DataFrame(columns | {"excess": excess, "logit": best.logit_before})


def _differences(own: pd.DataFrame, theirs: pd.DataFrame) -> dict[str, Estimate]:
    found = {"accuracy": paired_shares(own.accuracy, theirs.accuracy)}
    groups, wrong = group_numbers(own.accuracy), [~one.accuracy.to_numpy(bool) for one in (own, theirs)]
    smallest = min(fewer_groups(labels, groups) for labels in wrong)
    found["auroc"] = Estimate(len(own), 0)
    if smallest:  # each run has its own answers and labels, and a resample draws the same questions for both
        first, second = (
            weighted_auroc(labels, one.logit.to_numpy(), resamples(groups))
            for labels, one in zip(wrong, (own, theirs), strict=True)
        )
        found["auroc"] = bootstrapped(first - second, len(own), smallest)
    return found | {"q_share": paired_shares(own.q_share, theirs.q_share), "excess": mean(own.excess - theirs.excess)}
