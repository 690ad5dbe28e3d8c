"""From the scores of a response's tokens to runs of its words."""

from bisect import bisect_left
from itertools import groupby

import numpy as np
import pandas as pd

from anchorprobe.long_answers.sentences import sentences
from anchorprobe.text import Span, words


def offsets_of(sample: pd.Series) -> np.ndarray:
    """[tokens, 2]: each one's characters in the response."""
    return np.array(list(sample.answer_offsets), dtype=int).reshape(-1, 2)


def characters(spans: list[Span], length: int) -> np.ndarray:
    """[length]: whether each character lies in one of the spans."""
    inside = np.zeros(length, bool)
    for start, end in spans:
        inside[start:end] = True
    return inside


def marked_counts(sample: pd.Series) -> np.ndarray:
    """[tokens]: how many of each one's characters are marked."""
    counts, (starts, ends) = np.r_[0, characters(sample.spans, len(sample.response)).cumsum()], offsets_of(sample).T
    return counts[ends] - counts[starts]


def runs_of_words(sample: pd.Series, p: np.ndarray, cutoff: float) -> pd.DataFrame:
    """Each sentence, parted where its words cross the cut-off. A run has the highest `p` [tokens] in it."""
    response, rows = sample.response, []
    by_character = np.zeros(len(response))
    for (start, end), value in zip(offsets_of(sample).tolist(), p, strict=True):
        by_character[start:end] = np.maximum(by_character[start:end], value)
    scored = [(word.start, word.end, by_character[word.start : word.end].max()) for word in words(response)]
    starts = [start for start, _, _ in scored]
    for first, last in sentences(response):
        sentence = scored[bisect_left(starts, first) : bisect_left(starts, last)]
        for flagged, group in groupby(sentence, lambda word: bool(word[2] > cutoff)):
            own = list(group)
            start, end = own[0][0], own[-1][1]
            rows.append((start, end, response[start:end], max(value for _, _, value in own), flagged))
    types = {"start": int, "end": int, "text": "str", "p_hallucination": float, "flagged": bool}
    return pd.DataFrame(rows, columns=list(types)).astype(types)


def flagged_spans(sample: pd.Series, p: np.ndarray, cutoff: float) -> list[list[int]]:
    return runs_of_words(sample, p, cutoff).query("flagged")[["start", "end"]].to_numpy().tolist()


def best_cutoff(scores: np.ndarray, hits: np.ndarray, sizes: np.ndarray) -> float:
    """The cut-off with the highest F1, where flagging a score flags `sizes` units, of which `hits` are marked."""
    values, places = np.unique(scores, return_inverse=True)
    found, flagged = (np.bincount(places, counts)[::-1].cumsum()[::-1] for counts in (hits, sizes))
    best = int(np.argmax(found / np.maximum(1, flagged + hits.sum())))
    return float(values[best - 1 : best + 1].mean() if best else np.nextafter(values[0], -np.inf))


def character_cutoff(samples: pd.DataFrame, p: list[np.ndarray]) -> float:
    """That with the best F1 of these samples' characters."""
    rows = [sample for _, sample in samples.iterrows()]
    sizes = np.concatenate([np.diff(offsets_of(sample))[:, 0] for sample in rows])
    return best_cutoff(np.concatenate(p), np.concatenate(list(map(marked_counts, rows))), sizes)
