"""Each run's main figures, and where they come from."""

import math

import pandas as pd

from anchorprobe.labels.gaps import usable
from anchorprobe.runtime.progress import counted
from anchorprobe.runtime.storage import read_csv, read_table
from anchorprobe.tables.rows import Row
from anchorprobe.tables.table import Runs, Table

_AT_BEST_LAYER = ["c", "best_layer", "test_rows", "test_accuracy", "test_auroc", "echo_share", "q_share"]
_AT_BEST_LAYER += ["control_share", "rounding_share", "question_tokens", "control_tokens", "matched_share"]
# Provenance that a stored run may lack.
_LATER = {"adapter": None, "backend": "tree", "quantisation": None, "offloaded": False}


def rows(runs: Runs) -> pd.DataFrame:
    """A run that cannot be probed has its answers' figures, and no others."""
    table = []
    for run in counted(runs.all, "run"):
        samples = read_table(run.samples)
        for site, token in runs.probed:
            keys: Row = {"model": run.model, "dataset": run.dataset, "site": site, "token": token}
            found: Row = dict.fromkeys(_AT_BEST_LAYER, math.nan)
            if run not in runs.gaps:
                scores = read_csv(run.probed(site, token, "probes.csv"))
                found = _at_best_layer(scores, read_table(run.probed(site, token, "knockout.parquet")))
            table.append(keys | _answers(samples) | found | _provenance(samples))
    return pd.DataFrame(table)


def _answers(samples: pd.DataFrame) -> Row:
    """How many questions there are, and the percentages of usable answers that are right and that were cut short."""
    kept = usable(samples)
    return {
        "available": samples.attrs["available"],
        "questions": len(samples),
        "excluded": len(samples) - len(kept),
        "accuracy": 100 * kept.correct.mean(),
        "truncated_share": 100 * kept.truncated.mean(),
    }


def _provenance(samples: pd.DataFrame) -> Row:
    known = {key: samples.attrs[key] for key in ("model_id", "revision", "dtype", "device", "style", "source")}
    return known | {key: samples.attrs.get(key, usual) for key, usual in _LATER.items()}


def _at_best_layer(scores: pd.DataFrame, knockout: pd.DataFrame) -> Row:
    """The figures of the test rows at the best validation layer. Shares are percentages."""
    best = scores[scores.best].iloc[0]
    here = knockout[knockout.layer == best.layer]
    question, control = (here[here.condition == condition] for condition in ("question", "random"))
    repeated = question.dropna(subset="p_repeat")
    return {
        "c": best.c,
        "best_layer": best.layer,
        "test_rows": len(question),
        "test_accuracy": 100 * question.correct.mean(),
        "test_auroc": best.test_auroc,
        "echo_share": 100 * question.echo.mean(),
        "q_share": 100 * (question.anchor == "Q").mean(),
        "control_share": 100 * (control.anchor == "Q").mean(),
        "rounding_share": 100 * ((repeated.p_before > 0.5) != (repeated.p_repeat > 0.5)).mean(),
        "question_tokens": question.cut_tokens.mean(),
        "control_tokens": control.cut_tokens.mean(),
        "matched_share": 100 * question.matched.mean(),
    }


TABLE = Table("summary", rows)
