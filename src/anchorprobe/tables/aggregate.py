"""Gathers all runs into the study's tables."""

import math
from collections import defaultdict
from collections.abc import Sequence

import pandas as pd

from anchorprobe.config.paths import RunPaths
from anchorprobe.labels.corrections import doubtful_labels
from anchorprobe.labels.gaps import gap_cause, usable
from anchorprobe.runtime.storage import read_csv, read_table
from anchorprobe.tables.curves import (
    anchor_curve,
    anchoring,
    control_curves,
    excess_over_control,
    grouped_knockout,
    labelled,
)
from anchorprobe.tables.rows import Row

_AT_BEST_LAYER = ["c", "best_layer", "test_rows", "test_auroc", "echo_share", "q_share", "control_share"]
_AT_BEST_LAYER += ["rounding_share", "question_tokens", "control_tokens", "matched_share"]
# Provenance that a stored run may lack.
_LATER = {"adapter": None, "backend": "tree", "quantisation": None, "offloaded": False}


def study_tables(runs: Sequence[RunPaths], probed: Sequence[tuple[str, str]]) -> dict[str, pd.DataFrame]:
    """The main tables by name, for each (site, token) in `probed`.

    A run that cannot be probed is only in `exclusions` and `summary`, where it has no results.
    """
    parts: dict[str, list[pd.DataFrame]] = defaultdict(list)
    for run in runs:
        samples = read_table(run.samples)
        parts["exclusions"].append(labelled(_exclusions(samples), model=run.model, dataset=run.dataset))
        parts["doubtful_labels"].append(labelled(doubtful_labels(samples), model=run.model, dataset=run.dataset))
        gap = gap_cause(samples)
        for site, token in probed:
            keys = {"model": run.model, "dataset": run.dataset, "site": site, "token": token}
            found: Row = dict.fromkeys(_AT_BEST_LAYER, math.nan)
            if not gap:
                knockout = grouped_knockout(run, site, token)
                scores = read_csv(run.probed(site, token, "probes.csv"))
                matched = [anchor_curve(knockout, anchor, knockout.matched) for anchor in "QA"]
                parts["delta_p"].append(read_csv(*(run.curve(site, token, anchor) for anchor in "QA")))
                parts["delta_p_matched"] += [labelled(curve, **keys) for curve in matched]
                parts["delta_p_control"].append(labelled(control_curves(knockout), **keys))
                parts["anchoring"].append(labelled(anchoring(knockout), **keys))
                parts["excess"].append(labelled(excess_over_control(knockout), **keys))
                parts["probes"].append(scores)
                found = _at_best_layer(scores, knockout)
            parts["summary"].append(pd.DataFrame([keys | _answers(samples) | found | _provenance(samples)]))
    return {name: pd.concat(tables, ignore_index=True) for name, tables in parts.items()}


def _exclusions(samples: pd.DataFrame) -> pd.DataFrame:
    """Rows of the dataset that could not be sampled, and sampled rows that could not be probed."""
    counts = [("dataset", reason, n) for reason, n in samples.attrs["dropped"].items() if n]
    counts += [("sample", reason, n) for reason, n in sorted(samples.excluded.value_counts().items())]
    return pd.DataFrame(counts, columns=["stage", "reason", "n"])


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
        "test_auroc": best.test_auroc,
        "echo_share": 100 * question.echo.mean(),
        "q_share": 100 * (question.anchor == "Q").mean(),
        "control_share": 100 * (control.anchor == "Q").mean(),
        "rounding_share": 100 * ((repeated.p_before > 0.5) != (repeated.p_repeat > 0.5)).mean(),
        "question_tokens": question.cut_tokens.mean(),
        "control_tokens": control.cut_tokens.mean(),
        "matched_share": 100 * question.matched.mean(),
    }
