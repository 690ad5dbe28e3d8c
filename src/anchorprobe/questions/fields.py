"""Turns records of any layout into rows with a question, its gold answers and the optional fields."""

import json
import re
from collections.abc import Collection
from typing import Any

from anchorprobe.config.options import Columns
from anchorprobe.errors import AnchorprobeError
from anchorprobe.questions.account import KEPT, Account
from anchorprobe.questions.cells import Numbers, unpacked
from anchorprobe.questions.choices import labelled_options, option_columns
from anchorprobe.questions.marked_spans import marked_spans
from anchorprobe.questions.messages import (
    EMPTY_RESPONSE,
    Conversation,
    as_reply,
    is_in_parts,
    read_conversation,
    role_of,
)
from anchorprobe.questions.offsets import Offsets
from anchorprobe.questions.roles import (
    LABEL_ROLES,
    REFERENCES,
    USUAL_NAMES,
    Examples,
    chat_of,
    find_routes,
    names_one_turn,
    review_column,
)
from anchorprobe.questions.routes import follow
from anchorprobe.questions.unread import key
from anchorprobe.questions.values import aliases, clean_text, gold_answers, is_unanswerable, passage, verdict
from anchorprobe.text import canonical

Record = dict[str, Any]

_TEXT_ROLES = ("id", "question", "subject", "property", "group", "split")
_SYSTEM = ("system", "systeminstruction", "systemprompt", "instructions")


class Fields:
    """Reads the records of one source, given `examples` of its columns.

    `routes[role]` is the list of keys that lead to the field. It is empty if the role is absent or switched off.
    `others` are the columns that have no role. Unless it `needs_text`, labels may come without question and response.
    """

    def __init__(
        self,
        examples: Examples,
        columns: Columns,
        source: str,
        roles: Collection[str] = USUAL_NAMES,
        needs_text: bool = True,
    ) -> None:
        self._source, self._columns, self._popularities = source, columns, Numbers("popularity")
        self.routes = find_routes(examples, columns, source, roles, needs_text)
        self.warnings: dict[str, None] = {}
        if self.routes["answer"][1:][-1:] == ["assistant"] and not columns.answer:
            self.warnings[f"{source} has no gold answers, so the assistant's messages are taken for them."] = None
        self._unseen = {role for role in roles if getattr(columns, role)}
        self._speakers: dict[str, str] = {}  # whose message a role's position in a chat log has held so far
        self._review = list(filter(None, [review_column(examples, self.routes)]))
        unnamed = [name for name in examples if [name] not in self.routes.values() and name not in self._review]
        self._option_columns = option_columns(unnamed) if "choices" in roles and columns.choices is None else []
        # Other columns that could be the gold answer. `aliases` are no rival: they add to it.
        golds = [name for name in unnamed if key(name) in USUAL_NAMES["answer"] and columns.answer is None]
        if columns.response is False and key("".join(self.routes["answer"])) in REFERENCES:
            golds = [name for name in golds if key(name) != "answer"]  # it is the response that is ignored
        self._more_aliases = [name for name in golds if key(name) == "aliases" and "answer" in roles]
        self._rivals = [name for name in golds if key(name) != "aliases" and "answer" in roles]
        self._chat = chat_of(self.routes, examples) if "context" in roles else []
        self.others = [name for name in examples if name not in self.used]
        self._offsets = Offsets()
        further = {"gold answer": self._more_aliases, "compared with the gold answer": self._rivals}
        further |= {"choices": self._option_columns, "whether the row is accepted": self._review, KEPT: self.others}
        decided = "context" not in roles or columns.context is not None
        self._account = Account(examples, self.routes, further, source, decided)
        self.fates: dict[str, str] = {}  # what each column has become, once `finish` has been called

    @property
    def is_chat(self) -> bool:
        return bool(self._chat)

    @property
    def used(self) -> set[str]:
        """The names of all fields that are read."""
        heads = {route[0] for route in self.routes.values() if route}
        return heads | {*self._option_columns, *self._more_aliases, *self._rivals, *self._review}

    def standard(self, record: Record, number: int, separator: str | None = None) -> Record:
        """Give a raw record the keys id, question, gold, subject, property, popularity, context, options, group, split.

        The further keys `given` and `given_label` are the user's own response and its label, and `spans` what is marked
        in it, unless the row was `rejected`. `written` is that response with any space around it, or None if none was
        given, and `unscorable` says why one that was given has no text to score. `history` is what a chat log has
        before the question, `unanswerable` says that the gold answer is a mark for none, and `others` has the remaining
        columns as text. Errors name the record by `number`.
        """
        try:
            chat = self._conversation(record)
            found = {role: self._value(record, route, chat) for role, route in self.routes.items()}
            self._unseen = {role for role in self._unseen if found[role] is None}
            written, unscorable, in_reply = self._reply(record, found["response"], chat)
            row: Record = {role: clean_text(found[role], role) for role in _TEXT_ROLES}
            row |= {"written": written, "unscorable": unscorable, "given_label": self._label(found)}
            row["given"] = "" if unscorable else clean_text(written, "response")
            self._require_one_speaker(record)
            row["history"] = chat.history if chat else ""
            row["spans"] = marked_spans(found["spans"], written or "", self._offsets) if row["given"] else None
            row["rejected"] = any(clean_text(record.get(name), name).casefold() != "accept" for name in self._review)
            row |= {"options": self._options(found, record), "context": self._passage(found["context"], chat, in_reply)}
            # A route through several annotators' answers gives a list of lists too, but one of alternatives.
            listed = (aliases if self.routes["answer"][1:] else gold_answers)(found["answer"], separator)
            gold = self._gold(listed, record, separator, bool(row["options"]))
            row["gold"] = gold if row["options"] else [alias for alias in gold if not is_unanswerable(alias)]
            marked = str(record.get("is_impossible")).lower() == "true"  # as in SQuAD 2
            row["unanswerable"] = not row["gold"] and (bool(gold) or marked)
            row["others"] = {name: _as_text(record[name]) for name in self.others if record.get(name) is not None}
            self._account.note(record, found, row)
            return row | {"popularity": self._popularities.read(found["popularity"])}
        except ValueError as error:
            raise AnchorprobeError(f"{self._source}, record {number}: {error}.") from None

    def _label(self, found: Record) -> bool | None:
        if len(said := {verdict(found[role], role) for role in LABEL_ROLES} - {None}) > 1:
            names = " and ".join(repr(".".join(self.routes[role])) for role in LABEL_ROLES)
            raise ValueError(f"{names} contradict one another. Set columns.correct or columns.hallucinated to false")
        return next(iter(said), None)

    def _conversation(self, record: Record) -> Conversation | None:
        """With a system message that stands beside the log, as in the body of a request.

        An object with the fields user and assistant is no log, and is read like any other object.
        """
        if not self._chat or isinstance(log := unpacked(follow(record, self._chat)), dict):
            return None
        around = unpacked(follow(record, self._chat[:-1])) if self._chat[1:] else None
        beside = around.items() if isinstance(around, dict) else ()
        system = next((value for name, value in beside if key(name) in _SYSTEM and value), None)
        found = read_conversation(log, system)
        if names_one_turn(self._columns) and found.history:
            self.warnings[f"the system messages and earlier turns of {self._source} are left out."] = None
            return found._replace(history="")
        if found.history:
            self._account.add("system message and earlier turns", "shown before the question")
        return found

    def _value(self, record: Record, route: list[str], chat: Conversation | None) -> Any:
        """What `follow` finds, without reading the `chat` again."""
        if chat and chat.question is not None and route[:-1] == self._chat and route[-1] in ("user", "assistant"):
            return chat.question if route[-1] == "user" else chat.reply
        return follow(record, route) if route else None

    def _reply(self, record: Record, value: Any, chat: Conversation | None) -> tuple[str | None, str, str]:
        """The response as it was written, or None if none was given; why it cannot be scored; and any passage in it."""
        if chat and self.routes["response"] == [*self._chat, "assistant"]:
            return chat.reply, chat.unscorable, ""
        if not self.routes["response"] or self.routes["response"][0] not in record:
            return None, "", ""
        if is_in_parts(parts := unpacked(value)) and (not isinstance(value, str) or isinstance(parts, list)):
            reply = as_reply(parts)
            return reply.reply or "", reply.unscorable, reply.passage
        return ("" if value is None else str(value)), "" if clean_text(value, "response") else EMPTY_RESPONSE, ""

    def _passage(self, value: Any, chat: Conversation | None, in_reply: str) -> str:
        """That of the passage's column, and what tools have returned."""
        evidence = [chat.passage if chat else "", in_reply] if self._columns.context is not False else []
        if any(evidence):
            self._account.add("tools' results and documents", "passage")
        return "\n".join(
            dict.fromkeys(filter(None, [passage(value), *(clean_text(one, "context") for one in evidence)]))
        )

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
            speaker = role_of(follow(record, route[:2])) if route[1:] and route[1].isdecimal() else None
            if speaker and self._speakers.setdefault(role, speaker) != speaker:
                raise ValueError(
                    f"{'.'.join(route[:2])} is the {speaker}'s message here, and the {self._speakers[role]}'s before. "
                    f"Set columns.{role} to {route[0]}.user or {route[0]}.assistant"
                )

    def finish(self) -> None:
        """Raise what only all the records that were passed to `standard` show together."""
        for role in sorted(self._unseen):
            raise AnchorprobeError(
                f"No record of {self._source} has {'.'.join(self.routes[role])!r}. Correct columns.{role}."
            )
        self.fates = self._account.close()
        try:
            self._offsets.require_characters()
        except ValueError as error:
            raise AnchorprobeError(f"In {self._source}, {error}.") from None
        if self._offsets.warning:
            self.warnings[f"in {self._source}, {self._offsets.warning}."] = None


def _rival_aliases(value: Any, separator: str | None) -> list[str]:
    try:
        return gold_answers(value, separator)
    except ValueError:  # then it is no gold answer
        return []


def _as_text(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    return text.encode(errors="backslashreplace").decode().strip()  # Parquet cannot hold half of a surrogate pair
