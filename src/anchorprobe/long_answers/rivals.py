"""Ways to find unsupported words without a language model. Each gives a score for every token, and for the answer."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

from anchorprobe.labels.entailed import Entails
from anchorprobe.long_answers.sentences import sentences
from anchorprobe.long_answers.spans import offsets_of
from anchorprobe.text import FUNCTION_WORDS, Span, words

Scores = tuple[np.ndarray, float]
EVIDENCE_SENTENCES, EVIDENCE_CHARACTERS = 3, 300  # of the passage, that a sentence is checked against


def everything(sample: pd.Series) -> Scores:
    return np.ones(len(sample.answer_offsets)), 1


def length(sample: pd.Series) -> Scores:
    return np.full(len(sample.answer_offsets), len(sample.response)), len(sample.response)


def overlap(sample: pd.Series) -> Scores:
    """For a token, the share of its sentence's content words that the prompt lacks. For the answer, their number."""
    known, spans = _content(_source(sample)), sentences(sample.response)
    said = [_content(sample.response[start:end]) for start, end in spans]
    return _by_token(sample, spans, [len(own - known) / (1 + len(own)) for own in said]), len(
        set().union(*said) - known
    )


WITHOUT_A_MODEL: dict[str, Callable[[pd.Series], Scores]] = {one.__name__: one for one in (everything, length, overlap)}


def entailment(samples: pd.DataFrame, entails: Entails) -> Iterator[Scores]:
    """How surely each sentence does not follow from the prompt's sentences that share most words with it.

    An answer's score is the sum over its sentences.
    """
    rows = [(sample, sentences(sample.response)) for _, sample in samples.iterrows()]
    found = iter(entails([pair for sample, spans in rows for pair in _pairs(sample, spans)]))
    for sample, spans in rows:
        doubts = [1 - next(found) for _ in spans]
        yield _by_token(sample, spans, doubts), sum(doubts)


def _pairs(sample: pd.Series, spans: list[Span]) -> Iterator[tuple[str, str]]:
    source = _source(sample)
    pieces = [
        source[at : min(end, at + EVIDENCE_CHARACTERS)]
        for start, end in sentences(source)
        for at in range(start, end, EVIDENCE_CHARACTERS)
    ]
    contents = list(map(_content, pieces))
    for start, end in spans:
        left, chosen = _content(sample.response[start:end]), list[int]()
        while pieces and len(chosen) < EVIDENCE_SENTENCES:  # each is to cover words that the ones before it do not
            best = int(np.argmax([len(left & own) for own in contents]))
            if chosen and not left & contents[best]:
                break
            left, chosen = left - contents[best], [*chosen, best]
        yield " ".join(pieces[at] for at in sorted(chosen)), sample.response[start:end]


def _source(sample: pd.Series) -> str:
    return "\n\n".join(filter(None, [sample.get("history"), sample.get("context"), sample.question]))


def _content(text: str) -> set[str]:
    return {word.plain for word in words(text)} - FUNCTION_WORDS


def _by_token(sample: pd.Series, spans: list[Span], values: list[float]) -> np.ndarray:
    by_character = np.zeros(len(sample.response) + 1)
    for (start, end), value in zip(spans, values, strict=True):
        by_character[start:end] = value
    return by_character[offsets_of(sample)[:, 1] - 1]
