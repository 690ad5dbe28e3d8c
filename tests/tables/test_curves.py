"""The statistics against SciPy's."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from anchorprobe.tables.curves import anchor_curve, control_curves, excess_over_control


def knockout(*layers):
    """Each layer is a list of (anchor, ΔP)."""
    rows = [("question", layer, *row) for layer, samples in enumerate(layers) for row in samples]
    return pd.DataFrame(rows, columns=["condition", "layer", "anchor", "delta_p"]).assign(group=range(len(rows)))


def test_intervals_equal_scipys():
    changes = np.random.default_rng(0).uniform(-90, -20, 12)
    row = anchor_curve(knockout([("Q", change) for change in changes] + [("A", 1.0)] * 28), "Q").iloc[0]
    assert (row.n, row.total, row.share, row.delta_p) == pytest.approx((12, 40, 30, changes.mean()))
    assert (row.ci_low, row.ci_high) == pytest.approx(tuple(stats.ttest_1samp(changes, 0).confidence_interval()))
    wilson = stats.binomtest(12, 40).proportion_ci(method="wilson")
    assert (row.share_low, row.share_high) == pytest.approx((100 * wilson.low, 100 * wilson.high))


def test_the_control_is_averaged_over_the_groups_of_the_knockout_at_each_layer():
    rows = [
        *(("question", 0, name, anchor, -70.0) for name, anchor in zip("abc", "QQA", strict=True)),
        *(("question", 1, name, anchor, -70.0) for name, anchor in zip("abc", "AAQ", strict=True)),
        *(("random", layer, *one) for layer in (0, 1) for one in [("c", "Q", -60.0), ("a", "A", -2), ("b", "A", -4)]),
    ]
    curves = control_curves(
        pd.DataFrame(rows, columns=["condition", "layer", "id", "anchor", "delta_p"]).assign(group=range(12))
    )
    found = list(curves[["anchor", "layer", "n", "delta_p"]].itertuples(index=False, name=None))
    assert found == [("Q", 0, 2, -3), ("Q", 1, 1, -60), ("A", 0, 1, -60), ("A", 1, 2, -3)]


def test_an_empty_group_is_missing_not_zero():
    curve = anchor_curve(knockout([("A", 1.0)], [("Q", -50.0)], [("Q", -10.0), ("Q", -90.0)]), "Q")
    assert list(curve.n) == [0, 1, 2] and list(curve.share) == [0, 100, 100]
    np.testing.assert_array_equal(curve.delta_p, [np.nan, -50, -50])
    np.testing.assert_array_equal(curve.ci_low, [np.nan, np.nan, -100])  # no ΔP lies below -100


def test_an_empty_subset_has_no_share():
    table = knockout([("Q", -50.0), ("A", 0.0)])
    row = anchor_curve(table, "Q", among=table.delta_p > 5).iloc[0]
    assert row.total == 0 and row[["delta_p", "share", "share_low", "share_high"]].isna().all()


def paired(question, control, matched=True):
    """Each argument is [layers, samples] of whether the verdict flipped."""
    rows = [
        (condition, layer, sample, "AQ"[int(flip)], matched)
        for condition, flips in [("question", question), ("random", control)]
        for (layer, sample), flip in np.ndenumerate(flips)
    ]
    return pd.DataFrame(rows, columns=["condition", "layer", "id", "anchor", "matched"]).eval("group = id")


def test_the_excess_interval_covers_the_truth():
    """Each layer is one repeat of an experiment in which 20% flip, and 12% of the same samples under the control."""
    draws = np.random.default_rng(0).random((400, 200))
    found = excess_over_control(paired(draws < 0.2, (draws > 0.1) & (draws < 0.22)))
    assert found.excess.mean() == pytest.approx(8, abs=0.3)
    assert 0.92 < ((found.excess_low < 8) & (found.excess_high > 8)).mean() < 0.98


def test_the_excess_counts_only_matched_rows():
    flips = [[1, 1, 1, 0, 0]], [[1, 0, 0, 1, 0]]
    assert list(excess_over_control(paired(*flips)).iloc[0, :5]) == [0, 5, 2, 1, 20]
    none = excess_over_control(paired(*flips, matched=False)).iloc[0]
    assert none.n == 0 and none[["excess", "excess_low", "excess_high"]].isna().all()
