"""Multiple choice: finds a record's options, and which of them its gold answer means."""

import logging
import re
from string import ascii_uppercase
from typing import Any

from anchorprobe.errors import AnchorprobeError
from anchorprobe.questions.cells import unpacked
from anchorprobe.text import canonical, with_options

log = logging.getLogger(__name__)

Record = dict[str, Any]


def option_columns(names: list[str]) -> list[str]:
    """The columns that hold an option each, such as A, B and C, or option_a and option_b."""
    found = {
        one[1].upper(): name for name in names if (one := re.fullmatch(r"(?i)(?:(?:option|choice)\W?_?)?([a-z])", name))
    }
    letters = ascii_uppercase[: next((at for at, letter in enumerate(ascii_uppercase) if letter not in found), 26)]
    return [found[letter] for letter in letters] if len(letters) > 1 else []


def labelled_options(value: Any) -> list[tuple[str, Any]]:
    """Each option with the label that its file gives it, which may be empty. Nothing unless there are two or more."""
    value = unpacked(value)
    if isinstance(value, dict) and isinstance(texts := value.get("text"), list | tuple):  # as in ARC
        pairs = list(zip(value.get("label") or [""] * len(texts), texts, strict=False))
    elif isinstance(value, dict):
        pairs = list(value.items()) if all(len(str(key)) == 1 for key in value) else []
    else:
        items = value if isinstance(value, list | tuple) else []
        pairs = [(one.get("label", ""), one.get("text")) if isinstance(one, dict) else ("", one) for one in items]
    while pairs and pairs[-1][1] in (None, ""):
        pairs.pop()
    if len(pairs) > len(ascii_uppercase):
        raise ValueError("it has more than 26 choices. Keep fewer, or set columns.choices: false")
    # An option that starts with its own letter would get it twice.
    plain = [
        re.sub(rf"^\(?{letter}[.):]\s+", "", str(text))
        for letter, (_, text) in zip(ascii_uppercase, pairs, strict=False)
    ]
    if all(short != str(text) for short, (_, text) in zip(plain, pairs, strict=True)):
        pairs = [(label, short) for short, (label, _) in zip(plain, pairs, strict=True)]
    return [(str(label), text) for label, text in pairs] if len(pairs) > 1 else []


def ask_with_options(rows: list[Record], source: str) -> None:
    """Put each row's `options` into its question, and make its gold the right one's letter and text."""
    first = _first_index([row for row in rows if row["options"] and row["gold"]], source)
    for number, row in enumerate(rows, 1):
        if not (options := row["options"]) or not row["question"]:
            continue
        places = [_place(alias, options, first) for alias in row["gold"]]
        if places and not (found := [place for place in places if place is not None]):
            raise AnchorprobeError(
                f"{source}, record {number}: the answer {row['gold'][0][:40]!r} is none of its {len(options)} choices. "
                "Give a choice's letter, text or index, or set columns.choices: false."
            )
        row["gold"] = [part for at in found for part in (ascii_uppercase[at], options[at][1])] if places else []
        if canonical(row["subject"]) not in canonical(row["question"]):  # MMLU's is a field of study
            row["subject"] = ""
        row["question"] = with_options(row["question"], [text for _, text in options])


def _first_index(rows: list[Record], source: str) -> int | None:
    """0 or 1 if the gold answers are indices that start there, and None if they are not indices."""
    unlabelled = [row for row in rows if not any(label == row["gold"][0] for label, _ in row["options"])]
    if not unlabelled or not all(re.fullmatch(r"\d{1,2}(\.0)?", row["gold"][0]) for row in unlabelled):
        return None
    pairs = [(int(float(row["gold"][0])), [text for _, text in row["options"]]) for row in unlabelled]
    starts = [first for first in (0, 1) if all(0 <= index - first < len(texts) for index, texts in pairs)]
    if not starts:
        return None
    if all(str(index) in texts for index, texts in pairs):
        if any(texts[index - starts[0]] != str(index) for index, texts in pairs):
            raise AnchorprobeError(f"The answers of {source} may be the choices' texts or their indices. Give letters.")
    elif len(starts) == 2:
        log.warning(
            "Warning: the answers of %s are read as indices from 0, though none is 0. If not, give letters.", source
        )
    return starts[0]


def _place(alias: str, options: list[tuple[str, str]], first: int | None) -> int | None:
    labels, texts = ([canonical(option[part]) for option in options] for part in (0, 1))
    letters, wanted = list(ascii_uppercase[: len(options)].lower()), canonical(alias)
    if first is not None and wanted not in labels and re.fullmatch(r"\d+(\.0)?", alias):
        return int(float(alias)) - first
    for names, name in [(labels, wanted), (letters, wanted.strip("()")), (texts, wanted)]:
        if name in names:
            return names.index(name)
    return None
