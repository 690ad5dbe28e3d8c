"""Turns records of any layout into rows with a question, its gold answers and the optional fields."""

import json
import re
from collections.abc import Collection
from typing import Any

from anchorprobe.config.options import Columns
from anchorprobe.errors import AnchorprobeError
from anchorprobe.questions.cells import Popularities, unpacked
from anchorprobe.questions.choices import labelled_options, option_columns
from anchorprobe.questions.marked_spans import marked_spans
from anchorprobe.questions.messages import history, last_turn, role_of
from anchorprobe.questions.roles import LABEL_ROLES, REFERENCES, USUAL_NAMES, Examples, find_routes, key, like_passages
from anchorprobe.questions.values import aliases, clean_text, gold_answers, is_unanswerable, passage, verdict
from anchorprobe.text import canonical

Record = dict[str, Any]

_TEXT_ROLES = ("id", "question", "subject", "property", "response", "group", "split")


class Fields:
    """Reads the records of one source, given `examples` of its columns.

    `routes[role]` is the list of keys that lead to the field. It is empty if the role is absent or switched off.
    `others` are the columns that have no role.
    """

    def __init__(self, examples: Examples, columns: Columns, source: str, roles: Collection[str] = USUAL_NAMES) -> None:
        self._source, self._columns, self._popularities = source, columns, Popularities()
        self.routes = find_routes(examples, columns, source, roles)
        self.warnings: dict[str, None] = {}
        if self.routes["answer"][1:] == ["assistant"] and not columns.answer:
            self.warnings[f"{source} has no gold answers, so the assistant's messages are taken for them."] = None
        for name in like_passages(examples, self.routes) if self.routes["context"] and not columns.context else ():
            self.warnings[f"the model reads {self.routes['context'][0]!r} of {source}, and not {name!r}."] = None
        self._unseen = {role for role in roles if getattr(columns, role)}
        self._speakers: dict[str, str] = {}  # whose message a role's position in a chat log has held so far
        unnamed = [name for name in examples if [name] not in self.routes.values()]
        self._option_columns = option_columns(unnamed) if "choices" in roles and columns.choices is None else []
        # Other columns that could be the gold answer. `aliases` are no rival: they add to it.
        golds = [name for name in unnamed if key(name) in USUAL_NAMES["answer"] and columns.answer is None]
        if columns.response is False and key("".join(self.routes["answer"])) in REFERENCES:
            golds = [name for name in golds if key(name) != "answer"]  # it is the response that is ignored
        self._more_aliases = [name for name in golds if key(name) == "aliases" and "answer" in roles]
        self._rivals = [name for name in golds if key(name) != "aliases" and "answer" in roles]
        self.is_chat = "context" in roles and self.routes["question"][1:] == ["user"]
        self.others = [name for name in examples if name not in self.used]

    @property
    def used(self) -> set[str]:
        """The names of all fields that are read."""
        heads = {route[0] for route in self.routes.values() if route}
        return heads | {*self._option_columns, *self._more_aliases, *self._rivals}

    def standard(self, record: Record, number: int, separator: str | None = None) -> Record:
        """Give a raw record the keys id, question, gold, subject, property, popularity, context, options, group, split.

        The further keys `given` and `given_label` are the user's own response and its label, and `spans` what is marked
        in it. `history` is what a chat log has before the question, `unanswerable` says that the gold answer is a mark
        for none, and `others` has the remaining columns as text. Errors name the record by `number`.
        """
        found = {role: _follow(record, route) for role, route in self.routes.items()}
        self._unseen = {role for role in self._unseen if found[role] is None}
        try:
            row: Record = {role: clean_text(found[role], role) for role in _TEXT_ROLES}
            row["given"], row["given_label"] = row.pop("response"), self._label(found)
            self._require_one_speaker(record)
            row["history"] = self._history(record)
            row["spans"] = marked_spans(found["spans"], str(found["response"] or "")) if row["given"] else None
            row |= {"options": self._options(found, record), "context": passage(found["context"])}
            # A route through several annotators' answers gives a list of lists too, but one of alternatives.
            listed = (aliases if self.routes["answer"][1:] else gold_answers)(found["answer"], separator)
            gold = self._gold(listed, record, separator, bool(row["options"]))
            row["gold"] = gold if row["options"] else [alias for alias in gold if not is_unanswerable(alias)]
            marked = str(record.get("is_impossible")).lower() == "true"  # as in SQuAD 2
            row["unanswerable"] = not row["gold"] and (bool(gold) or marked)
            row["others"] = {name: _as_text(record[name]) for name in self.others if record.get(name) is not None}
            return row | {"popularity": self._popularities.read(found["popularity"])}
        except ValueError as error:
            raise AnchorprobeError(f"{self._source}, record {number}: {error}.") from None

    def _label(self, found: Record) -> bool | None:
        if len(said := {verdict(found[role], role) for role in LABEL_ROLES} - {None}) > 1:
            names = " and ".join(repr(".".join(self.routes[role])) for role in LABEL_ROLES)
            raise ValueError(f"{names} contradict one another. Set columns.correct or columns.hallucinated to false")
        return next(iter(said), None)

    def _history(self, record: Record) -> str:
        """A user who names the question's place in the log asks for that alone."""
        messages = unpacked(record.get(self.routes["question"][0])) if self.is_chat else None
        if not self._columns.question:
            return history(messages)
        if isinstance(messages, list | tuple) and len(messages) > 1 + (
            last_turn(list(messages), "assistant") is not None
        ):
            self.warnings[f"the system messages and earlier turns of {self._source} are left out."] = None
        return ""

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
        more = (alias for name in self._more_aliases for alias in aliases(record.get(name), separator))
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

    def require_named_fields(self) -> None:
        """Raise an error if a field named in `columns` was in none of the records passed to `standard`."""
        for role in sorted(self._unseen):
            raise AnchorprobeError(
                f"No record of {self._source} has {'.'.join(self.routes[role])!r}. Correct columns.{role}."
            )


def _follow(value: Any, route: list[str]) -> Any:
    for at, step in enumerate(route):
        value = unpacked(value) if at else value
        if isinstance(value, list) and step in ("user", "assistant") and any(map(role_of, value)):
            value = last_turn(value, step)
        elif isinstance(value, list) and step.isdecimal():
            value = value[int(step)] if int(step) < len(value) else None
        elif isinstance(value, list):
            value = [_follow(item, [step]) for item in value]
        else:
            value = value.get(step) if isinstance(value, dict) else None
    return value if route else None


def _rival_aliases(value: Any, separator: str | None) -> list[str]:
    try:
        return gold_answers(value, separator)
    except ValueError:  # then it is no gold answer
        return []


def _as_text(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    return text.encode(errors="backslashreplace").decode().strip()  # Parquet cannot hold half of a surrogate pair
