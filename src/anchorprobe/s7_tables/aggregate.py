"""Gathers all runs into the study's tables."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from anchorprobe.s3_spans.samples import usable
from anchorprobe.s7_tables.curves import anchor_curve, anchoring, excess_over_control, labelled
from anchorprobe.storage import read_csv, read_table


def study_tables(
    runs: Path, models: Sequence[str], datasets: Sequence[str], sites: Sequence[str], tokens: Sequence[str]
) -> dict[str, pd.DataFrame]:
    parts: dict[str, list[pd.DataFrame]] = defaultdict(list)
    for model, dataset in product(models, datasets):
        samples = read_table(runs / model / dataset / "samples.parquet")
        parts["exclusions"].append(labelled(_exclusions(samples), model=model, dataset=dataset))
        for site, token in product(sites, tokens):
            folder = runs / model / dataset / f"{site}.{token}"
            keys = {"model": model, "dataset": dataset, "site": site, "token": token}
            knockout, scores = read_table(folder / "knockout.parquet"), read_csv(folder / "probes.csv")
            parts["delta_p"].append(read_csv(folder / "Q.csv", folder / "A.csv"))
            parts["delta_p_matched"] += [labelled(anchor_curve(knockout, a, knockout.matched), **keys) for a in "QA"]
            parts["anchoring"].append(labelled(anchoring(knockout), **keys))
            parts["excess"].append(labelled(excess_over_control(knockout), **keys))
            parts["probes"].append(scores)
            parts["summary"].append(pd.DataFrame([keys | _summary(samples, scores, knockout)]))
    return {name: pd.concat(tables, ignore_index=True) for name, tables in parts.items()}


def _exclusions(samples: pd.DataFrame) -> pd.DataFrame:
    """Rows of the dataset that could not be sampled, and sampled rows that could not be probed."""
    counts = [("dataset", reason, n) for reason, n in samples.attrs["dropped"].items() if n]
    counts += [("sample", reason, n) for reason, n in sorted(samples.excluded.value_counts().items())]
    return pd.DataFrame(counts, columns=["stage", "reason", "n"])


def _summary(samples: pd.DataFrame, scores: pd.DataFrame, knockout: pd.DataFrame) -> dict[str, Any]:
    """Shares are percentages. From `best_layer` on, figures are of the test rows at that layer."""
    kept = usable(samples)
    best = scores[scores.best].iloc[0]
    here = knockout[knockout.layer == best.layer]
    question, control = (here[here.condition == condition] for condition in ("question", "random"))
    repeated = question.dropna(subset="p_repeat")
    return {
        "available": samples.attrs["available"],
        "questions": len(samples),
        "excluded": len(samples) - len(kept),
        "accuracy": 100 * kept.correct.mean(),
        "truncated_share": 100 * kept.truncated.mean(),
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
        **{key: samples.attrs[key] for key in ("model_id", "revision", "dtype", "device", "style", "source")},
        "adapter": samples.attrs.get("adapter"),
    }
