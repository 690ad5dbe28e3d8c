"""Turns a dataset's records into the study's questions: distinct, sampled and split."""

import logging
from collections import Counter
from pathlib import Path
from typing import Any

import pandas as pd

from anchorprobe.config.options import Columns, SplitOptions
from anchorprobe.errors import AnchorprobeError
from anchorprobe.questions.records import standard_records
from anchorprobe.runtime.storage import digest
from anchorprobe.text import canonical

log = logging.getLogger(__name__)

COLUMNS = ["id", "split", "question", "gold", "subject", "property", "popularity"]


def prepare_questions(
    source: Path | str, columns: Columns, separator: str | None, samples: int, splits: SplitOptions, seed: int
) -> pd.DataFrame:
    """`source` is a file, or the name of an embedded set. Rows left out are counted in `attrs["dropped"]`.

    A row's rank and split do not depend on `samples`, so raising that only adds rows at the end. Rows that share a
    passage follow one another, so that it is computed once.
    """
    rows = standard_records(source, columns, separator)
    own = any(row["given"] for row in rows)
    distinct, dropped = _distinct(rows, own)
    if not distinct:
        raise AnchorprobeError(f"No row of {source} has both a question and an answer. Check the dataset's `columns`.")

    ids = {row["id"] for row in distinct.values()}
    own_ids = len(ids) == len(distinct) and "" not in ids
    passages, groups = any(row["context"] for row in distinct.values()), _groups(distinct)

    def rank(key: str) -> tuple[str, str]:
        return digest("rank", seed, distinct[key]["context"] or key), digest("rank", seed, key)

    rows = [
        {
            **distinct[key],
            "id": distinct[key]["id"] if own_ids else digest(key)[:16],
            "split": _split(groups[key], splits, seed),
        }
        for key in sorted(distinct, key=rank)[:samples]
    ]
    questions = pd.DataFrame(rows, columns=COLUMNS + ["context"] * passages + ["given", "given_label"] * own)
    questions.attrs = {"available": len(distinct), "dropped": dropped}
    if own:
        questions["given_label"] = questions.given_label.astype("boolean")
        log.warning(
            "%s has responses, so none is generated. To have the model answer, set columns.response: false.", source
        )
    return questions


def _distinct(rows: list[dict[str, Any]], own_responses: bool) -> tuple[dict[str, dict[str, Any]], dict[str, int]]:
    """Rows by their question, and by their response and passage if they bring any. And the counts of the rest."""
    distinct: dict[str, dict[str, Any]] = {}
    dropped, disputed = Counter({"no_question": 0, "no_answer": 0, "duplicate": 0}), set()
    for row in rows:
        question = canonical(row["question"])
        key = f"{question}\n{row['given']}" if own_responses else question
        key += f"\n{digest(row['context'])}" if row["context"] else ""
        if not question:
            dropped["no_question"] += 1
        elif own_responses and not row["given"]:
            dropped["no_response"] += 1
        elif not row["gold"] and (row["given_label"] is None or not own_responses):
            dropped["no_answer"] += 1
        elif first := distinct.get(key):  # the model cannot tell the two apart, so either answer is right
            dropped["duplicate"] += 1
            first["gold"] = list(dict.fromkeys(first["gold"] + row["gold"]))
            labels = {first["given_label"], row["given_label"]} - {None}
            disputed |= {key} if own_responses and len(labels) > 1 else set()
            first["given_label"] = next(iter(labels), None)
        else:
            distinct[key] = row
    dropped.update("conflicting_labels" for _ in disputed)
    return {key: row for key, row in distinct.items() if key not in disputed}, dict(dropped)


def _groups(distinct: dict[str, dict[str, Any]]) -> dict[str, str]:
    """For each row, a name for all that must share its split: by their subject or question, and by their passage."""
    own = {key: canonical(row["subject"]) or key.partition("\n")[0] for key, row in distinct.items()}
    if not any(row["context"] for row in distinct.values()):
        return own
    from scipy.cluster.hierarchy import DisjointSet

    joined = DisjointSet(own.values())
    first: dict[tuple[str, str], str] = {}
    for key, row in distinct.items():
        for shared in [
            ("question", key.partition("\n")[0]),
            ("passage", row["context"] and digest(canonical(row["context"]))),
        ]:
            if shared[1]:
                joined.merge(first.setdefault(shared, own[key]), own[key])
    names = {name: least for subset in joined.subsets() for least in [min(subset)] for name in subset}
    return {key: names[name] for key, name in own.items()}


def _split(group: str, splits: SplitOptions, seed: int) -> str:
    draw = int(digest("split", seed, group)[:12], 16) / 16**12
    return "test" if draw < splits.test else "validation" if draw < splits.test + splits.validation else "train"
