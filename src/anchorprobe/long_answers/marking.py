"""Spans for replies that nobody has marked: the key entity of each wrong one."""

from collections.abc import Callable

import pandas as pd

from anchorprobe.answers.supplied import split_reasoning
from anchorprobe.text import Span


def with_derived_spans(
    samples: pd.DataFrame, key_entities: Callable[[list[tuple[str, str]]], list[Span]]
) -> pd.DataFrame:
    """The graded samples with `spans`. `key_entities` finds one for each pair of a question and an answer.

    The spans are only what a token probe learns from. No score reads them, so they cannot leak a label.
    """
    wrong = samples[samples.excluded.isna() & ~samples.correct]
    starts, pairs = [], []
    for row in wrong.itertuples():
        reasoning, answer = split_reasoning(row.response)
        start = row.response.find(answer, len(reasoning)) if answer else -1
        starts.append(max(0, start))
        pairs.append((row.question, answer if start >= 0 else row.response))
    found = zip(wrong.index, starts, key_entities(pairs), strict=True)
    spans = {label: [[at + start, at + end]] for label, at, (start, end) in found}
    return samples.assign(spans=pd.Series([spans.get(label, []) for label in samples.index], samples.index, object))
