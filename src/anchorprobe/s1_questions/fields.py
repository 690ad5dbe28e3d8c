"""Finds the question, its gold answers and the optional fields in records of any layout."""

import ast
import json
import math
import re
from typing import Any

from anchorprobe.errors import AnchorprobeError
from anchorprobe.options import Columns, suggest

Record = dict[str, Any]

# In order of preference; compared without case, spaces, hyphens or underscores.
USUAL_NAMES = {
    "question": ["question", "questions", "query", "qtext", "questiontext", "prompt"],
    "answer": [
        *("answers", "possibleanswers", "answer", "gold", "goldanswers", "goldanswer"),
        *("correctanswer", "bestanswer", "correctanswers", "aliases", "target"),
    ],
    "id": ["id", "questionid", "qid"],
    "subject": ["subject", "subj"],
    "property": ["property", "prop", "relation"],
    "popularity": ["popularity", "spop"],
}


def is_question_column(name: str, columns: Columns) -> bool:
    return _key(name) in ([_key(columns.question)] if columns.question else USUAL_NAMES["question"])


def standard_records(records: list[Record], columns: Columns, separator: str | None, source: str) -> list[Record]:
    """Records with the keys id, question, gold, subject, property and popularity."""
    names = list(dict.fromkeys(name for record in records for name in record))
    routes = {role: _route(role, getattr(columns, role), names, source) for role in USUAL_NAMES}
    standard = []
    for number, record in enumerate(records, 1):
        found = {role: _follow(record, route) for role, route in routes.items()}
        try:
            row = {role: clean_text(found[role], role) for role in ("id", "question", "subject", "property")}
            gold = list(dict.fromkeys(_aliases(found["answer"], separator)))
            standard.append({**row, "gold": gold, "popularity": _number(found["popularity"])})
        except ValueError as error:
            raise AnchorprobeError(f"{source}, record {number}: {error}.") from None
    for role, route in routes.items():
        if getattr(columns, role) and all(_follow(record, route) is None for record in records):
            raise AnchorprobeError(f"No record of {source} has {'.'.join(route)!r}. Correct columns.{role}.")
    return standard


def _key(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).casefold()


def _route(role: str, chosen: str | None, names: list[str], source: str) -> list[str]:
    """The keys that lead to a field; `a.b` is the field b inside a."""
    if chosen in names:
        return [chosen]
    wanted = [[chosen], chosen.split(".")] if chosen else [[name] for name in USUAL_NAMES[role]]
    for head, *rest in wanted:
        matches = [name for name in names if _key(name) == _key(head)]
        if len(matches) > 1:
            raise AnchorprobeError(f"{source} has both {matches[0]!r} and {matches[1]!r}. Set columns.{role} to one.")
        if matches:
            return [matches[0], *rest]
    if chosen or role in ("question", "answer"):
        raise AnchorprobeError(
            f"{source} has no column {chosen or role!r}. Name the right one in the dataset's "
            f"`columns: {{{role}: NAME}}`. {suggest(chosen or role, names[:30])}"
        )
    return []


def _follow(value: Any, route: list[str]) -> Any:
    for key in route:
        value = value.get(key) if isinstance(value, dict) else None
    return value if route else None


def clean_text(value: Any, role: str) -> str:
    if isinstance(value, list | dict):
        raise ValueError(f"the {role} is a list or object, not text. Point columns.{role} at a text field")
    text = "" if value is None else str(value).replace("\xa0", " ").strip()  # a no-break space would split tokens
    if re.search(r"[\ud800-\udfff]", text):
        raise ValueError(f"the {role} has half of a \\u surrogate pair. Remove it")
    return text


def _number(value: Any) -> float:
    try:
        return math.nan if str(value).casefold() in ("", "na", "n/a", "null", "none") else float(value)
    except (TypeError, ValueError):
        raise ValueError(f"the popularity {value!r} is not a number. Write it like 1234.5, or leave it empty") from None


def _aliases(value: Any, separator: str | None) -> list[str]:
    if isinstance(value, dict):  # TriviaQA has value and aliases, SQuAD has text
        if not {"value", "aliases", "text"} & set(value):
            raise ValueError(
                f"the answer has the fields {', '.join(value)}. Pick one, as in columns.answer: answer.NAME"
            )
        return [alias for key in ("value", "aliases", "text") for alias in _aliases([value.get(key)], separator)]
    if isinstance(value, str) and value.strip().startswith("["):
        value = _list_in_cell(value.strip())
    aliases = []
    for item in value if isinstance(value, list) else [value]:
        if isinstance(item, list | dict):
            aliases += _aliases(item, separator)
        else:
            text = clean_text(item, "answer")
            aliases += [part.strip() for part in text.split(separator)] if separator else [text]
    return [alias for alias in aliases if alias]


def _list_in_cell(cell: str) -> Any:
    """A JSON or Python list. Anything else, such as the film "[REC]", is one answer."""
    for parse in (lambda text: json.loads(text, parse_int=str, parse_float=str), ast.literal_eval):
        try:
            if isinstance(parsed := parse(cell), list):
                return parsed
        except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            continue
    return cell
