"""Runs the model on the samples, untouched and under the knockouts."""

from collections.abc import Sequence
from functools import partial

import pandas as pd
import torch
from torch import Tensor

from anchorprobe.activations.store import CLEAN, KNOCKOUTS, REPEAT
from anchorprobe.activations.traces import Row, store_rows, store_traces
from anchorprobe.engine.core import Engine
from anchorprobe.engine.tree import Trace
from anchorprobe.labels.gaps import usable
from anchorprobe.models.session import Session
from anchorprobe.runtime.shards import Shards
from anchorprobe.spans.positions import probed_position


def collect_activations(
    samples: pd.DataFrame,
    session: Session,
    sites: Sequence[str],
    tokens: Sequence[str],
    shards: Shards,
    renormalise: bool = True,
) -> None:
    """Every usable sample is run untouched, and every test sample also under each knockout."""
    kept = usable(samples)
    rows = [
        {
            "ids": [int(token) for token in sample.input_ids],
            "read": [probed_position(sample, token) for token in tokens],
            "cuts": {
                condition: [int(position) for position in getattr(sample, column)]
                for condition, column in KNOCKOUTS.items()
                if sample.split == "test"
            },
            **({} if renormalise else {"renormalise": False}),
        }
        for sample in kept.itertuples()
    ]
    conditions = [CLEAN, *KNOCKOUTS, *([REPEAT] if session.dtype != "float32" else [])]
    store_rows(
        session, rows, partial(_run, sites=sites), sites, tokens, shards, conditions=conditions, ids=list(kept.id)
    )


def collect_training_knockouts(
    samples: pd.DataFrame,
    session: Session,
    sites: Sequence[str],
    tokens: Sequence[str],
    shards: Shards,
    renormalise: bool,
) -> None:
    """Store the activations of the train and validation rows with E_Q cut. A gate learns the pathway from them."""
    rows = usable(samples).query("split != 'test'")
    traces = [
        Trace(
            sample.input_ids, [probed_position(sample, token) for token in tokens], sample.question_tokens, renormalise
        )
        for sample in rows.itertuples()
    ]
    store_traces(session, traces, list(rows.id), sites, tokens, shards)


def _run(engine: Engine, rows: list[Row], sites: Sequence[str]) -> dict[tuple[str, str], Tensor]:
    """[layers, rows, tokens, width] for each condition and site."""
    tested = [row for row in rows if row["cuts"]]
    traces = {CLEAN: [Trace(row["ids"], row["read"]) for row in rows]}
    if tested:
        for name in KNOCKOUTS:
            traces[name] = [
                Trace(row["ids"], row["read"], row["cuts"][name], row.get("renormalise", True)) for row in tested
            ]
    # One call for all conditions, so that a knockout reuses the tokens before its first cut.
    together = engine.read([trace for group in traces.values() for trace in group], sites)
    results = {
        (condition, site): values
        for site in sites
        for condition, values in zip(traces, together[site].split([*map(len, traces.values())], dim=1), strict=True)
    }
    if tested and engine.model.dtype != torch.float32:
        again = engine.read([Trace(row["ids"], row["read"]) for row in tested], sites)
        results |= {(REPEAT, site): again[site] for site in sites}
    return results
