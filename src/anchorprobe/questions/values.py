"""Reads one field of a record as a text, a passage, a label or a gold answer."""

import re
from typing import Any

from anchorprobe.questions.cells import unpacked
from anchorprobe.questions.formats.limits import MAX_TEXT_CHARACTERS
from anchorprobe.text import all_of, canonical

# These say only yes or no, so the column's role decides what they mean.
YES_OR_NO = dict.fromkeys(["true", "1", "1.0", "yes", "y"], True) | dict.fromkeys(
    ["false", "0", "0.0", "no", "n"], False
)
# These say by themselves whether a response is right.
VERDICTS = dict.fromkeys(["correct", "right", "pass", "factual", "faithful", "supported"], True)
VERDICTS |= dict.fromkeys(
    ["incorrect", "wrong", "fail", "hallucinated", "hallucination", "unfaithful", "unsupported"], False
)
_UNANSWERABLE = {"no answer present", "unanswerable", "cannotanswer", "<no answer>"}
_PASSAGE_TEXTS = ("text", "passage_text", "paragraph_text", "page_content", "contents", "content", "sentences")


def clean_text(value: Any, role: str) -> str:
    if isinstance(value, list | dict):
        raise ValueError(f"the {role} is a list or object, not text. Point columns.{role} at a text field")
    text = "" if value is None else str(value).replace("\xa0", " ").strip()  # a no-break space would split tokens
    if len(text) > MAX_TEXT_CHARACTERS:
        raise ValueError(
            f"the {role} has more than {MAX_TEXT_CHARACTERS:,} characters. Shorten it, or close its quotes"
        )
    if re.search(r"[\ud800-\udfff]", text):
        raise ValueError(f"the {role} has half of a \\u surrogate pair. Remove it")
    return text


def passage(value: Any) -> str:
    """A passage as one text. A list, also one in a cell, is joined by line breaks, and so are a title and its text."""
    if isinstance(value, str) and re.match(r"""\s*(\[\s*['"\[\]{]|\{\s*['"](title|text)['"])""", value):
        value = unpacked(value)
    if isinstance(value, dict):
        if not (name := next((name for name in _PASSAGE_TEXTS if name in value), None)):
            raise ValueError(
                f"the passage has the fields {', '.join(map(str, value))}. Pick one, as in columns.context: "
                "context.NAME, or set columns.context: false"
            )
        title, text = value.get("title", ""), value[name]
        several = isinstance(title, list) and isinstance(text, list) and len(title) == len(text)  # as in HotpotQA
        value = list(zip(title, text, strict=True)) if several else [title, text]
    text = "\n".join(filter(None, map(passage, value))) if isinstance(value, list | tuple) else value
    return clean_text(text, "context").replace("\r\n", "\n")


def verdict(value: Any, role: str = "correct") -> bool | None:
    """Whether the label says that the response is right. Under the role `hallucinated`, a yes says that it is not."""
    text = clean_text(value, "label").casefold()
    if text in YES_OR_NO:
        return YES_OR_NO[text] == (role == "correct")
    if text and text not in VERDICTS:
        raise ValueError(f"the label {text[:40]!r} is neither true nor false. Correct it, or set columns.{role}: false")
    return VERDICTS.get(text)


def gold_answers(value: Any, separator: str | None) -> list[str]:
    """The aliases. A list of several lists is one answer of parts, each of which has aliases of its own."""
    value = unpacked(value)
    if isinstance(value, list | tuple) and all(isinstance(item, list | tuple) for item in value):
        parts = list(dict.fromkeys(tuple(part) for item in value if (part := aliases(item, separator))))
        if len(parts) > 1:
            return [all_of(parts)]
    return aliases(value, separator)


def is_unanswerable(alias: str) -> bool:
    """Whether a gold answer only says that there is none, as MS MARCO's "No Answer Present." does."""
    return len(alias) < 20 and canonical(alias) in _UNANSWERABLE


def aliases(value: Any, separator: str | None) -> list[str]:
    value = unpacked(value)
    if isinstance(value, dict):  # TriviaQA has value and aliases, SQuAD has text
        if not {"value", "aliases", "text"} & set(value):
            raise ValueError(
                f"the answer has the fields {', '.join(map(str, value))}. Pick one, as in columns.answer: answer.NAME"
            )
        return [alias for key in ("value", "aliases", "text") for alias in aliases([value.get(key)], separator)]
    found = []
    for item in value if isinstance(value, list | tuple) else [value]:
        if isinstance(item, list | tuple | dict):
            found += aliases(item, separator)
        else:
            text = clean_text(item, "answer")
            found += [part.strip() for part in text.split(separator)] if separator else [text]
    return [alias for alias in found if alias]
