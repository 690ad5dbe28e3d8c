"""Turns the texts that a caller gives a detector into a table with a row per question."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from anchorprobe.errors import AnchorprobeError
from anchorprobe.questions.messages import history, last_turn, role_of
from anchorprobe.questions.values import clean_text, passage, verdict

Texts = Iterable[str | None] | str | None
Passages = Iterable[str | list[str] | None] | str | None
Conversations = Iterable[Sequence[Mapping[str, Any]]]


def question_rows(
    reads_passages: bool,
    questions: Texts,
    responses: Texts = None,
    subjects: Texts = None,
    properties: Texts = None,
    contexts: Passages = None,
    messages: Conversations | None = None,
) -> pd.DataFrame:
    """The columns id, question, given, subject and property, with context and history where there are any."""
    if (questions is None) == (messages is None) or (messages is not None and responses is not None):
        raise AnchorprobeError("Give either `questions`, with or without `responses`, or `messages`.")
    columns = {}
    if messages is not None:
        questions, responses, columns["history"] = _conversations(messages)
    columns["question"] = _each(questions, _text)
    count = len(columns["question"])
    for name, given in [("response", responses), ("subject", subjects), ("property", properties)]:
        columns[name] = [""] * count if given is None else _counted(_each(given, _text), count, f"of {name}")
    # Its probabilities would mean nothing for another kind of prompt than it was trained on.
    if contexts is None and reads_passages and messages is None:
        raise AnchorprobeError(
            "This detector was trained on questions with passages. Give them as `contexts`, or in a column context."
        )
    if contexts is not None and not reads_passages:
        raise AnchorprobeError("This detector was trained without passages. Leave them out, or train one with them.")
    if contexts is not None:
        columns["context"] = _counted(_each(contexts, passage), count, "passages")
    return pd.DataFrame(columns, dtype="str").rename(columns={"response": "given"}).assign(id=range(count))


def _conversations(messages: Conversations) -> tuple[list[str | None], list[str | None], list[str]]:
    """Of each: the last question, the reply to it, and what came before."""
    listed: list[Any] = list(messages)
    questions, responses, histories = [], [], []
    for number, one in enumerate([listed] if listed and isinstance(listed[0], Mapping) else listed):
        turns = list(one) if isinstance(one, list | tuple | np.ndarray) else []
        if not all(map(role_of, turns)) or "user" not in map(role_of, turns):
            raise AnchorprobeError(
                f"The conversation at index {number} is no list of messages with one of the user's. Give each as "
                '[{"role": "user", "content": …}, {"role": "assistant", "content": …}].'
            )
        try:
            histories.append(history(turns))
        except ValueError as error:
            raise AnchorprobeError(f"In the conversation at index {number}, {error}.") from None
        questions.append(last_turn(turns, "user"))
        responses.append(last_turn(turns, "assistant"))
    return questions, responses, histories


def labels(correct: Iterable[object], count: int) -> pd.Series:
    """Each is true or false, in any spelling that a file may have. One that is missing stays so."""
    return pd.Series(_counted(_each(correct, verdict), count, "labels"), dtype="boolean")


def _counted(values: list, count: int, what: str) -> list:
    if len(values) != count:
        raise AnchorprobeError(f"There are {count} questions and {len(values)} {what}. Give one for each.")
    return values


def _text(value: object) -> str:
    return clean_text(value, "text")


def _each(given: Any, read: Callable[[object], object]) -> list:
    if isinstance(given, pd.DataFrame | dict):  # which would give the names of its columns
        raise AnchorprobeError('Give one column, as in table["question"], and not the whole table.')
    try:
        values = [given] if isinstance(given, str) else given
        values = (value.tolist() if isinstance(value, np.ndarray) else value for value in values)
        return [read(None if pd.isna(value) is True else value) for value in values]
    except (TypeError, ValueError) as error:
        raise AnchorprobeError(f"Give a {'label' if read is verdict else 'string'} for each row: {error}.") from None
