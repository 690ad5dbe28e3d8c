"""The statistics against SciPy's."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from anchorprobe.s7_tables.curves import anchor_curve


def knockout(*layers):
    """Each layer is a list of (anchor, ΔP)."""
    rows = [("question", layer, *row) for layer, samples in enumerate(layers) for row in samples]
    return pd.DataFrame(rows, columns=["condition", "layer", "anchor", "delta_p"])


def test_intervals_equal_scipys():
    changes = np.random.default_rng(0).uniform(-90, -20, 12)
    row = anchor_curve(knockout([("Q", change) for change in changes] + [("A", 1.0)] * 28), "Q").iloc[0]
    assert (row.n, row.total, row.share, row.delta_p) == pytest.approx((12, 40, 30, changes.mean()))
    assert (row.ci_low, row.ci_high) == pytest.approx(tuple(stats.ttest_1samp(changes, 0).confidence_interval()))
    wilson = stats.binomtest(12, 40).proportion_ci(method="wilson")
    assert (row.share_low, row.share_high) == pytest.approx((100 * wilson.low, 100 * wilson.high))


def test_an_empty_group_is_missing_not_zero():
    curve = anchor_curve(knockout([("A", 1.0)], [("Q", -50.0)], [("Q", -10.0), ("Q", -90.0)]), "Q")
    assert list(curve.n) == [0, 1, 2] and list(curve.share) == [0, 100, 100]
    np.testing.assert_array_equal(curve.delta_p, [np.nan, -50, -50])
    np.testing.assert_array_equal(curve.ci_low, [np.nan, np.nan, -100])  # no ΔP lies below -100


def test_an_empty_subset_has_no_share():
    table = knockout([("Q", -50.0), ("A", 0.0)])
    row = anchor_curve(table, "Q", among=table.delta_p > 5).iloc[0]
    assert row.total == 0 and row[["delta_p", "share", "share_low", "share_high"]].isna().all()
