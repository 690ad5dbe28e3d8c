"""Where a response's reasoning lies among its tokens."""

from collections.abc import Callable, Iterable
from pathlib import Path

import pandas as pd

from anchorprobe.answers.supplied import reasoning_span
from anchorprobe.runtime.storage import read_table
from anchorprobe.text import Span


def reasoning_tokens(reasoning: str, answer_offsets: Iterable[Span], prompt_length: int) -> list[int]:
    """The positions of the tokens of the reasoning, without the tags and the space around it.

    `answer_offsets` count from the start of the answer, so the reasoning's are negative.
    """
    first, last = (at - len(reasoning) for at in reasoning_span(reasoning))
    covering = (at for at, (start, end) in enumerate(answer_offsets, prompt_length) if start < last and end > first)
    return list(covering) if first < last else []


def with_reasoning(samples: pd.DataFrame, file: Callable[[str], Path]) -> pd.DataFrame:
    """The samples with the column `reasoning_tokens`. If they were stored without it, their answers tell.

    `file` finds a file of their run by its name.
    """
    if "reasoning_tokens" in samples:
        return samples
    answers = read_table(file("answers.parquet")).set_index("id").loc[samples.id]
    texts = answers.get("reasoning", [""] * len(answers))
    found = map(reasoning_tokens, texts, answers.answer_offsets, samples.prompt_length)
    return samples.assign(reasoning_tokens=pd.Series(list(found), samples.index, object))
