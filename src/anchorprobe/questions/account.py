"""Keeps account of what each column of a file becomes, and refuses to leave out what may be evidence."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from anchorprobe.questions.cells import unpacked
from anchorprobe.questions.marked_spans import ranges
from anchorprobe.questions.roles import Examples, Routes, unread_passages
from anchorprobe.questions.unread import Unread
from anchorprobe.questions.values import VERDICTS

Record = Mapping[str, Any]
KEPT, UNREAD = "kept beside the results, and not shown to the model", "not read"
_ROLE_NAMES = {"answer": "gold answer", "context": "passage", "correct": "label", "hallucinated": "label, inverted"}
_SHORTEST_PASSAGE = 20  # characters; a shorter text may be part of another by chance


class Account:
    """`further` has the columns that have no role, by what becomes of them.

    Unless the user has `decided` which column is the passage, or that none is, any that may be one is an error.
    """

    def __init__(
        self, examples: Examples, routes: Routes, further: Mapping[str, Sequence[str]], source: str, decided: bool
    ) -> None:
        self._names, self._source, self._decided = list(examples), source, decided
        self._heads, self._unread = sorted({route[0] for route in routes.values() if route}), Unread()
        self._fates: dict[str, dict[str, None]] = defaultdict(dict)
        for role, route in routes.items():
            if route:
                self.add(".".join(route), _ROLE_NAMES.get(role, role))
        for fate, names in further.items():
            for name in names:
                self.add(name, fate)
        passages, kept = [str(one) for column in routes["context"][:1] for one in examples[column]], Unread()
        for name in further[KEPT]:
            for value in examples[name]:
                # A copy of the passage is no other one, and neither is a whole prompt that has it.
                if not any(len(one) > _SHORTEST_PASSAGE and one in str(value) for one in passages):
                    kept.note({name: value}, passages)
        self._require_no_passage(kept)

    def add(self, field: str, fate: str) -> None:
        self._fates[field][fate] = None

    def note(self, record: Record, found: Record, row: Record) -> None:
        """Compare a record with the `row` that it has become. `found` has its value for each role.

        A plain text in a column with a role is read whole, so only lists and objects are looked at.
        """
        if inside := {name: record[name] for name in self._heads if _is_nested(record.get(name))}:
            self._unread.note(inside, _texts(found, row))

    def close(self) -> dict[str, str]:
        """What each column has become, and each field inside one that was not read."""
        self._require_no_passage(self._unread)
        for field in self._unread.examples:
            self.add(field, f"in part {UNREAD}" if field in self._fates else UNREAD)
        return {field: "; ".join(fates) for field, fates in self._fates.items()}

    def _require_no_passage(self, unread: Unread) -> None:
        if not self._decided and (fields := unread.like_passages()):
            column = max((name for name in self._names if fields[0].startswith(name)), key=len)
            named = fields[0] if column in self._heads else column
            raise unread_passages(self._source, list(dict.fromkeys([named, *fields]))[:4], named)


def _is_nested(value: Any) -> bool:
    return isinstance(unpacked(value), list | tuple | dict)


def _texts(found: Record, row: Record) -> Iterator[str]:
    """All that was read of a record."""
    yield from (str(value) for value in found.values() if value is not None and not _is_nested(value))
    yield from (row["question"], row["given"], row["context"], *row["gold"])
    yield from (text for _, text in json.loads(row["history"] or "[]"))
    yield from (f"{label[:3]} {text}" for label, text in row["options"])  # a label is only a letter or a number
    for one in ranges(found["spans"]) if row["spans"] is not None else ():
        yield f"{one.start} {one.end} {one.text} {one.label * (one.label.casefold() in VERDICTS)}"
