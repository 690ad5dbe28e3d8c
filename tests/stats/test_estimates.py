"""Statistics against other libraries, intervals by their coverage, and the rule for claims."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import cohen_kappa_score, roc_auc_score

from anchorprobe.stats.estimates import combine, kappa, mean, ranking, resamples, share, weighted_auroc
from anchorprobe.study.registry import load_registry
from anchorprobe.tables.claims import judge_claims
from anchorprobe.tables.rows import density, dip


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 4)), max_size=30))
def test_auroc_and_kappa_equal_scikit_learns_with_ties(rows):
    labels, scores = np.array([(True, 1), (False, 2), *rows]).T
    assert ranking(labels, scores).value == pytest.approx(100 * roc_auc_score(labels, scores))
    assert kappa(labels, scores > 1).value == pytest.approx(cohen_kappa_score(labels, scores > 1))
    weights = resamples(np.arange(len(labels)))[1:2] + 1
    expected = 100 * roc_auc_score(labels, scores, sample_weight=weights[0])
    assert weighted_auroc(labels.astype(bool), scores, weights)[0] == pytest.approx(expected)


def test_shares_and_means_equal_scipys():
    assert share([True] * 3 + [False] * 17)[3:] == pytest.approx(
        100 * np.array(stats.binomtest(3, 20).proportion_ci(method="wilson"))
    )
    assert mean([1, 4, np.nan, 9])[3:] == pytest.approx(stats.ttest_1samp([1, 4, 9], 0).confidence_interval())
    assert np.isnan([share([]).value, mean([]).value, mean([2]).ci_low, ranking([True], [1]).value]).all()


def test_intervals_cover_the_truth_about_95_times_in_100():
    draw, covered = np.random.default_rng(0), []
    for _ in range(200):
        labels = draw.random(120) < 0.3
        weak, strong = draw.normal(labels), draw.normal(2 * labels)
        true_weak, true_strong = 100 * stats.norm.cdf(np.array([1, 2]) / np.sqrt(2))
        cases = [
            (ranking(labels, weak), true_weak),
            (ranking(labels, strong, minus=weak), true_strong - true_weak),
            (combine([share(draw.random(30) < 0.9), share(draw.random(80) < 0.2)], [1, -1]), 70),
            (combine([mean(draw.normal(2, 3, 25)), mean(draw.normal(4, 1, 60))], [0.5, 0.5]), 3),
        ]
        covered.append([estimate.ci_low < truth < estimate.ci_high for estimate, truth in cases])
    assert all(0.9 < rate < 0.99 for rate in np.mean(covered, axis=0))


def test_the_dip_tells_two_peaks_from_one_and_a_tail():
    draw = np.random.default_rng(0)
    assert dip("", pd.Series(draw.normal(5 * (draw.random(300) < 0.4))))["p_value"] < 0.01
    assert dip("", pd.Series(draw.exponential(size=300)))["p_value"] > 0.05
    assert dip("", pd.Series(np.zeros(300)))["p_value"] > 0.05


def test_a_density_holds_every_sample_in_its_range():
    rows = pd.DataFrame(density("", pd.Series([0, 1, 2, 4, 4, 9]), np.array([0, 2, 4])))
    assert list(rows["count"]) == [2, 3] and (rows.value * 2).sum() == pytest.approx(500 / 6)


@pytest.mark.parametrize(
    ("measure", "intervals", "verdict"),
    [
        ("accuracy", [(1, 9, False)], "supported"),
        ("accuracy", [(-1, 9, False)], "not supported"),
        ("accuracy", [(-1, 9, False), (-1, 9, False)], "supported"),
        ("accuracy", [(-9, -1, False)], "not supported"),
        ("accuracy", [(50, 60, True)], "too few samples"),
        ("accuracy", [(50, 60, True), (-1, 9, False)], "not supported"),
        ("refusal_rate", [(-9, -1, False)], "supported"),
        ("refusal_rate", [(1, 9, False)], "not supported"),
    ],
)
def test_the_rule_for_claims(measure, intervals, verdict):
    table = pd.DataFrame(intervals, columns=["ci_low", "ci_high", "too_few"]).eval("value = (ci_low + ci_high) / 2")
    table = table.assign(
        dataset=table.index,
        model="m",
        condition="question",
        measure=measure,
        answers="study",
        subset="all",
        group="Q-A",
        best=True,
        n=50,
    )
    listed = [(name if name == "knowledge_boundary" else None, claim) for name, claim in load_registry().claims()]
    claims = (
        judge_claims(listed, {"knowledge_boundary": table}, ["m"]).query("test == 'paper'").set_index("claim").verdict
    )
    assert claims[{"accuracy": "accuracy", "refusal_rate": "refusals"}[measure]] == verdict
    assert (claims.popularity, claims.saliency) == ("too few samples", "not run")
