"""The interval of a difference between two excesses of the same samples."""

import numpy as np
import pandas as pd
import pytest

from anchorprobe.stats.estimates import paired_excess, paired_excesses
from anchorprobe.stats.groups import grouped_by


@pytest.mark.parametrize("wordings", [1, 4])
def test_it_covers_the_truth_as_often_as_it_says(wordings):
    draw, rates, covered = np.random.default_rng(0), np.array([0.5, 0.2, 0.3, 0.2]), []
    for _ in range(400):
        flips = (draw.random((4, 60)) < rates[:, None]).repeat(wordings, 1).astype(int)
        with grouped_by(pd.Series(np.arange(60).repeat(wordings))):
            found = paired_excesses(pd.Series(flips[0] - flips[1]), pd.Series(flips[2] - flips[3]))
        covered.append(found.ci_low < 20 < found.ci_high)
    assert 0.92 < np.mean(covered) < 0.98


def test_it_neither_collapses_nor_stops_at_a_hundred_points():
    excess = np.tile([1, 0, 0, -1, 1], 10)
    assert paired_excesses(excess, 0 * excess) == paired_excess(excess)
    assert paired_excesses(excess, excess).ci_high > 0
    assert paired_excesses(np.ones(50), -np.ones(50)).ci_low > 150
