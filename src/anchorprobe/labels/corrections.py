"""A user's corrections of labels, and the labels that are most worth their look."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path

import pandas as pd

from anchorprobe.config.options import Columns
from anchorprobe.errors import AnchorprobeError
from anchorprobe.labels.rules.grading import RULES, grade
from anchorprobe.questions.fields import Record
from anchorprobe.questions.records import standard_records
from anchorprobe.runtime.storage import digest
from anchorprobe.text import canonical

DOUBTFUL = 50  # of each run, at most
_RETYPED = str.maketrans("‘’“”–—", "''\"\"--")  # as a spreadsheet's autocorrect does


def correction_key(question: str, response: str) -> str:
    """Names an answer, whichever model gave it. The apostrophe is the one that guards a CSV cell."""
    return digest(*(canonical(text).translate(_RETYPED).removeprefix("'") for text in (question, response)))[:16]


def read_corrections(file: str | None) -> dict[str, bool]:
    """The verdicts in a file with the columns question, response and correct, by `correction_key`."""
    return {key: row["given_label"] for key, row in _rows(file).items() if row["given_label"] is not None}


def describe_corrections(file: str | None, answered: Iterable[pd.DataFrame]) -> str | None:
    """How many of the file's rows have labelled one of these samples, and the first that has not. None without any."""
    if not (rows := _rows(file)):
        return None
    kept = (one[one.excluded.isna()] for one in answered)
    known = {key for one in kept for key in map(correction_key, one.question, one.response)}
    left = [row for key, row in rows.items() if key not in known or row["given_label"] is None]
    said = f"{len(rows) - len(left)} of {len(rows)} corrections applied."
    for row in left[:1]:
        cause = "has no label" if row["given_label"] is None else "matches no answer that is used"
        said += f" The first that was not, {row['given'][:60]!r} for {row['question'][:80]!r}, {cause}."
    return said


def _rows(file: str | None) -> dict[str, Record]:
    if not file:
        return {}
    if not (path := Path(file).expanduser()).is_file():
        raise AnchorprobeError(f"There is no file at {path.absolute()}. Correct labels.corrections.")
    return _read(path, path.stat().st_ctime_ns)


@cache
def _read(path: Path, changed: int) -> dict[str, Record]:
    roles, found = ["question", "response", "correct", "hallucinated"], dict[str, Record]()
    for row in standard_records(path, Columns(), None, roles)[0]:
        first = found.setdefault(key := correction_key(row["question"], row["given"]), row)
        if {first["given_label"], row["given_label"]} == {True, False}:
            raise AnchorprobeError(
                f"{path} calls {row['given'][:60]!r} both right and wrong for {row['question'][:80]!r}. Keep one row."
            )
        found[key] = row if first["given_label"] is None else first
    return found


def doubtful_labels(samples: pd.DataFrame) -> pd.DataFrame:
    """The usable samples whose labels are least certain, in the form of a file of corrections."""
    kept = samples[samples.excluded.isna()]
    if "label_rule" not in kept:  # as in format 1
        rules = pd.Series(list(map(grade, kept.response, kept.gold, kept.question)), kept.index, dtype="str")
        kept = kept.assign(label_rule=rules)
    doubt = kept.label_rule.map({name: rule.doubt for name, rule in RULES.items()}).astype(float)
    rows = kept.loc[doubt[doubt > 1].sort_values(ascending=False, kind="stable").index[:DOUBTFUL]]
    rows = rows.assign(gold=pd.array([" | ".join(gold[:5]) for gold in rows.gold], dtype="str"))
    return rows[["id", "question", "gold", "response", "correct", "label_rule"]]
