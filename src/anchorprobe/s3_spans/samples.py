"""Joins questions, answers and exact tokens into labelled samples, which all later stages read."""

from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from anchorprobe.chat import Chat
from anchorprobe.errors import AnchorprobeError
from anchorprobe.options import LabelOptions
from anchorprobe.s2_answers.judge import judge
from anchorprobe.s2_answers.labels import is_correct, is_refusal

FEWEST_PER_CLASS = 5


def label_samples(
    questions: pd.DataFrame, spans: pd.DataFrame, options: LabelOptions, replies: Path | None = None
) -> pd.DataFrame:
    """A judge's replies are kept in the folder `replies`."""
    samples = questions.drop(columns=["given", "given_label"], errors="ignore").merge(
        spans, on="id", validate="one_to_one"
    )
    match = partial(is_correct, loose=options.matching == "loose")
    samples["correct"] = list(map(match, samples.response, samples.gold, samples.question))
    # The user's labels are of the user's responses, which a free-form run does not have.
    own = questions.given_label if spans.attrs.get("own_responses") else pd.Series(pd.NA, samples.index, "boolean")
    if options.judge:
        _apply_judge(samples, own.isna(), Chat(options.judge, replies))
    samples["correct"] = own.fillna(samples.correct).astype(bool)
    samples["refused"] = samples.response.map(is_refusal) & ~samples.correct
    if options.refusals == "exclude":
        samples.loc[samples.refused & samples.excluded.isna(), "excluded"] = "refusal"
    samples["echo"] = [len(row.answer_tokens) > 0 and echoes(row, "answer_last") for row in samples.itertuples()]
    samples.attrs = {**spans.attrs, **questions.attrs}
    return samples


def _apply_judge(samples: pd.DataFrame, unlabelled: pd.Series, chat: Chat) -> None:
    asked = samples[samples.excluded.isna() & unlabelled]
    verdicts = judge(chat, zip(asked.question, asked.gold, asked.response, strict=True))
    samples["matched_alias"] = samples.correct
    samples.loc[asked.index, "correct"] = [bool(verdict) for verdict in verdicts]
    samples.loc[asked.index[[verdict is None for verdict in verdicts]], "excluded"] = "judge_unclear"


def usable(samples: pd.DataFrame) -> pd.DataFrame:
    return samples[samples.excluded.isna()].reset_index(drop=True)


def probed_position(sample: Any, token: str) -> int:
    return {
        "prompt_last": int(sample.prompt_length) - 1,
        "answer_last": int(sample.answer_tokens[-1]),
        "answer_before": int(sample.answer_tokens[0]) - 1,
        "final": len(sample.input_ids) - 1,
    }[token]


def echoes(sample: Any, token: str) -> bool:
    """Whether the answer repeats a word of E_Q before the probed token, and so carries it past the cut."""
    return any(position < probed_position(sample, token) for position in sample.echo_tokens)


def require_both_classes(samples: pd.DataFrame, run: str) -> None:
    kept = usable(samples)
    labels = kept.correct[kept.split == "train"]
    right, wrong = labels.sum(), (~labels).sum()
    if min(right, wrong) < FEWEST_PER_CLASS:
        reasons = ", ".join(f"{count} {reason}" for reason, count in samples.excluded.value_counts().items())
        raise AnchorprobeError(
            f"{run} has too few {'right' if right < wrong else 'wrong'} answers to fit a probe: {right} right and "
            f"{wrong} wrong in the train split, which needs {FEWEST_PER_CLASS} of each "
            f"(excluded: {reasons or 'none'}). Raise `samples`, or use other questions or another model. "
            f"The answers are kept in runs/{run}/samples.parquet."
        )
    if not (kept.split == "test").any():
        raise AnchorprobeError(f"{run} has no usable row in the test split. Raise `samples` or splits.test.")
