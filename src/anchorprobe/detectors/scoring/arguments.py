"""Turns the texts that a caller gives a detector into a table with a row per question."""

from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd

from anchorprobe.errors import AnchorprobeError
from anchorprobe.questions.values import clean_text, passage, verdict

Texts = Iterable[str | None] | str | None
Passages = Iterable[str | list[str] | None] | str | None


def question_rows(
    reads_passages: bool,
    questions: Iterable[str] | str,
    responses: Texts = None,
    subjects: Texts = None,
    properties: Texts = None,
    contexts: Passages = None,
) -> pd.DataFrame:
    """The columns id, question, given, subject and property, and context for a detector that `reads_passages`."""
    columns = {"question": _each(questions, _text)}
    count = len(columns["question"])
    for name, given in [("response", responses), ("subject", subjects), ("property", properties)]:
        columns[name] = [""] * count if given is None else _counted(_each(given, _text), count, f"of {name}")
    # Its probabilities would mean nothing for another kind of prompt than it was trained on.
    if contexts is None and reads_passages:
        raise AnchorprobeError(
            "This detector was trained on questions with passages. Give them as `contexts`, or in a column context."
        )
    if contexts is not None and not reads_passages:
        raise AnchorprobeError("This detector was trained without passages. Leave them out, or train one with them.")
    if contexts is not None:
        columns["context"] = _counted(_each(contexts, passage), count, "passages")
    return pd.DataFrame(columns, dtype="str").rename(columns={"response": "given"}).assign(id=range(count))


def labels(correct: Iterable[object], count: int) -> pd.Series:
    """Each is true or false, in any spelling that a file may have. One that is missing stays so."""
    return pd.Series(_counted(_each(correct, verdict), count, "labels"), dtype="boolean")


def _counted(values: list, count: int, what: str) -> list:
    if len(values) != count:
        raise AnchorprobeError(f"There are {count} questions and {len(values)} {what}. Give one for each.")
    return values


def _text(value: object) -> str:
    return clean_text(value, "text")


def _each(given: Iterable[object] | str, read: Callable[[object], object]) -> list:
    if isinstance(given, pd.DataFrame | dict):  # which would give the names of its columns
        raise AnchorprobeError('Give one column, as in table["question"], and not the whole table.')
    try:
        values = [given] if isinstance(given, str) else given
        values = (value.tolist() if isinstance(value, np.ndarray) else value for value in values)
        return [read(None if pd.isna(value) is True else value) for value in values]
    except (TypeError, ValueError) as error:
        raise AnchorprobeError(f"Give a {'label' if read is verdict else 'string'} for each row: {error}.") from None
