"""Turns the texts that a caller gives a detector into a table with a row per question."""

import json
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from anchorprobe.errors import AnchorprobeError
from anchorprobe.questions.messages import Conversation, as_reply, is_chat, is_in_parts, read_conversation
from anchorprobe.questions.unread import Unread
from anchorprobe.questions.values import clean_text, passage, verdict

log = logging.getLogger(__name__)

_NO_REPLY = Conversation(None, None, "", "", False)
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
    """The columns id, question, given, subject and property, with context and history where there are any.

    `written` is a response with the space around it. `unscorable` says why one that was given has no text to score.
    """
    if (questions is None) == (messages is None) or (messages is not None and responses is not None):
        raise AnchorprobeError("Give either `questions`, with or without `responses`, or `messages`.")
    talks = None if messages is None else _conversations(messages)
    columns = {"question": _each(questions if talks is None else [one.question for one in talks], _text)}
    count = len(columns["question"])
    if talks is not None:
        columns["history"], replies = [one.history for one in talks], talks
    else:
        replies = [_NO_REPLY] * count if responses is None else _counted(_replies(responses), count, "of response")
    columns["written"] = [one.reply or "" for one in replies]
    columns["unscorable"] = [one.unscorable for one in replies]
    columns["given"] = _each(columns["written"], _text)
    for name, given in [("subject", subjects), ("property", properties)]:
        columns[name] = [""] * count if given is None else _counted(_each(given, _text), count, f"of {name}")
    found = _each([one.passage for one in replies], _text)
    # Its probabilities would mean nothing for another kind of prompt than it was trained on.
    if contexts is None and reads_passages and messages is None and not any(found):
        raise AnchorprobeError(
            "This detector was trained on questions with passages. Give them as `contexts`, or in a column context."
        )
    if contexts is not None and not reads_passages:
        raise AnchorprobeError("This detector was trained without passages. Leave them out, or train one with them.")
    if any(found) and not reads_passages:
        raise AnchorprobeError(
            f"The conversation at index {list(map(bool, found)).index(True)} has a tool's result or a document, and "
            "this detector was trained without passages. Leave those out, or train one with them."
        )
    if contexts is not None or any(found):
        stated = [""] * count if contexts is None else _counted(_each(contexts, passage), count, "passages")
        columns["context"] = ["\n".join(dict.fromkeys(filter(None, pair))) for pair in zip(stated, found, strict=True)]
    return pd.DataFrame(columns, dtype="str").assign(id=range(count))


def _conversations(messages: Conversations) -> list[Conversation]:
    listed: list[Any] = list(messages)
    found, unread = [], Unread()
    for number, one in enumerate([listed] if listed and isinstance(listed[0], Mapping) else listed):
        turns = _as_lists(one) if isinstance(one, list | tuple | np.ndarray) else []
        if not is_chat(turns):
            raise AnchorprobeError(
                f"The conversation at index {number} is no list of messages with one of the user's. Give each as "
                '[{"role": "user", "content": …}, {"role": "assistant", "content": …}].'
            )
        try:
            found.append(talk := read_conversation(turns))
        except ValueError as error:
            raise AnchorprobeError(f"In the conversation at index {number}, {error}.") from None
        earlier = [text for _, text in json.loads(talk.history or "[]")]
        unread.note({"messages": turns}, [talk.question or "", talk.reply or "", talk.passage, *earlier])
    if fields := unread.like_passages():
        raise AnchorprobeError(
            f"The conversations may have passages in {fields[0]!r}, which the model would not see. Remove that field, "
            "and give any passages as `contexts`."
        )
    if unread.examples:
        log.warning("Warning: of the conversations, these are not read: %s.", ", ".join(map(repr, unread.examples)))
    return found


def _as_lists(value: Any) -> Any:
    """pandas gives the lists in a Parquet file as arrays."""
    if isinstance(value, Mapping):
        return {name: _as_lists(item) for name, item in value.items()}
    return list(map(_as_lists, value)) if isinstance(value, list | tuple | np.ndarray) else value


def _replies(responses: Any) -> list[Conversation]:
    """A missing value is a reply that failed, and the model's own answer must not pass for it.

    Only None in a plain list says that no reply was given.
    """
    replies = _each(responses, _reply)
    if isinstance(responses, list | tuple) and (asked := sum(one is None for one in responses)):
        log.warning("Warning: %d of the responses are None, so the model answers those questions itself.", asked)
        return [_NO_REPLY if one is None else reply for one, reply in zip(responses, replies, strict=True)]
    return replies


def _reply(value: Any) -> Conversation:
    if is_in_parts(value := _as_lists(value)):
        return as_reply(value)
    _text(value)
    return _NO_REPLY._replace(reply="" if value is None else str(value))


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
