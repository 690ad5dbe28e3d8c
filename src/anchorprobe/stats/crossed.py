"""Splits a probe's logits into what the question alone gives, what the answer alone gives, and their match."""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import splu

from anchorprobe.stats.estimates import resamples

PARTS = ["question", "answer", "match"]


def split_logits(
    questions: np.ndarray, answers: np.ndarray, logits: np.ndarray, own_answers: np.ndarray, own_logits: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Fit logit = question + answer to swapped pairs by least squares. What is left of an own pair is its match.

    `questions` and `answers` number the swapped pairs, whose `logits` are [pairs, layers]. `own_answers` and
    `own_logits` have a row for each question.

    Returns PARTS as [3, questions, layers], and a number for each question's set of pairs that are linked by swaps.
    Effects can be compared only within such a set. It is -1 if the question and its answer are not in one.
    """
    count = len(own_answers)
    size, pairs = count + max(answers.max(initial=0), own_answers.max(initial=0)) + 1, np.arange(len(questions))
    ends = np.r_[pairs, pairs], np.r_[questions, count + answers]
    design = sparse.csr_array((np.ones(2 * len(pairs)), ends), shape=(len(pairs), size))
    normal = design.T @ design
    linked = connected_components(normal, directed=False)[1]
    effects = np.zeros((size, logits.shape[1]))
    free = np.flatnonzero(pd.Series(linked).duplicated())  # the first of each set stays at zero
    if len(free):
        effects[free] = splu(normal[free][:, free].tocsc()).solve((design.T @ logits)[free])
    question, answer = effects[:count], effects[count + own_answers]
    sets = np.where(linked[:count] == linked[count + own_answers], linked[:count], -1)
    return np.stack([question, answer, own_logits - question - answer]), sets


def gaps(parts: np.ndarray, wrong: np.ndarray, sets: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """[resamples, 3, layers]: how much higher each part is for wrong answers than for right ones of the same set.

    That is the slope of a regression on `wrong` with a constant for each set. The first resample is the sample.
    """
    weights = resamples(groups).astype(float)
    members = np.eye(sets.max() + 1)[sets]
    usual = (weights * wrong) @ members / np.maximum(1, weights @ members)
    contrast = weights * (wrong - usual[:, sets])
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.moveaxis(contrast @ parts, 0, 1) / (contrast @ wrong)[:, None, None]
