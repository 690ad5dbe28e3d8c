"""Gives questions the answers of other questions."""

from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

import pandas as pd

from anchorprobe.config.options import Kind
from anchorprobe.labels.rules.grading import is_correct
from anchorprobe.runtime.storage import digest
from anchorprobe.text import QUESTION_WORDS, canonical, words

TRAINING_SWAPS, MOST_TRAINING_QUESTIONS = 2, 400  # of the pairs that a detector learns from
TRIED = 20  # answers for each swap that is wanted, so that the search stays short where few fit
_ASKS_FOR = {"who": "person", "whom": "person", "whose": "person", "where": "place"}


def kinds_of_answer(samples: pd.DataFrame) -> pd.Series:
    """Within what answers are swapped: the row's relation if it has one, and else a number, person, place or other."""

    def guessed(question: str, response: str) -> str:
        asking = next((word.plain for word in words(question) if word.plain in QUESTION_WORDS), "")
        return "(number)" if any(map(str.isdigit, response)) else f"({_ASKS_FOR.get(asking, 'other')})"

    kinds = [canonical(row.property) or guessed(row.question, row.response) for row in samples.itertuples()]
    return pd.Series(kinds, samples.index, dtype="str")


def shuffled(samples: pd.DataFrame, seed: int) -> pd.DataFrame:
    """In an order in which further samples move none."""
    return samples.iloc[pd.Series([digest("crossed", seed, name) for name in samples.id], dtype="str").argsort()]


def swaps(samples: pd.DataFrame, count: int, loose: bool, kind: Kind | None) -> Iterator[tuple[Any, list[Any]]]:
    """Each sample, with up to `count` of those after it whose answers it can be given.

    They are of its kind and of other groups. Their answers differ from its own and from each other, and are wrong for
    its question.
    """
    for _, own in samples.groupby(kinds_of_answer(samples), sort=False):
        rows = list(own.itertuples())
        for at, sample in enumerate(rows):
            seen, donors = {canonical(sample.response)}, list[Any]()
            for place in islice(chain(range(at + 1, len(rows)), range(at)), TRIED * count):
                donor = rows[place]
                if len(donors) < count and donor.group != sample.group and canonical(donor.response) not in seen:
                    seen.add(canonical(donor.response))
                    donors += [donor] * (not is_correct(donor.response, sample.gold, sample.question, loose, kind))
            yield sample, donors


def crossed_ids(sample: Any, donor: Any) -> tuple[list[int], int]:
    """The sample's prompt with the donor's answer, and how far that moves the answer's positions."""
    ids = [*sample.input_ids[: sample.prompt_length], *donor.input_ids[donor.prompt_length :]]
    return list(map(int, ids)), int(sample.prompt_length - donor.prompt_length)
