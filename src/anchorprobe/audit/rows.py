"""Reads the file of an audit: labelled rows as a study reads them, and the rivals' columns beside them."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from anchorprobe.audit.rivals import Rival, RivalCells
from anchorprobe.config.options import Columns, LabelOptions
from anchorprobe.config.validation import suggest
from anchorprobe.errors import AnchorprobeError
from anchorprobe.labels.refusals import is_refusal
from anchorprobe.labels.rules.grading import is_correct
from anchorprobe.questions.account import KEPT
from anchorprobe.questions.choices import ask_with_options
from anchorprobe.questions.fields import Fields, Record
from anchorprobe.questions.formats.files import stream_records
from anchorprobe.questions.groups import default_groups
from anchorprobe.questions.marked_spans import LOOKED_AT, usual_column
from anchorprobe.questions.prepare import label_by_spans
from anchorprobe.questions.records import within_limits
from anchorprobe.questions.roles import LABEL_ROLES, examples_of, is_question_column
from anchorprobe.questions.routes import follow
from anchorprobe.questions.unread import key
from anchorprobe.text import canonical

ROLES = ["question", "response", "answer", *LABEL_ROLES, "spans", "subject", "property", "context", "choices", "group"]
BLANK = "(blank)"  # the value of a `by` column that a row lacks


@dataclass(frozen=True)
class Rows:
    """The tables have the same rows."""

    table: pd.DataFrame  # as `Fields.standard` gives them
    rivals: dict[str, pd.DataFrame]  # as `RivalCells` gives them
    by: pd.DataFrame
    fields: Fields
    fates: dict[str, str]  # what each of the file's columns has become
    left_out: Counter[str]  # by reason
    warnings: list[str]

    @property
    def wrong(self) -> np.ndarray:
        return ~self.table.given_label.to_numpy(bool)

    @property
    def are_marked(self) -> bool:
        return bool(self.fields.routes["spans"])

    def without(self, reasons: pd.Series) -> Self:
        """The rows whose reason is empty. The others are counted."""
        kept, left_out = (reasons == "").to_numpy(), self.left_out + Counter(filter(None, reasons))
        if not kept.any():
            counts = ", ".join(f"{count} {reason}" for reason, count in left_out.items())
            raise AnchorprobeError(f"No row is left to judge ({counts}). Give rows with a response and its label.")
        rivals = {name: own[kept] for name, own in self.rivals.items()}
        return replace(self, table=self.table[kept], rivals=rivals, by=self.by[kept], left_out=left_out)

    def graded(self) -> Self:
        """With a label for each row that has only gold answers, by a study's default rules. Those omit refusals."""
        table, options = self.table, LabelOptions()
        asked = table[table.given_label.isna()]
        loose, labels = options.matching == "loose", table.given_label.astype("boolean")
        labels[asked.index] = [is_correct(row.given, row.gold, row.question, loose) for row in asked.itertuples()]
        reasons = pd.Series("", table.index)
        reasons[asked.index] = ["no_response" if not text else "refusal" * is_refusal(text) for text in asked.given]
        return replace(self, table=table.assign(given_label=labels, graded=table.given_label.isna())).without(reasons)

    def groups(self) -> np.ndarray:
        """A name for each row's group: the user's, or else as a study links rows. One without any link is alone."""
        table = self.table
        question = table.question.where(table.question != "", [f"row {number}" for number in table.index])
        return table.group.where(table.group != "", default_groups(table.assign(question=question))).to_numpy(object)


def read_rows(
    source: Path,
    columns: Columns,
    rivals: Mapping[str, Rival],
    by: Sequence[str],
    where: Mapping[str, str],
    for_model: bool,
    encoding: str | None,
    separator: str | None,
) -> Rows:
    """The rows that have the values in `where` and can be judged. Unless `for_model`, they need have no text."""
    theirs = {column: f"{part} of {name}" for name, one in rivals.items() for part, column in one.columns.items()}
    named = {*map(key, [*theirs, *by, *where])}

    def records() -> Iterator[Record]:
        return stream_records(source, lambda name: is_question_column(name, columns) or key(name) in named, encoding)

    names = list(examples_of(records()))
    routes = {column: _route(column, names, source) for column in [*theirs, *by, *where]}
    aside = {routes[column][0] for column in theirs}  # so that none is taken for the label or the response
    skipped = Counter[str]()

    def chosen() -> Iterator[tuple[int, Record, Record]]:
        """Each one's number, its columns but the rivals', and the cells that the options name."""
        skipped.clear()
        for number, record in enumerate(records(), 1):
            cells = {column: follow(record, route) for column, route in routes.items()}
            if other := next((column for column in where if _folded(cells[column]) != _folded(where[column])), None):
                skipped[f"with another {other}"] += 1
            else:
                yield number, {name: value for name, value in record.items() if name not in aside}, cells

    examples = examples_of(within_limits((record for _, record, _ in chosen()), source))
    if not examples:
        wanted = " and ".join(f"{column}={value}" for column, value in where.items()) or "a label"
        raise AnchorprobeError(f"No row of {source} has {wanted}. Give rows with a response and its label.")
    if columns.spans is None:
        marked = usual_column(record for _, record, _ in islice(chosen(), LOOKED_AT))
        columns = columns.model_copy(update={"spans": marked})
    fields = Fields(examples, columns, str(source), ROLES, needs_text=for_model)
    _require_labels(fields, bool(rivals) or not for_model, source)

    readers, standard, values = {name: RivalCells(one) for name, one in rivals.items()}, [], []
    said: dict[str, list[Record]] = {name: [] for name in rivals}
    for number, record, cells in chosen():
        standard.append(row := fields.standard(record, number, separator) | {"others": None})
        values.append([_text(cells[column]) or BLANK for column in by])
        try:
            for name, reader in readers.items():
                said[name].append(reader.read(cells, row["written"] or ""))
        except ValueError as error:
            raise AnchorprobeError(f"{source}, record {number}: {error}.") from None
    fields.finish()
    ask_with_options(standard, str(source))
    if fields.routes["spans"]:
        label_by_spans(standard)

    uses = theirs | dict.fromkeys(where, "chooses the rows") | dict.fromkeys(by, "divides the rows")
    fates = {name: fate.replace(KEPT, "not used") for name, fate in fields.fates.items()}
    for column, use in uses.items():
        name = ".".join(routes[column])
        fates[name] = use if fates.get(name, "not used") == "not used" else f"{fates[name]}; {use}"
    warnings = [
        f"{text[0].upper()}{text[1:]}" if text.startswith(("the ", "in ")) else text for text in fields.warnings
    ]
    warnings += [f"For {name}, {doubt}." for name, reader in readers.items() if (doubt := reader.doubt())]
    given = pd.DataFrame(values, columns=list(by))
    divided = given.apply(_one_spelling)
    for column in by:
        if len(changed := given[column][given[column] != divided[column]]):
            warnings.append(f"In {column}, other spellings such as {changed.iloc[0]!r} count as the most common one.")
    tables = {name: reader.table(said[name]) for name, reader in readers.items()}
    rows = Rows(
        pd.DataFrame(standard).assign(options=[[]] * len(standard)),  # they are in the question now
        *(tables, divided, fields, fates, skipped, warnings),
    )
    return rows.without(pd.Series([_unusable(row, fields) for row in standard]))


def _route(column: str, names: list[str], source: Path) -> list[str]:
    for head, *rest in ([column], column.split(".")):
        if found := [name for name in names if name == head] or [name for name in names if key(name) == key(head)]:
            if len(found) > 1:
                raise AnchorprobeError(f"{source} has both {found[0]!r} and {found[1]!r}. Name one as it is spelt.")
            return [found[0], *rest]
    raise AnchorprobeError(f"{source} has no column {column!r}. {suggest(column, names[:30])}")


def _text(value: Any) -> str:
    return "" if value is None else str(value).strip()


def _folded(value: Any) -> str:
    return canonical(_text(value))


def _one_spelling(values: pd.Series) -> pd.Series:
    """Each value in the most common of the spellings that differ from it only in case, spaces or Unicode form."""
    spellings = values.value_counts().index
    usual = {canonical(one): one for one in reversed(spellings)}
    return values.map({one: usual[canonical(one)] for one in spellings})


def _require_labels(fields: Fields, needs_responses: bool, source: Path) -> None:
    routes = fields.routes
    if not any(routes[role] for role in ("answer", "spans", *LABEL_ROLES)):
        raise AnchorprobeError(
            f"{source} has no labels. Name their column with --column correct=NAME, hallucinated=NAME, spans=NAME or, "
            "for gold answers, answer=NAME."
        )
    if needs_responses and not any(routes[role] for role in ("response", *LABEL_ROLES)):
        raise AnchorprobeError(
            f"{source} has gold answers, but not the responses that were scored. Name them with --column response=NAME."
        )


def _unusable(row: Record, fields: Fields) -> str:
    if row["rejected"]:
        return "rejected"
    if fields.routes["response"] and not row["given"]:
        return row["unscorable"] or "no_response"
    if row["given_label"] is None and fields.routes["spans"]:
        return "not_marked" if row["spans"] is None else "conflicting_labels"
    can_grade = row["gold"] and (fields.routes["response"] or not any(fields.routes[role] for role in LABEL_ROLES))
    return "no_label" if row["given_label"] is None and not can_grade else ""
