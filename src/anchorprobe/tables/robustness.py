"""Every verdict under every set-up, and in words how far each holds."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from anchorprobe.tables.claims import MAIN, NOT_RUN, SUPPORTED

_KEYS = ["claim", "model", "test"]


def robustness_table(verdicts: Mapping[str, pd.DataFrame], choices: Mapping[str, Mapping[str, str]]) -> pd.DataFrame:
    """`verdicts` has, for each set-up, the rows of its claims.csv, and `choices` its options."""
    table = pd.concat([verdicts[name].assign(setup=name, **own) for name, own in choices.items()], ignore_index=True)
    groups = table.groupby(_KEYS, sort=False)
    table["holds"] = pd.concat(pd.Series(holds(rows), rows.index) for _, rows in groups)
    return table.iloc[groups.ngroup().argsort(kind="stable")]


def with_small_probes(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows that format 3 stored for all set-ups, in which what rests on too small a probe is too small as well."""
    if rows.empty:
        return rows
    rows, run = rows.reset_index(drop=True), ["setup", "model", "dataset"]
    probes = rows[(rows.table == MAIN) & (rows.measure == "auroc")].set_index(run)
    probe = rows[run].join(probes[["too_few", "more_questions"]], on=run)
    small = probe.too_few.eq(True) & ~((rows.table == "behaviour") & (rows.group == "all"))
    more = np.fmax(rows.more_questions, probe.more_questions.where(small))
    return rows.assign(too_few=rows.too_few.eq(True) | small, more_questions=more)


def holds(rows: pd.DataFrame) -> str:
    """Under which set-ups one claim is supported."""
    judged = rows[rows.verdict != NOT_RUN]
    supported = judged.verdict == SUPPORTED
    if len(judged) < 2:
        return "not varied"
    if supported.all() or not supported.any():
        return f"under {'all' if supported.all() else 'none of the'} {len(judged)} set-ups"
    if 2 * supported.sum() > len(judged):
        return f"except under {', '.join(judged.setup[~supported])}"
    return f"only under {', '.join(judged.setup[supported])}"
