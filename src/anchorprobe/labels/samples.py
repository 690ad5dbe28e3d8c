"""Joins questions, answers and exact tokens into labelled samples, which all later stages read."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

import pandas as pd

from anchorprobe.config.options import Kind, LabelOptions
from anchorprobe.labels.corrections import correction_key
from anchorprobe.labels.entailed import Entails, with_entailment
from anchorprobe.labels.judge import judge
from anchorprobe.labels.refusals import is_refusal
from anchorprobe.labels.rules.grading import RULES, grade
from anchorprobe.models.chat import Chat
from anchorprobe.runtime.progress import counted
from anchorprobe.spans.positions import echoes, with_passages


def label_samples(
    questions: pd.DataFrame,
    spans: pd.DataFrame,
    options: LabelOptions,
    replies: Path | None = None,
    kind: Kind | None = None,
    corrections: Mapping[str, bool] | None = None,
    entails: Entails | None = None,
) -> pd.DataFrame:
    """Return the questions joined with their spans, with the columns `correct`, `label_rule`, `refused` and `echo`.

    A judge's replies are kept in the folder `replies`.
    """
    samples = questions.drop(columns=["given", "given_label", "context"], errors="ignore").merge(
        with_passages(spans), on="id", validate="one_to_one"
    )
    samples = labelled_by_rule(samples, options.matching == "loose", kind)
    samples = with_entailment(samples, entails) if entails else samples
    # The user's labels are of the user's responses, which a free-form run does not have.
    own = questions.given_label if spans.attrs.get("own_responses") else pd.Series(pd.NA, samples.index, "boolean")
    keys = map(correction_key, samples.question, samples.response)
    corrected = pd.Series([(corrections or {}).get(key) for key in keys], samples.index, "boolean")
    samples.loc[own.notna(), "label_rule"], samples.loc[corrected.notna(), "label_rule"] = "given", "correction"
    own = corrected.fillna(own)
    if options.judge:
        _apply_judge(samples, own.isna(), Chat(options.judge, replies))
    samples["correct"] = own.fillna(samples.correct).astype(bool)
    samples["refused"] = samples.response.map(is_refusal).astype(bool)  # whatever its label, which would else show
    if options.refusals == "exclude":
        samples.loc[samples.refused & samples.excluded.isna(), "excluded"] = "refusal"
    if "answer_tokens" in samples:  # whole replies have no exact tokens
        samples["echo"] = [len(one.answer_tokens) > 0 and echoes(one, "answer_last") for one in samples.itertuples()]
    samples.attrs = {**spans.attrs, **questions.attrs}
    return samples


def labelled_by_rule(rows: pd.DataFrame, loose: bool, kind: Kind | None) -> pd.DataFrame:
    """The rows with `label_rule` and `correct`, from their `response`, `gold` and `question`."""
    rules = list(
        map(partial(grade, loose=loose, kind=kind), rows.response, rows.gold, counted(rows.question, "answer"))
    )
    correct = pd.array([RULES[rule].correct for rule in rules], dtype=bool)
    return rows.assign(label_rule=pd.array(rules, dtype="str"), correct=correct)


def _apply_judge(samples: pd.DataFrame, unlabelled: pd.Series, chat: Chat) -> None:
    asked = samples[samples.excluded.isna() & unlabelled]
    verdicts = judge(chat, zip(asked.question, asked.gold, asked.response, strict=True))
    samples["matched_alias"] = samples.correct
    samples.loc[asked.index, "label_rule"] = "judge"
    samples.loc[asked.index, "correct"] = [bool(verdict) for verdict in verdicts]
    samples.loc[asked.index[[verdict is None for verdict in verdicts]], "excluded"] = "judge_unclear"
