"""The measures against scikit-learn, on rows that are written out as often as a resample draws them."""

import numpy as np
import pytest
from sklearn import metrics
from sklearn.calibration import calibration_curve

from anchorprobe.stats import baselines, estimates
from anchorprobe.stats.measures import Predictions, character_counts, compare

random = np.random.default_rng(0)
GROUPS, VALUES, WRONG = np.arange(90) // 3, random.integers(3, size=90), random.random(90) < 0.4
MARKED = [(random.random(12) < 0.4) & wrong for wrong in WRONG]


def made_up(skill):
    p = (0.053 + 0.1 * random.integers(7, size=90) + skill * WRONG).round(3)  # with ties
    return p, [(random.random(12) < 0.5) & (one > 0.5) for one in p]


def literal(p, flagged, rows):
    wrong, p, flags = WRONG[rows], p[rows], p[rows] > 0.5
    frequency, mean = calibration_curve(wrong, p, n_bins=10)
    pairs = (VALUES[rows][:, None] == VALUES[rows]) & wrong[:, None] & ~wrong
    marked, flagged = np.array(MARKED)[rows], np.array(flagged)[rows]
    return {
        "auroc": metrics.roc_auc_score(wrong, p),
        "auroc_within_kind": (np.sign(p[:, None] - p)[pairs].mean() + 1) / 2,
        "auprc": metrics.average_precision_score(wrong, p),
        "ece": np.average(abs(frequency - mean), weights=np.unique(p // 0.1, return_counts=True)[1]),
        "f1_answers": metrics.f1_score(wrong, flags),
        "precision": metrics.precision_score(wrong, flags),
        "recall": metrics.recall_score(wrong, flags),
        "accepted": 1 - flags.mean(),
        "error_rate": 1 - metrics.precision_score(~wrong, ~flags),
        "f1_characters": metrics.f1_score(marked, flagged, average="micro"),
        "iou": metrics.jaccard_score(marked, flagged, average="samples", zero_division=1),
    }


def predictions(p, flagged):
    return Predictions(p, p > 0.5, character_counts(MARKED, flagged), probabilities=True)


def compared(**methods):
    return {(one.method, one.name): one.estimate for one in compare(WRONG, GROUPS, methods, {"kind": VALUES})}


@pytest.fixture
def few_resamples(monkeypatch):
    monkeypatch.setattr(estimates, "RESAMPLES", 12)
    monkeypatch.setattr(estimates, "_draws", estimates._draws.__wrapped__)


@pytest.mark.parametrize("most_weights", [2**24, 400])
def test_figures_and_paired_intervals_are_scikit_learns(few_resamples, monkeypatch, most_weights):
    good, poor = made_up(0.3), made_up(0.1)
    drawn = [np.repeat(np.arange(90), weights.astype(int)) for weights in estimates.resamples(GROUPS)]
    first, second = ([literal(*one, rows) for rows in drawn] for one in (good, poor))
    monkeypatch.setattr(estimates, "MOST_WEIGHTS", most_weights)
    found = compared(good=predictions(*good), poor=predictions(*poor))
    for measure, value in first[0].items():
        gains = [100 * (one[measure] - other[measure]) for one, other in zip(first, second, strict=True)]
        assert found["good", measure].value == pytest.approx(100 * value), measure
        assert found["good", f"{measure}_over_poor"][2:] == pytest.approx(
            [gains[0], *np.percentile(gains[1:], [2.5, 97.5])]
        )


def test_a_difference_is_of_the_rows_that_both_methods_have():
    full, part = made_up(0.2)[0], made_up(0.2)[0]
    part[(known := random.random(90) < 0.7) == 0] = np.nan
    found = compared(full=Predictions(full), part=Predictions(part), none=Predictions(full * np.nan))
    gain = metrics.roc_auc_score(WRONG[known], full[known]) - metrics.roc_auc_score(WRONG[known], part[known])
    assert found["full", "auroc_over_part"].value == pytest.approx(100 * gain)
    assert (found["full", "auroc"].n, found["full", "auroc_over_part"].n) == (90, known.sum())
    assert {method for method, _ in found} == {"full", "part"}


def test_no_error_among_few_accepted_rows_is_no_certainty():
    flags = WRONG | (np.arange(90) > 20)
    errors = compared(one=Predictions(1.0 * flags, flags))["one", "error_rate"]
    assert errors.value == 0 and errors.ci_high > 15


def test_text_only_learns_words_but_gains_nothing_from_a_groups_own_label(monkeypatch):
    monkeypatch.setattr(baselines, "MOST_TEXTS", 250)
    groups = np.arange(300) // 5
    wrong, names = (random.random(60) < 0.5)[groups], np.array([random.bytes(5).hex() for _ in range(60)])[groups]

    def auroc(texts, groups):
        folds = baselines.folds_of(wrong, groups)
        scores = baselines.nested(lambda fitted: baselines.text_only([texts, [""] * 300], wrong, fitted), folds)
        return estimates.auroc(wrong, baselines.out_of_fold(scores, folds))

    assert auroc(names, groups) < 70 and auroc(names, np.arange(300)) > 95
    assert auroc(np.where(wrong, "perhaps", "surely"), groups) == 100


def test_nested_scores_have_seen_neither_the_fold_nor_the_row():
    folds = baselines.folds_of(WRONG, GROUPS)
    seen = baselines.nested(lambda fitted: np.array([[set(folds[rows])] * 90 for rows in fitted]), folds)
    assert all(seen[fold, row] == set(range(5)) - {fold, folds[row]} for fold, row in np.ndindex(seen.shape))
