"""Turns a dataset's records into the study's questions: distinct, sampled and split."""

import logging
from collections import Counter
from pathlib import Path
from typing import Any

import pandas as pd

from anchorprobe.config.options import Columns, SplitOptions
from anchorprobe.errors import AnchorprobeError
from anchorprobe.questions.groups import default_groups
from anchorprobe.questions.marked_spans import agreed
from anchorprobe.questions.messages import TOOL_CALL
from anchorprobe.questions.records import standard_records
from anchorprobe.questions.splits import ORDER, drawn_split, official_split, with_official_splits
from anchorprobe.runtime.storage import digest
from anchorprobe.text import canonical

log = logging.getLogger(__name__)

COLUMNS = ["id", "split", "question", "gold", "subject", "property", "popularity", "group"]
# What later steps call their own columns. A user's column of such a name gets `own_` before it.
_TAKEN = f"""
    {" ".join(COLUMNS)} context history spans given given_label response responses truncated excluded input_ids
    prompt_length question_tokens subject_tokens property_tokens control_tokens answer_tokens echo_tokens
    context_tokens echo exact_question exact_answer span_source label_rule correct refused matched_alias dataset
"""


def prepare_questions(
    source: Path | str,
    columns: Columns,
    separator: str | None,
    samples: int,
    splits: SplitOptions,
    seed: int,
    encoding: str | None = None,
) -> pd.DataFrame:
    """`source` is a file, or the name of an embedded set. Rows left out are counted in `attrs["dropped"]`.

    A row's rank and split do not depend on `samples`, so raising that only adds rows at the end. Rows that share a
    passage follow one another, so that it is computed once, and so do those of a group that the user has named.
    `attrs["columns"]` says what each of the source's columns is called here, and `attrs["others"]` which have no role.
    `attrs["fields"]` says what each has become.
    """
    records, fields = standard_records(source, columns, separator, encoding=encoding)
    for record in records if columns.split else ():
        record["split"] = official_split(record["split"], str(columns.split), source)
    own, marked = any(record["given"] for record in records), bool(fields.routes["spans"])
    if not own and any(record["written"] is not None for record in records):
        log.warning("Warning: %s has no text in %r, so the model answers.", source, ".".join(fields.routes["response"]))
    if marked:
        label_by_spans(records)
        records.sort(key=lambda row: digest([row[name] for name in ("id", "question", "others", "subject", "group")]))
    distinct, dropped = _distinct(records, own, marked)
    if not distinct:
        raise AnchorprobeError(f"No row of {source} has both a question and an answer. Check the dataset's `columns`.")

    passages = any(row["context"] for row in distinct.values())
    kept = COLUMNS + ["context"] * passages + ["given", "given_label"] * own + ["spans"] * marked
    kept += ["history"] * any(row["history"] for row in distinct.values())
    rows = pd.DataFrame(distinct.values(), list(distinct), kept)
    if not rows.id.is_unique or rows.id.eq("").any():
        rows["id"] = [digest(key)[:16] for key in distinct]
    named = rows.group != ""
    rows["group"] = rows.group.where(named, default_groups(rows))
    if columns.split:
        rows = with_official_splits(rows, named, splits, seed, f"The column {columns.split!r} of {source}")

    def rank(key: str) -> tuple[str, ...]:
        row = distinct[key]
        return tuple(digest("rank", seed, one) for one in (row["group"], row["context"], key) if one)

    keys = sorted(distinct, key=rank)[:samples]
    questions = rows.loc[keys].reset_index(drop=True)
    if not columns.split:
        questions["split"] = [drawn_split(group, splits, seed) for group in questions.group]
    names = {name: _free_name(name, fields.others) for name in fields.others}
    others = pd.DataFrame([distinct[key]["others"] for key in keys], columns=fields.others, dtype="str")
    questions = questions.join(others.rename(columns=names))
    roles = {".".join(fields.routes[role]): role for role in ("subject", "property", "group", "split")}
    questions.attrs = {"available": len(distinct), "dropped": dropped, "others": list(names.values())}
    questions.attrs["columns"] = {name: ours for name, ours in (roles | names).items() if name}
    questions.attrs["fields"] = fields.fates if isinstance(source, Path) else {}
    if own:
        questions["given_label"] = questions.given_label.astype("boolean")
    if own and not marked:
        log.warning(
            "%s has responses in %r, so none is generated. To have the model answer, set columns.response: false.",
            *(source, ".".join(fields.routes["response"])),
        )
    return questions


def _free_name(name: str, others: list[str]) -> str:
    free = name
    while free in _TAKEN.split() or (free != name and free in others):
        free = f"own_{free}"
    return free


def label_by_spans(rows: list[dict[str, Any]]) -> None:
    """A response is right if it has no span. An empty cell says so only in a file that never writes [] for that."""
    blank_is_none = not any(row["spans"] == [] for row in rows)
    for row in rows:
        if row["spans"] is None and (blank_is_none or row["given_label"]):
            row["spans"] = []
        agrees = row["spans"] is not None and row["given_label"] in (None, not row["spans"])
        row["given_label"] = not row["spans"] if agrees else None


def _distinct(
    rows: list[dict[str, Any]], own_responses: bool, marked: bool
) -> tuple[dict[str, dict[str, Any]], dict[str, int]]:
    """Rows by their question, and by any response, passage and history. And the counts of the rest."""
    distinct: dict[str, dict[str, Any]] = {}
    dropped, disputed = Counter({"no_question": 0, "no_answer": 0, "duplicate": 0}), set()
    for row in rows:
        question = canonical(row["question"])
        key = f"{question}\n{row['given']}" if own_responses else question
        key += f"\n{digest(row['context'])}" if row["context"] else ""
        key += f"\n{digest(row['history'])}" if row["history"] else ""
        if not question:
            dropped["no_question"] += 1
        elif own_responses and not row["given"]:
            dropped[TOOL_CALL if row["unscorable"] == TOOL_CALL else "no_response"] += 1
        elif row["rejected"]:
            dropped["rejected"] += 1
        elif marked and row["given_label"] is None:
            dropped["not_marked" if row["spans"] is None else "conflicting_labels"] += 1
        elif not row["gold"] and (row["given_label"] is None or not own_responses):
            dropped["unanswerable" if row["unanswerable"] else "no_answer"] += 1
        elif first := distinct.get(key):  # the model cannot tell the two apart, so either answer is right
            dropped["duplicate"] += 1
            first["gold"] = list(dict.fromkeys(first["gold"] + row["gold"]))
            first.setdefault("annotations", [first["spans"]]).append(row["spans"])
            labels = {first["given_label"], row["given_label"]} - {None}
            disputed |= {key} if own_responses and not marked and len(labels) > 1 else set()
            first["given_label"] = next(iter(labels), None)
            if row["split"] and ORDER.index(row["split"]) > ORDER.index(first["split"]):  # so it is not trained on
                first |= {"split": row["split"], "group": row["group"]}
        else:
            distinct[key] = row
    for row in (row for row in distinct.values() if marked and "annotations" in row):  # a row for each annotator
        row |= {"spans": (spans := agreed(row["annotations"])), "given_label": not spans}
    dropped.update("conflicting_labels" for _ in disputed)
    return {key: row for key, row in distinct.items() if key not in disputed}, dict(dropped)
