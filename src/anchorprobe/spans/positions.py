"""Where in a sample the probes read. A sample is a row of samples.parquet, as `itertuples` gives it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    import pandas as pd

POSITIONS = ["prompt_last", "answer_before", "answer_last", "final"]  # all that a probe or a detector can read
RATED_TOKENS = 64  # of an answer's last ones, whose probabilities are kept; reasoning can be far longer


class Sample(Protocol):
    """The columns that the interventions use. All but `input_ids` that end in `_tokens` are positions in it."""

    id: str
    question: str
    input_ids: Sequence[int]
    prompt_length: int
    question_tokens: Sequence[int]
    subject_tokens: Sequence[int]
    control_tokens: Sequence[int]
    answer_tokens: Sequence[int]
    echo_tokens: Sequence[int]
    context_tokens: Sequence[int]


def with_passages(samples: "pd.DataFrame") -> "pd.DataFrame":
    """The samples with the columns `context` and `context_tokens`, which format 1 lacks."""
    return samples if "context_tokens" in samples else samples.assign(context="", context_tokens=[[]] * len(samples))


def probed_position(sample: Sample, token: str) -> int:
    """The position in `input_ids` of a probed token, such as `answer_last`."""
    return {
        "prompt_last": int(sample.prompt_length) - 1,
        "answer_last": int(sample.answer_tokens[-1]),
        "answer_before": int(sample.answer_tokens[0]) - 1,
        "final": len(sample.input_ids) - 1,
    }[token]


def echoes(sample: Sample, token: str) -> bool:
    """Whether the answer or its reasoning repeats a word of E_Q before the probed token, past the cut."""
    return any(position < probed_position(sample, token) for position in sample.echo_tokens)
