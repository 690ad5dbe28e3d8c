"""Finds the question, its gold answers and the optional fields in records of any layout."""

import ast
import json
import logging
import math
import re
from collections.abc import Iterable
from typing import Any

from anchorprobe.config.options import Columns
from anchorprobe.config.validation import suggest
from anchorprobe.errors import AnchorprobeError
from anchorprobe.questions.limits import MAX_TEXT_CHARACTERS

log = logging.getLogger(__name__)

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
    "response": [
        "response",
        "modelresponse",
        "modelanswer",
        "modeloutput",
        "generatedanswer",
        "generation",
        "prediction",
    ],
    "correct": ["correct", "iscorrect", "correctness"],
    "context": ["context", "passage", "contexts", "passages"],
}
_TEXT_ROLES = ("id", "question", "subject", "property", "response")
_VERDICTS = dict.fromkeys(["true", "1", "1.0", "yes", "y", "correct", "right"], True)
_VERDICTS |= dict.fromkeys(["false", "0", "0.0", "no", "n", "incorrect", "wrong"], False)


def is_question_column(name: str, columns: Columns) -> bool:
    chosen = columns.question
    return _key(name) in ([_key(chosen), _key(chosen.split(".")[0])] if chosen else USUAL_NAMES["question"])


class Fields:
    """Maps each role (question, answer and so on) to the field that holds it, given a source's field names.

    `routes[role]` is the list of keys that lead to the field. It is empty if the role is absent or switched off.
    """

    def __init__(self, names: list[str], columns: Columns, source: str, roles: Iterable[str] = USUAL_NAMES) -> None:
        self._source = source
        self.routes: dict[str, list[str]] = {role: [] for role in USUAL_NAMES}
        for role in roles:
            if (chosen := getattr(columns, role)) is not False:
                self.routes[role] = _route(role, chosen, names, source)
        if self.routes["correct"] and not self.routes["response"]:
            if columns.correct:
                raise AnchorprobeError(f"{source} has labels but no responses for them. Set columns.response.")
            self.routes["correct"] = []
        self._named_context = bool(columns.context)
        self.ignored_context = False  # whether a column with a usual name held objects, and so no passages
        self._unseen = {role for role in roles if getattr(columns, role)}

    def standard(self, record: Record, number: int, separator: str | None = None) -> Record:
        """Give a raw record the keys id, question, gold, subject, property, popularity, context, given, given_label.

        `given` and `given_label` are the user's own response and its label. Errors name the record by `number`.
        """
        found = {role: _follow(record, route) for role, route in self.routes.items()}
        self._unseen = {role for role in self._unseen if found[role] is None}
        try:
            row: Record = {role: clean_text(found[role], role) for role in _TEXT_ROLES}
            row["given"], row["given_label"] = row.pop("response"), _verdict(found["correct"])
            gold = list(dict.fromkeys(_aliases(found["answer"], separator)))
            return {**row, "gold": gold, "popularity": _number(found["popularity"]), "context": self._context(found)}
        except ValueError as error:
            raise AnchorprobeError(f"{self._source}, record {number}: {error}.") from None

    def _context(self, found: Record) -> str:
        try:
            return passage(found["context"])
        except TypeError as error:
            if self._named_context:
                raise ValueError(str(error)) from None
            self.ignored_context = True
            return ""

    def require_named_fields(self) -> None:
        """Raise an error if a field named in `columns` was in none of the records passed to `standard`."""
        for role in sorted(self._unseen):
            raise AnchorprobeError(
                f"No record of {self._source} has {'.'.join(self.routes[role])!r}. Correct columns.{role}."
            )


def standard_records(records: list[Record], columns: Columns, separator: str | None, source: str) -> list[Record]:
    """Apply `Fields.standard` to a study's records, which must have gold answers or labelled responses."""
    names = list(dict.fromkeys(name for record in records for name in record))
    fields = Fields(names, columns, source)
    if not fields.routes["answer"] and not fields.routes["correct"]:
        raise _missing("answer", None, names, source)
    standard = [fields.standard(record, number, separator) for number, record in enumerate(records, 1)]
    fields.require_named_fields()
    if fields.ignored_context:
        name = fields.routes["context"][0]
        log.warning(
            "Warning: %s in %s holds objects. To read passages, set columns.context: %s.FIELD.", name, source, name
        )
    return standard


def _key(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).casefold()


def _route(role: str, chosen: str | None, names: list[str], source: str) -> list[str]:
    """The keys that lead to a field; `a.b` is b inside a, or inside each of its items; `a.0` is a's first item."""
    if chosen in names:
        return [chosen]
    wanted = [[chosen], chosen.split(".")] if chosen else [[name] for name in USUAL_NAMES[role]]
    for head, *rest in wanted:
        matches = [name for name in names if _key(name) == _key(head)]
        if len(matches) > 1:
            raise AnchorprobeError(f"{source} has both {matches[0]!r} and {matches[1]!r}. Set columns.{role} to one.")
        if matches:
            return [matches[0], *rest]
    if chosen or role == "question":
        raise _missing(role, chosen, names, source)
    return []


def _missing(role: str, chosen: str | None, names: list[str], source: str) -> AnchorprobeError:
    return AnchorprobeError(
        f"{source} has no column {chosen or role!r}. Name the right one in the dataset's `columns: {{{role}: NAME}}`, "
        f"or for `score` with --column {role}=NAME. {suggest(chosen or role, names[:30])}"
    )


def _follow(value: Any, route: list[str]) -> Any:
    for key in route:
        if isinstance(value, list) and key.isdecimal():
            value = value[int(key)] if int(key) < len(value) else None
        elif isinstance(value, list):
            value = [_follow(item, [key]) for item in value]
        else:
            value = value.get(key) if isinstance(value, dict) else None
    return value if route else None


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
    """A passage as one text. A list, also one that is written into a cell, is joined by line breaks."""
    if isinstance(value, dict):
        raise TypeError(f"the passage has the fields {', '.join(value)}. Pick one, as in columns.context: context.NAME")
    if isinstance(value, str) and re.match(r"\s*\[\s*['\"\[\]]", value) and len(value) <= MAX_TEXT_CHARACTERS:
        value = _list_in_cell(value.strip())
    text = "\n".join(filter(None, map(passage, value))) if isinstance(value, list | tuple) else value
    return clean_text(text, "context").replace("\r\n", "\n")


def _verdict(value: Any) -> bool | None:
    text = clean_text(value, "label").casefold()
    if text and text not in _VERDICTS:
        raise ValueError(
            f"the label {text[:40]!r} is neither true nor false. Correct it, or set columns.correct: false"
        )
    return _VERDICTS.get(text)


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
    if isinstance(value, str) and value.strip().startswith("[") and len(value) <= MAX_TEXT_CHARACTERS:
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
    """Parse a cell that holds a JSON or Python list. Any other, such as the film "[REC]", is returned as it is."""
    for parse in (lambda text: json.loads(text, parse_int=str, parse_float=str), ast.literal_eval):
        try:
            if isinstance(parsed := parse(cell), list):
                return parsed
        except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            continue
    return cell
