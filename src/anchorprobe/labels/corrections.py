"""A user's corrections of labels, and the labels that are most worth their look."""

from functools import cache
from pathlib import Path

import pandas as pd

from anchorprobe.config.options import Columns
from anchorprobe.errors import AnchorprobeError
from anchorprobe.labels.rules.grading import RULES, grade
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
    if not file:
        return {}
    if not (path := Path(file).expanduser()).is_file():
        raise AnchorprobeError(f"There is no file at {path.absolute()}. Correct labels.corrections.")
    return _read(path, path.stat().st_ctime_ns)


@cache
def _read(path: Path, changed: int) -> dict[str, bool]:
    roles, found = ["question", "response", "correct", "hallucinated"], dict[str, bool]()
    for row in standard_records(path, Columns(), None, roles)[0]:
        if row["given_label"] is None:
            continue
        if found.setdefault(correction_key(row["question"], row["given"]), row["given_label"]) != row["given_label"]:
            raise AnchorprobeError(
                f"{path} calls {row['given'][:60]!r} both right and wrong for {row['question'][:80]!r}. Keep one row."
            )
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
