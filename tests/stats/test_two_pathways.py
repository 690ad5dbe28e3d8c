"""The test of two pathways and its parts, in worlds whose truth is known. `benchmarks.calibration` has the rates."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special, stats

from anchorprobe import AnchorprobeError, two_pathways
from anchorprobe.stats.clusters import Clusters
from anchorprobe.stats.dip import dip_statistic
from anchorprobe.stats.mixtures import Accounts, unimodal
from anchorprobe.stats.one_mechanism import one_mechanism
from benchmarks.worlds import ONE, TWO, answers


def test_one_mechanism_is_seldom_called_two():
    p_values = [
        two_pathways(*world.draw(seed)[:2], clusters=[answers(450)] * world.clustered).p_value
        for world in ONE.values()
        for seed in range(2)
    ]
    assert np.mean(np.less(p_values, 0.05)) <= 0.08


def test_loud_noise_does_not_turn_a_bent_line_into_two():
    world = ONE["graded, lower for low logits"]
    p_values = [two_pathways(*world.draw(seed, loudness=0.6)[:2]).p_value for seed in range(80_000, 80_016)]
    assert np.sum(np.less(p_values, 0.05)) <= 1


@pytest.mark.parametrize("name", ["20% depend on the question", "50%, mostly those with low logits"])
def test_two_mechanisms_are_found_with_their_members(name):
    before, after, kept = TWO[name].draw(0)
    found, depends = two_pathways(before, after), kept < 0.5
    assert found.p_value < 0.01 and found.power > 0.8
    assert found.q_interval[0] < depends.mean() < found.q_interval[1] < found.q_interval[0] + 0.15
    assert found.a_interval[0] < found.a_share == 1 - found.q_share < found.a_interval[1]
    assert (found.q_kept, found.a_kept) == pytest.approx((0, 1), abs=0.1)
    assert ((found.p_question > 0.5) == depends).mean() > 0.88


def test_the_power_is_low_where_noise_would_hide_two_groups():
    world = ONE["the same share for all"]
    assert two_pathways(*world.draw(0, 60, loudness=0.8)[:2]).power < 0.4
    assert two_pathways(*world.draw(0)[:2]).power > 0.8


def test_worlds_err_together_as_the_samples_do():
    random, shared = np.random.default_rng(0), answers(2000)
    draws = random.exponential(size=(400, 2000))
    for correlation in (0, 0.6):
        errors = correlation**0.5 * random.normal(size=250)[shared] + (1 - correlation) ** 0.5 * random.normal(
            size=2000
        )
        clusters = Clusters.measured([shared], stats.expon.ppf(stats.norm.cdf(errors)), draws)
        worlds = stats.norm.ppf(stats.expon.cdf(clusters.worlds(draws, 20, random)))
        assert np.mean(worlds[:, ::8] * worlds[:, 1::8]) == pytest.approx(correlation, abs=0.08)
        assert worlds.std() == pytest.approx(1, abs=0.05)


def test_clusters_hide_no_groups_and_large_ones_are_refused():
    before, after, _ = TWO["50%, noise that is alike for one answer"].draw(0)
    assert two_pathways(before, after, clusters=[answers(450)]).p_value < 0.05
    with pytest.raises(AnchorprobeError, match="One cluster has 225 samples"):
        two_pathways(before, after, clusters=[np.arange(450) % 2])
    with pytest.raises(AnchorprobeError, match="list of lists"):
        two_pathways(range(30), range(30), clusters=list(range(30)))


def test_as_many_samples_as_are_said_to_be_needed_have_the_power():
    world = ONE["the same share for all"]
    few = two_pathways(*world.draw(2, 100, loudness=0.45)[:2])
    assert few.power < 0.6 and few.needed > 120
    assert two_pathways(*world.draw(2, few.needed, loudness=0.45)[:2]).power >= 0.55


def test_the_logits_units_and_container_change_nothing():
    before, after, _ = TWO["50%"].draw(1, 80, loudness=0.1)
    found, again = two_pathways(before, after), two_pathways(list(3 - 40 * -before), torch.tensor(3 + 40 * after))
    assert found.p_value == again.p_value < 0.05
    np.testing.assert_allclose(found.p_question, again.p_question, atol=1e-3)


@pytest.mark.parametrize("kept", [0, 0.5, 1])
def test_a_knockout_without_noise_is_one_mechanism(kept):
    before = np.random.default_rng(0).normal(size=100).round(1)
    found = two_pathways(before, kept * before)
    assert found.p_value > 0.05 and np.isfinite([*found.p_question, *found.q_interval, found.power]).all()


@pytest.mark.parametrize(
    ("before", "after", "message"),
    [
        (range(30), range(29), "shapes"),
        (np.ones((30, 2)), np.ones((30, 2)), "of one layer"),
        (range(5), range(5), "20 samples or more"),
        (range(30), [np.inf, np.nan, *range(28)], "2 of the samples"),
        (np.ones(30), range(30), "are equal"),
        (["a"] * 30, range(30), "as numbers"),
    ],
)
def test_bad_logits_are_refused(before, after, message):
    with pytest.raises(AnchorprobeError, match=message):
        two_pathways(before, after)


def test_a_fits_likelihood_is_that_of_its_mixture():
    before, after, _ = TWO["20%, heavy tails"].draw(0, 200)
    before, after = stats.zscore(before), stats.zscore(after).astype(np.float32)[None]
    accounts = Accounts(before, 5)
    heaps, fixed = accounts.two_heaps(after)
    for fit in (heaps, fixed, accounts.one_peak(after, heaps)):
        parts = [
            prior
            * stats.t.pdf(after, 5, fit.base + at * fit.gap, np.exp((fit.noise + fit.widening * at.clip(0, 1)) / 2))
            for at, prior in zip(fit.places, fit.prior[0], strict=True)
        ]
        assert fit.likelihood[0] == pytest.approx(np.log(sum(parts)).sum(), abs=0.01)
        np.testing.assert_allclose(fit.prior.sum(1), 1, atol=1e-5)


@given(st.lists(st.integers(1, 30), min_size=2, max_size=8))
def test_the_unimodal_shares_are_the_best_of_every_mode(counts):
    shares = np.array(counts) / sum(counts)
    candidates = [
        np.r_[
            optimize.isotonic_regression(shares[:at]).x, optimize.isotonic_regression(shares[at:], increasing=False).x
        ]
        for at in range(1, len(counts))
    ]
    best = max(shares @ np.log(candidate) for candidate in candidates)
    assert shares @ np.log(unimodal(np.array([counts], float))[0]) == pytest.approx(best, abs=1e-6)


def literal_dip(sample):
    """For each possible mode, a linear programme for the nearest function, convex before it and concave after."""
    x, counts = np.unique(sample, return_counts=True)
    top, found = counts.cumsum() / len(sample), []
    for mode in range(len(x)):
        at = np.insert(x, mode, x[mode])  # the mode comes twice, since the function may jump there
        low, high = np.insert(top, mode, top[mode] - counts[mode] / len(sample)), top - counts / len(sample)
        high = np.insert(high, mode + 1, top[mode])
        value, gap = np.eye(len(at) + 1)[:-1], np.eye(len(at) + 1)[-1]
        rows, bounds = [*(value - gap), *(-value - gap), *(value[:-1] - value[1:])], [*high, *-low]
        for sign, side in [(1, range(mode + 1)), (-1, range(mode + 1, len(at)))]:
            slopes = [(value[j] - value[i]) / (at[j] - at[i]) for i, j in itertools.pairwise(side)]
            rows += [sign * (first - second) for first, second in itertools.pairwise(slopes)]
        found.append(optimize.linprog(gap, rows, np.pad(bounds, (0, len(rows) - len(bounds)))).fun)
    return min(found)


@pytest.mark.parametrize("seed", range(12))
def test_the_dip_is_its_definition(seed):
    draw = np.random.default_rng(seed)
    sample = draw.normal(seed % 5 * draw.integers(2, size=16)).round(seed % 3 * 2)
    assert dip_statistic(sample) == pytest.approx(literal_dip(sample), abs=1e-6)


def test_one_mechanism_predicts_its_own_world_and_not_one_with_two():
    def misses(world):
        before, after, _ = world.draw(3, 20_000)
        flips, fit = (before > 0) != (after > 0), one_mechanism(before, after)
        change = 100 * np.sign(before) * (special.expit(after) - special.expit(before))
        return np.abs(np.subtract(fit[3:], [100 * flips.mean(), change[flips].mean(), change[~flips].mean()])).max()

    assert misses(ONE["the same share for all"]) < 1 and misses(TWO["50%"]) > 3
    assert np.isnan(one_mechanism(np.array([-2.0, 1, 3]), np.array([-2.0, 1, 3])).q_delta_p)
