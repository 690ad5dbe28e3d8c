"""Finds the question, its gold answers and the optional fields in records of any layout."""

import re
from collections.abc import Collection
from typing import Any

from anchorprobe.config.options import Columns
from anchorprobe.config.validation import suggest
from anchorprobe.errors import AnchorprobeError
from anchorprobe.questions.cells import Popularities, unpacked
from anchorprobe.questions.choices import labelled_options, option_columns
from anchorprobe.questions.limits import MAX_TEXT_CHARACTERS
from anchorprobe.questions.messages import CHAT_NAMES, last_turn, role_of
from anchorprobe.text import canonical

Record = dict[str, Any]

# In order of preference; compared without case, spaces, hyphens or underscores.
USUAL_NAMES = {
    "question": ["question", "questions", "query", "qtext", "questiontext", "prompt"],
    "answer": [
        *("answers", "possibleanswers", "answer", "gold", "goldanswers", "goldanswer"),
        *("correctanswer", "bestanswer", "correctanswers", "aliases", "target", "answerkey"),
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
    "choices": ["choices", "options", "answerchoices"],
}
_TEXT_ROLES = ("id", "question", "subject", "property", "response")
_VERDICTS = dict.fromkeys(["true", "1", "1.0", "yes", "y", "correct", "right"], True)
_VERDICTS |= dict.fromkeys(["false", "0", "0.0", "no", "n", "incorrect", "wrong"], False)


def is_question_column(name: str, columns: Columns) -> bool:
    chosen = columns.question
    return _key(name) in (
        [_key(chosen), _key(chosen.split(".")[0])] if chosen else [*USUAL_NAMES["question"], *CHAT_NAMES]
    )


class Fields:
    """Maps each role (question, answer and so on) to the field that holds it, given a source's field names.

    `routes[role]` is the list of keys that lead to the field. It is empty if the role is absent or switched off.
    """

    def __init__(self, names: list[str], columns: Columns, source: str, roles: Collection[str] = USUAL_NAMES) -> None:
        self._source = source
        self.routes: dict[str, list[str]] = {role: [] for role in USUAL_NAMES}
        for role in roles:
            if (chosen := getattr(columns, role)) is not False:
                self.routes[role] = _route(role, chosen, names, source)
        self.warnings: dict[str, None] = {}
        if not self.routes["question"]:
            self._read_as_chat(names, columns, roles)
        if self.routes["correct"] and not self.routes["response"]:
            if columns.correct:
                raise AnchorprobeError(f"{source} has labels but no responses for them. Set columns.response.")
            self.routes["correct"] = []
        self._columns, self._popularities = columns, Popularities()
        self._unseen = {role for role in roles if getattr(columns, role)}
        self._speakers: dict[str, str] = {}  # whose message a role's position in a chat log has held so far
        unnamed = [name for name in names if [name] not in self.routes.values()]
        self._option_columns = option_columns(unnamed) if "choices" in roles and columns.choices is None else []
        # Other columns that could be the gold answer. `aliases` are no rival: they add to it.
        golds = [name for name in unnamed if _key(name) in USUAL_NAMES["answer"] and columns.answer is None]
        self._more_aliases = [name for name in golds if _key(name) == "aliases" and "answer" in roles]
        self._rivals = [name for name in golds if _key(name) != "aliases" and "answer" in roles]

    @property
    def used(self) -> set[str]:
        """The names of all fields that are read."""
        heads = {route[0] for route in self.routes.values() if route}
        return heads | {*self._option_columns, *self._more_aliases, *self._rivals}

    def _read_as_chat(self, names: list[str], columns: Columns, roles: Collection[str]) -> None:
        if not (chat := next((name for name in names if _key(name) in CHAT_NAMES), None)):
            raise missing_column("question", None, names, self._source)
        self.routes["question"] = [chat, "user"]
        if columns.answer is None and "answer" in roles and not (self.routes["answer"] or self.routes["correct"]):
            self.routes["answer"] = [chat, "assistant"]
            self.warnings[f"{self._source} has no gold answers, so the assistant's messages are taken for them."] = None
        elif columns.response is None and not self.routes["response"] and self.routes["answer"] != [chat, "assistant"]:
            self.routes["response"] = [chat, "assistant"]

    def standard(self, record: Record, number: int, separator: str | None = None) -> Record:
        """Give a raw record the keys id, question, gold, subject, property, popularity, context, options.

        The further keys `given` and `given_label` are the user's own response and its label. Errors name the
        record by `number`.
        """
        found = {role: _follow(record, route) for role, route in self.routes.items()}
        self._unseen = {role for role in self._unseen if found[role] is None}
        try:
            row: Record = {role: clean_text(found[role], role) for role in _TEXT_ROLES}
            row["given"], row["given_label"] = row.pop("response"), verdict(found["correct"])
            self._require_one_speaker(record)
            row |= {"options": self._options(found, record), "context": self._context(found)}
            gold = self._gold(_aliases(found["answer"], separator), record, separator, bool(row["options"]))
            return {**row, "gold": gold, "popularity": self._popularities.read(found["popularity"])}
        except ValueError as error:
            raise AnchorprobeError(f"{self._source}, record {number}: {error}.") from None

    def _gold(self, gold: list[str], record: Record, separator: str | None, has_options: bool) -> list[str]:
        """With its further aliases. Two columns may both hold the gold answer only if they agree."""
        for name in self._rivals if gold else ():
            own, other = (list(map(canonical, one)) for one in (gold, _rival_aliases(record.get(name), separator)))
            listed = [part.strip(" .") for text in other for part in (text, *re.split("[;|]", text))]
            coded = has_options and min(map(len, own + other)) <= 2  # a letter or index, beside its text
            if (
                other
                and not coded
                and not any(part.strip(" .") in listed for one in own for part in (one, *re.split("[;|]", one)))
            ):
                raise ValueError(
                    f"{self.routes['answer'][0]!r} and {name!r} differ, and either could be the gold answer. Name it "
                    "in columns.answer and, if the other is a model's response, that in columns.response"
                )
        more = (alias for name in self._more_aliases for alias in _aliases(record.get(name), separator))
        return list(dict.fromkeys([*gold, *more]))

    def _options(self, found: Record, record: Record) -> list[tuple[str, str]]:
        listed = labelled_options(found["choices"]) or labelled_options(
            [record.get(one) for one in self._option_columns]
        )
        if not listed and self._columns.choices and found["choices"]:
            raise ValueError('the choices are no list of two or more. Write them like ["oak", "elm"]')
        return [(label, clean_text(text, "choices")) for label, text in listed]

    def _require_one_speaker(self, record: Record) -> None:
        """A position in a chat log is another speaker's wherever only some rows have a system message."""
        for role, route in self.routes.items():
            speaker = role_of(_follow(record, route[:2])) if route[1:] and route[1].isdecimal() else None
            if speaker and self._speakers.setdefault(role, speaker) != speaker:
                raise ValueError(
                    f"{'.'.join(route[:2])} is the {speaker}'s message here, and the {self._speakers[role]}'s before. "
                    f"Set columns.{role} to {route[0]}.user or {route[0]}.assistant"
                )

    def _context(self, found: Record) -> str:
        try:
            return passage(found["context"])
        except TypeError as error:
            if self._columns.context:
                raise ValueError(str(error)) from None
            name = self.routes["context"][0]
            advice = f"To read passages, set columns.context: {name}.FIELD."
            self.warnings[f"{name} in {self._source} holds objects. {advice}"] = None
            return ""

    def require_named_fields(self) -> None:
        """Raise an error if a field named in `columns` was in none of the records passed to `standard`."""
        for role in sorted(self._unseen):
            raise AnchorprobeError(
                f"No record of {self._source} has {'.'.join(self.routes[role])!r}. Correct columns.{role}."
            )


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
    if chosen:
        raise missing_column(role, chosen, names, source)
    return []


def missing_column(role: str, chosen: str | None, names: list[str], source: str) -> AnchorprobeError:
    return AnchorprobeError(
        f"{source} has no column {chosen or role!r}. Name the right one in the dataset's `columns: {{{role}: NAME}}`, "
        f"or for `score` with --column {role}=NAME. {suggest(chosen or role, names[:30])}"
    )


def _follow(value: Any, route: list[str]) -> Any:
    for at, key in enumerate(route):
        value = unpacked(value) if at else value
        if isinstance(value, list) and key in ("user", "assistant") and any(map(role_of, value)):
            value = last_turn(value, key)
        elif isinstance(value, list) and key.isdecimal():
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
    if isinstance(value, str) and re.match(r"\s*\[\s*['\"\[\]]", value):
        value = unpacked(value)
    text = "\n".join(filter(None, map(passage, value))) if isinstance(value, list | tuple) else value
    return clean_text(text, "context").replace("\r\n", "\n")


def verdict(value: Any) -> bool | None:
    text = clean_text(value, "label").casefold()
    if text and text not in _VERDICTS:
        raise ValueError(
            f"the label {text[:40]!r} is neither true nor false. Correct it, or set columns.correct: false"
        )
    return _VERDICTS.get(text)


def _rival_aliases(value: Any, separator: str | None) -> list[str]:
    try:
        return _aliases(value, separator)
    except ValueError:  # then it is no gold answer
        return []


def _aliases(value: Any, separator: str | None) -> list[str]:
    value = unpacked(value)
    if isinstance(value, dict):  # TriviaQA has value and aliases, SQuAD has text
        if not {"value", "aliases", "text"} & set(value):
            raise ValueError(
                f"the answer has the fields {', '.join(map(str, value))}. Pick one, as in columns.answer: answer.NAME"
            )
        return [alias for key in ("value", "aliases", "text") for alias in _aliases([value.get(key)], separator)]
    aliases = []
    for item in value if isinstance(value, list | tuple) else [value]:
        if isinstance(item, list | tuple | dict):
            aliases += _aliases(item, separator)
        else:
            text = clean_text(item, "answer")
            aliases += [part.strip() for part in text.split(separator)] if separator else [text]
    return [alias for alias in aliases if alias]
