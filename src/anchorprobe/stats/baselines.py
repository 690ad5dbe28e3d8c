"""What can be told of an answer without a detector: from its length, its text, or the value of one column.

Each baseline is fitted once for every row of `fitted` [fits, rows], on the rows that it marks, and returns the scores
of all rows as [fits, rows]. A higher score means a wrong answer.
"""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from anchorprobe.stats.estimates import auroc

# The methods of a study that a card or a summary may name as the strongest baseline. None needs a further pass.
BASELINES = ["length", "text_only", "token_min", "token_mean", "question_only", "overlap"]
FOLDS = 5
MOST_TEXTS = 5000  # rows from which `text_only` learns, and which it holds as n-grams at once


def folds_of(wrong: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """A number for each row's fold. A group stays together, and the folds get about the same share of wrong answers."""
    numbers = pd.factorize(groups, sort=True)[0]
    shares = np.bincount(numbers, wrong) / np.bincount(numbers)
    order = np.lexsort([np.random.default_rng(0).random(len(shares)), shares])
    return order.argsort()[numbers] % FOLDS


def other_folds(folds: np.ndarray) -> np.ndarray:
    """The `fitted` that leaves out each fold in turn."""
    return folds != np.arange(folds.max() + 1)[:, None]


def out_of_fold(values: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """[rows]: of `values` [fits, rows], each row's from the fit that left it out."""
    return values[folds, np.arange(len(folds))]


def nested(baseline: Callable[[np.ndarray], np.ndarray], folds: np.ndarray) -> np.ndarray:
    """[folds, rows]: scores from fits that have seen neither that fold nor the row's own.

    A baseline that overfits needs these to choose each fold's cut-off.
    """
    fitted = other_folds(folds)
    first, second = np.triu_indices(len(fitted))
    fits = np.zeros((len(fitted), len(fitted)), int)
    fits[first, second] = fits[second, first] = np.arange(len(first))
    return baseline(fitted[first] & fitted[second])[fits[:, folds], np.arange(len(folds))]


def length(responses: Sequence[str], wrong: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """The rank of the answer's characters, in the direction that the fitted rows show."""
    ranks = pd.Series(list(map(len, responses))).rank().to_numpy() - (len(wrong) + 1) / 2
    return np.array([-ranks if auroc(wrong[rows], ranks[rows]) < 50 else ranks for rows in fitted])


def value_alone(values: np.ndarray, wrong: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """The rank of each of the `values`, which are numbers from 0, by its share of wrong answers.

    The shares themselves would be lowest for the folds that have most wrong answers, and so score below their worth.
    """
    found = []
    for rows in fitted:
        errors, counts = (np.bincount(values, rows * each) for each in (wrong, 1))
        shares = (errors + errors.sum() / max(1, counts.sum())) / (counts + 1)  # a value that is new gets that of all
        found.append(pd.Series(shares).rank().to_numpy()[values])
    return np.array(found)


def text_only(texts: Sequence[Sequence[str]], wrong: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """The log-odds of a logistic regression on the character n-grams of some columns of `texts`.

    Both classes weigh the same, so the fits' scores can be pooled. A fit that lacks one gives 0 for all rows.
    """
    from scipy.sparse import csr_matrix, hstack
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression

    order = np.random.default_rng(0).permutation(len(wrong))
    first, *later = np.split(order, range(MOST_TEXTS, len(order), MOST_TEXTS))
    columns = [column for own in texts if "".join((column := np.array(own, object))[first]).strip()]
    grams = [TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True) for _ in columns]
    scores = np.zeros(fitted.shape)
    if not columns:
        return scores
    features = csr_matrix(hstack([one.fit_transform(own[first]) for one, own in zip(grams, columns, strict=True)]))
    weight, bias = np.zeros((features.shape[1], len(fitted))), np.zeros(len(fitted))
    for number, rows in enumerate(fitted[:, first]):
        if len(set(labels := wrong[first][rows])) == 2:
            model = LogisticRegression(class_weight="balanced", solver="liblinear", random_state=0)
            model.fit(features[rows], labels)
            weight[:, number], bias[number] = model.coef_[0], model.intercept_[0]
    scores[:, first] = (features @ weight + bias).T
    for block in later:
        features = hstack([one.transform(own[block]) for one, own in zip(grams, columns, strict=True)])
        scores[:, block] = (features @ weight + bias).T
    return scores
