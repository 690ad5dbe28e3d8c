"""Runs the model on the samples, and streams the probed activations to shards."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from anchorprobe.engine.core import Engine
from anchorprobe.engine.session import Session
from anchorprobe.engine.tree import Trace
from anchorprobe.s3_spans.samples import probed_position, usable
from anchorprobe.s4_activations.store import CLEAN, KNOCKOUTS, REPEAT, save_tensors
from anchorprobe.shards import SHARD_ROWS, make_shards
from anchorprobe.storage import write_json
from anchorprobe.timing import arithmetic
from anchorprobe.versions import VERSIONS

SHARD_BYTES = 2**29  # of untouched activations; large models get fewer rows per shard


def collect_activations(
    samples: pd.DataFrame, session: Session, sites: Sequence[str], tokens: Sequence[str], index: Path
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
        }
        for sample in kept.itertuples()
    ]

    def write(block: list[dict[str, Any]], path: Path) -> None:
        tensors = {
            f"{condition}.{site}.{token}": values[:, :, slot].contiguous()
            for (condition, site), values in _run(session.engine, block, sites).items()
            for slot, token in enumerate(tokens)
        }
        save_tensors(path, tensors)

    model = session.checkpoint
    row_bytes = model.layers * model.width * len(sites) * len(tokens) * getattr(torch, session.dtype).itemsize
    size = max(1, min(SHARD_ROWS, SHARD_BYTES // row_bytes))
    settings = [VERSIONS["activations"], session.identity, list(sites), list(tokens)]
    paths = make_shards(rows, write, index.parent, settings, ".safetensors", size)
    write_json(
        index,
        {
            **session.identity,
            "device": session.device,
            "layers": model.layers,
            "width": model.width,
            "conditions": [CLEAN, *KNOCKOUTS, *([REPEAT] if session.dtype != "float32" else [])],
            "shards": [path.name for path in paths],
            "ids": list(kept.id),
        },
    )


@arithmetic()
def _run(engine: Engine, rows: list[dict[str, Any]], sites: Sequence[str]) -> dict[tuple[str, str], Tensor]:
    """[layers, rows, tokens, width] for each condition and site."""
    tested = [row for row in rows if row["cuts"]]
    traces = {CLEAN: [Trace(row["ids"], row["read"]) for row in rows]}
    if tested:
        traces |= {name: [Trace(row["ids"], row["read"], row["cuts"][name]) for row in tested] for name in KNOCKOUTS}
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
