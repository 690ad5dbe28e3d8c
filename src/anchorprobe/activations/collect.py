"""Runs the model on the samples under the knockouts, and stores the activations at the probed tokens."""

import os
from collections.abc import Callable, Mapping
from functools import partial
from operator import itemgetter
from pathlib import Path

import pandas as pd
import torch
from torch import Tensor

from anchorprobe.activations.store import CLEAN, KNOCKOUTS, LOGITS, REPEAT, WITH_PASSAGES
from anchorprobe.activations.traces import Pass, Row, store_traces
from anchorprobe.engine.core import Engine, Hidden
from anchorprobe.engine.trace import Trace
from anchorprobe.labels.gaps import usable
from anchorprobe.models.session import Session
from anchorprobe.runtime.shards import Shards
from anchorprobe.spans.positions import probed_position

Reducers = Mapping[str, Callable[[Tensor], Tensor]]  # by SITE.TOKEN: activations [layers, rows, width] -> logits


def collect_activations(
    samples: pd.DataFrame, stored: Pass, features: Path, renormalise: bool, reducers: Reducers
) -> None:
    """Run every test sample under each knockout. Of the sites and tokens with `reducers`, only logits are stored.

    The index refers to that of `features` for the untouched activations.
    """
    kept = usable(samples)
    knockouts = WITH_PASSAGES if kept.context_tokens.map(len).any() else KNOCKOUTS
    rows = [
        {
            "ids": [int(token) for token in sample.input_ids],
            "read": [probed_position(sample, token) for token in stored.tokens],
            "cuts": {
                condition: [int(position) for position in getattr(sample, column)]
                for condition, column in knockouts.items()
                if sample.split == "test"
            },
            **({} if renormalise else {"renormalise": False}),
        }
        for sample in kept.itertuples()
    ]
    paths = stored.make(rows, partial(_knock_out, stored=stored, reducers=reducers), is_run=itemgetter("cuts"))
    stored.write_index(
        paths,
        conditions=[CLEAN, *knockouts, *([REPEAT] if stored.session.dtype != "float32" else [])],
        ids=list(kept.id),
        clean=os.path.relpath(features, stored.shards.folder),
        reduced=list(reducers),
    )


def collect_training_knockouts(
    samples: pd.DataFrame,
    session: Session,
    site: str,
    token: str,
    shards: Shards,
    renormalise: bool,
) -> None:
    """Store the activations of the train and validation rows with E_Q cut. A gate learns the pathway from them."""
    rows = usable(samples).query("split != 'test'")
    traces = [
        Trace(sample.input_ids, [probed_position(sample, token)], sample.question_tokens, renormalise)
        for sample in rows.itertuples()
    ]
    store_traces(session, traces, list(rows.id), [site], [token], shards)


def _knock_out(engine: Engine, tested: list[Row], stored: Pass, reducers: Reducers) -> dict[str, Tensor]:
    traces = {
        name: [Trace(row["ids"], row["read"], row["cuts"][name], row.get("renormalise", True)) for row in tested]
        for name in tested[0]["cuts"]
    }
    if engine.model.dtype != torch.float32:
        traces[REPEAT] = [Trace(row["ids"], row["read"]) for row in tested]
    # One call for all conditions, so that they share the tokens before their first cut.
    together = [trace for group in traces.values() for trace in group]

    def reduce(hidden: Hidden) -> Hidden:
        views = stored.by_token(hidden)
        logits = [reducer(views.pop(name)) for name, reducer in reducers.items()]
        return views | {LOGITS: torch.stack(logits, dim=2)}

    if reducers:
        found = engine.read_reduced(together, stored.sites, reduce)
        logits = dict(zip(reducers, found.pop(LOGITS).unbind(2), strict=True))
    else:
        found, logits = stored.by_token(engine.read(together, stored.sites)), {}
    return {
        f"{kind}{condition}.{name}": own
        for kind, named in [("", found), (f"{LOGITS}.", logits)]
        for name, values in named.items()
        for condition, own in zip(traces, values.split(len(tested), dim=1), strict=True)
    }
