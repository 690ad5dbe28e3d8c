"""The promise of a threshold, in worlds whose true risk is known."""

from contextlib import suppress

import numpy as np
import pytest

from anchorprobe import AnchorprobeError
from anchorprobe.detectors.decision import candidates, find_threshold, risk_bounds


def outcomes(chance, true_risk, rows=600):
    """For each of many samples that gives a threshold: the true risk below it, and the share that it accepts."""
    draw, found = np.random.default_rng(0), []
    for _ in range(300):
        p, cutoffs = draw.random(rows), candidates(draw.random(100))
        with suppress(AnchorprobeError):
            cutoff, accepted = find_threshold(cutoffs, p, draw.random(rows) < chance(p), 0.1, 0.9)
            found.append((true_risk(cutoff), accepted))
    return np.array(found).reshape(-1, 2).T


def test_the_promise_holds_and_is_worth_having():
    risks, accepted = outcomes(lambda p: p**3, lambda cutoff: cutoff**3 / 4)
    assert len(risks) > 290 and (risks > 0.1).sum() <= 30 and accepted.mean() > 0.6  # the most possible is 0.74


def test_scores_that_know_nothing_get_no_promise_just_below_their_risk():
    assert len(outcomes(lambda p: 0.101, lambda _: 0.101)[0]) <= 30


def test_the_lowest_risk_is_named_and_can_be_had():
    draw = np.random.default_rng(1)
    p, wrong, cutoffs = draw.random(200), draw.random(200) < 0.4, candidates(draw.random(50))
    lowest = np.ceil(1000 * risk_bounds(cutoffs, p, wrong, 0.9).min()) / 1000
    with pytest.raises(AnchorprobeError, match=f"lowest risk that can be had is {lowest:g}"):
        find_threshold(cutoffs, p, wrong, lowest - 0.002, 0.9)
    assert find_threshold(cutoffs, p, wrong, lowest, 0.9).accepted > 0
    with pytest.raises(AnchorprobeError, match="between 0 and 1"):
        find_threshold(cutoffs, p, wrong, 10, 0.9)
