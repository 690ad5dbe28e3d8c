"""Turns a dataset's records into the study's questions: distinct, sampled and split."""

import unicodedata
from pathlib import Path
from typing import Any

import pandas as pd

from anchorprobe.errors import AnchorprobeError
from anchorprobe.options import Columns, SplitOptions
from anchorprobe.s1_questions.embedded import EMBEDDED
from anchorprobe.s1_questions.fields import is_question_column, standard_records
from anchorprobe.s1_questions.files import read_records
from anchorprobe.storage import digest

COLUMNS = ["id", "split", "question", "gold", "subject", "property", "popularity"]


def prepare_questions(
    source: Path | str, columns: Columns, separator: str | None, samples: int, splits: SplitOptions, seed: int
) -> pd.DataFrame:
    """`source` is a file, or the name of an embedded set. Rows left out are counted in `attrs["dropped"]`.

    A row's rank and split depend on its own text alone, so raising `samples` only adds rows at the end.
    """
    if isinstance(source, Path):
        records = read_records(source, lambda name: is_question_column(name, columns))
    else:
        records = EMBEDDED[source]()
    distinct: dict[str, dict[str, Any]] = {}
    dropped = {"no_question": 0, "no_answer": 0, "duplicate": 0}
    for row in standard_records(records, columns, separator, str(source)):
        key = _canonical(row["question"])
        if not key or not row["gold"]:
            dropped["no_answer" if key else "no_question"] += 1
        elif key in distinct:  # the model cannot tell the two apart, so either answer is right
            dropped["duplicate"] += 1
            distinct[key]["gold"] = list(dict.fromkeys(distinct[key]["gold"] + row["gold"]))
        else:
            distinct[key] = row
    if not distinct:
        raise AnchorprobeError(f"No row of {source} has both a question and an answer. Check the dataset's `columns`.")

    ids = {row["id"] for row in distinct.values()}
    own_ids = len(ids) == len(distinct) and "" not in ids
    rows = [
        {
            **distinct[key],
            "id": distinct[key]["id"] if own_ids else digest(key)[:16],
            "split": _split(_canonical(distinct[key]["subject"]) or key, splits, seed),
        }
        for key in sorted(distinct, key=lambda key: digest("rank", seed, key))[:samples]
    ]
    questions = pd.DataFrame(rows, columns=COLUMNS)
    questions.attrs = {"available": len(distinct), "dropped": dropped}
    if empty := sorted({"train", "validation", "test"} - set(questions.split)):
        raise AnchorprobeError(
            f"The {len(questions)} questions from {source} leave the {empty[0]} split empty. Use a few hundred "
            "questions or more, about many subjects: rows that share a subject stay in one split."
        )
    return questions


def _canonical(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip("?. ")


def _split(group: str, splits: SplitOptions, seed: int) -> str:
    draw = int(digest("split", seed, group)[:12], 16) / 16**12
    return "test" if draw < splits.test else "validation" if draw < splits.test + splits.validation else "train"
