"""Intervals on clustered data: against a literal jackknife, and by how often they cover the truth."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from anchorprobe.detectors.decision import risk_bounds
from anchorprobe.probes.crossfit import folds
from anchorprobe.stats.estimates import mean, share
from anchorprobe.stats.groups import grouped_by, jackknife
from anchorprobe.tables.curves import anchor_curve, excess_over_control
from benchmarks.coverage import coverage

DRAW = np.random.default_rng(0)
GROUPS = pd.Series(DRAW.integers(12, size=80), [f"s{n}" for n in range(80)])
VALUES = pd.Series(DRAW.normal(size=12)[GROUPS] + DRAW.normal(size=80) / 3, GROUPS.index)


def test_the_error_is_that_of_leaving_out_each_group():
    cells = np.arange(80) % 2
    found = jackknife(VALUES, GROUPS, cells, 3)
    for cell in (0, 1):
        own, groups = VALUES[cells == cell], GROUPS[cells == cell]
        means = np.array([own[groups != group].mean() for group in groups.unique()])
        assert found.error[cell] == pytest.approx(np.sqrt((len(means) - 1) * means.var()))
    assert found.n[2] == 0 and np.isnan(found.mean[2])
    assert jackknife(VALUES, range(80)).error[0] == pytest.approx(stats.sem(VALUES))


def test_repeating_every_row_adds_no_certainty():
    once = VALUES.reset_index(drop=True)
    with grouped_by(pd.Series(np.arange(400) // 5)):
        repeated = once.repeat(5).reset_index(drop=True)
        means, shares, without_ids = mean(repeated), share(repeated > 0), mean(repeated.to_numpy())
    assert means[1:] == pytest.approx(mean(once)[1:]) == without_ids[1:]
    assert shares[1:] == pytest.approx(share(once > 0)[1:], abs=0.3)

    p, cutoffs = np.linspace(0, 1, 80), np.linspace(0, 1, 100)
    wrong = np.random.default_rng(1).random(80) < p / 2
    grouped, naive = (
        risk_bounds(cutoffs, p.repeat(5), wrong.repeat(5), 0.9, one) for one in (np.arange(400) // 5, None)
    )
    assert naive.min() < 0.7 * risk_bounds(cutoffs, p, wrong, 0.9).min() <= 0.7 * grouped.min() + 0.005


def test_the_curves_have_the_estimators_intervals():
    cut = pd.DataFrame({"id": GROUPS.index, "group": GROUPS, "layer": 0, "delta_p": VALUES, "matched": True})
    cut = cut.assign(condition="question", anchor=np.where(VALUES > 0, "Q", "A"))
    (row,) = anchor_curve(cut, "Q").itertuples()
    with grouped_by(GROUPS):
        assert (row.ci_low, row.ci_high) == pytest.approx(mean(VALUES[VALUES > 0])[3:])
        assert (row.share_low, row.share_high) == pytest.approx(share(VALUES > 0)[3:])
    both = pd.concat([cut, cut.assign(condition="random", anchor="A")])
    grouped, alone = (excess_over_control(one).iloc[0] for one in (both, both.assign(group=[*range(80)] * 2)))
    assert grouped.excess_high - grouped.excess_low > 2 * (alone.excess_high - alone.excess_low)


def test_no_group_straddles_folds():
    samples = pd.DataFrame({"question": GROUPS.index, "subject": "", "split": "train", "group": GROUPS.to_numpy()})
    fold = pd.Series(folds(samples, 0).numpy())
    assert fold.groupby(samples.group).nunique().max() == 1 < fold.nunique()


def test_intervals_cover_the_truth_only_if_they_know_the_groups():
    found = coverage(worlds=100, facts=40)
    assert (found["by groups"] >= 88).all() and (found["by rows"].drop("Q minus A") < 85).all(), found
