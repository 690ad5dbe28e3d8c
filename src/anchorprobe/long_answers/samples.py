"""Tokenizes prompts with their whole responses."""

import numpy as np
import pandas as pd

COLUMNS = ["input_ids", "prompt_length", "answer_offsets", "context_tokens", "response", "truncated", "excluded"]


def as_samples(answers: pd.DataFrame) -> pd.DataFrame:
    """The table of `with_answers`, with COLUMNS in the place of its own. The offsets lie within the response."""
    rows = []
    for one in answers.itertuples():
        offsets = np.reshape(one.answer_offsets, (-1, 2)).clip(0, len(one.response)).astype(int).tolist()
        rows.append(
            ([*one.prompt_ids, *one.answer_ids], len(one.prompt_ids), offsets, list(getattr(one, "context_tokens", ())))
        )
    own = pd.DataFrame(rows, answers.index, COLUMNS[:4])
    others = answers.drop(
        columns=["prompt_ids", "prompt_offsets", "answer_ids", "given", "reasoning", *own], errors="ignore"
    )
    samples = others.join(own).assign(context=answers.get("context", ""))
    samples.attrs = answers.attrs
    return samples
