"""Runs any traces, and stores their activations in the form that `Activations` reads."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from anchorprobe.activations.store import CLEAN, RATINGS, save_tensors
from anchorprobe.config.paths import Shelf
from anchorprobe.engine.core import Engine, Guess
from anchorprobe.engine.tree import Trace
from anchorprobe.models.session import Session
from anchorprobe.runtime.shards import SHARD_ROWS, Shards
from anchorprobe.runtime.storage import write_json
from anchorprobe.runtime.timing import arithmetic

SHARD_BYTES = 2**29  # of one condition's activations; large models get fewer rows per shard
Row = dict[str, Any]


def store_rows(
    session: Session,
    rows: list[Row],
    run: Callable[[Engine, list[Row]], dict[tuple[str, str], Tensor]],
    sites: Sequence[str],
    tokens: Sequence[str],
    shards: Shards,
    **listed: object,
) -> None:
    """Store what `run` computes for the rows in shards, and write their index, with `listed` added to it.

    `run` returns a tensor [layers, rows, tokens, width] for each (condition, site).
    """

    def write(block: list[Row], path: Path) -> None:
        engine = session.engine
        with arithmetic():
            results = run(engine, block)
        tensors = {RATINGS: results.pop((CLEAN, RATINGS))} if (CLEAN, RATINGS) in results else {}
        for (condition, site), values in results.items():
            tensors |= {f"{condition}.{site}.{token}": values[:, :, i].contiguous() for i, token in enumerate(tokens)}
        save_tensors(path, tensors)

    model = session.checkpoint
    row_bytes = model.layers * model.width * len(sites) * len(tokens) * getattr(torch, session.dtype).itemsize
    size = max(1, min(SHARD_ROWS, SHARD_BYTES // max(1, row_bytes)))
    given = [session.identity, list(sites), list(tokens)]
    names = [path.name for path in shards.make(rows, write, given, ".safetensors", size)]
    shape = {"layers": model.layers, "width": model.width}
    index = {**session.identity, "device": session.device, **shape, "shards": names, **listed}
    write_json(Shelf(shards.folder).index, index)


def store_traces(
    session: Session,
    traces: Sequence[Trace],
    ids: Sequence[str],
    sites: Sequence[str],
    tokens: Sequence[str],
    shards: Shards,
    guesses: Sequence[Sequence[Guess]] = (),
) -> None:
    """Run the traces and store their activations, under the condition `clean` whatever they cut.

    `ids` names the sample of each trace, and `tokens` each of its read positions.
    """
    rows = [
        {
            **{name: [int(number) for number in getattr(trace, name)] for name in ("ids", "read", "cut")},
            "renormalise": trace.renormalise or not len(trace.cut),
            "guesses": [[int(position), int(token)] for position, token in guesses[row]] if guesses else [],
        }
        for row, trace in enumerate(traces)
    ]

    def run(engine: Engine, block: list[Row]) -> dict[tuple[str, str], Tensor]:
        these = [Trace(row["ids"], row["read"], row["cut"], row["renormalise"]) for row in block]
        found, ratings = engine.read_and_rate(these, sites, [row["guesses"] for row in block])
        if guesses:
            found[RATINGS] = torch.nn.utils.rnn.pad_sequence(ratings, batch_first=True, padding_value=torch.nan)
        return {(CLEAN, site): values for site, values in found.items()}

    store_rows(session, rows, run, sites, tokens, shards, conditions=[CLEAN], ids=list(ids))
