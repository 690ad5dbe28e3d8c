"""Runs any traces, and stores their activations in the form that `Activations` reads."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from anchorprobe.activations.store import CLEAN, SHARD_BYTES
from anchorprobe.config.paths import INDEX
from anchorprobe.engine.core import Engine, Guess
from anchorprobe.engine.edit import Edit
from anchorprobe.engine.trace import Trace
from anchorprobe.models.session import Session
from anchorprobe.runtime.shards import SHARD_ROWS, RowStore, Shards, in_blocks
from anchorprobe.runtime.storage import write_json
from anchorprobe.runtime.tensor_rows import RATINGS, TensorRows
from anchorprobe.runtime.timing import arithmetic

Row = dict[str, Any]


@dataclass(frozen=True)
class Pass:
    """A folder of shards with the activations at some sites and tokens. `also` is what else shapes them."""

    session: Session
    sites: Sequence[str]
    tokens: Sequence[str]
    shards: Shards
    also: Sequence[object] = ()

    def make(
        self,
        rows: list[Row],
        run: Callable[[Engine, list[Row]], dict[str, Tensor]],
        axis: int = 1,
        is_run: Callable[[Row], object] = bool,
    ) -> list[Path]:
        """Store the tensors that `run` computes for the rows that no shard has yet.

        Along `axis`, those have an entry for each row that `is_run`.
        """
        layout = TensorRows(self.session.device, axis)

        def compute(block: list[Row]) -> list[dict[str, Tensor]]:
            tensors, wanted = {}, list(filter(is_run, block))
            if wanted:
                engine = self.session.engine
                with arithmetic():
                    tensors = run(engine, wanted)
            return layout.split(tensors, [int(bool(is_run(row))) for row in block])

        return RowStore(self.shards, in_blocks(rows, self._size), self._given, layout).fill(compute)

    def by_token(self, found: dict[str, Tensor]) -> dict[str, Tensor]:
        """Each site's [layers, rows, tokens, width] as a view per token, named SITE.TOKEN."""
        return {
            f"{site}.{token}": values[:, :, slot]
            for site, values in found.items()
            for slot, token in enumerate(self.tokens)
        }

    def write_index(self, paths: list[Path], **listed: object) -> None:
        session, model = self.session, self.session.checkpoint
        index = {**session.identity, "device": session.device, "layers": model.layers, "width": model.width}
        write_json(self.shards.folder / INDEX, {**index, "shards": [path.name for path in paths], **listed})

    @property
    def _given(self) -> list[object]:
        return [self.session.identity, list(self.sites), list(self.tokens), *self.also]

    @property
    def _size(self) -> int:
        model, item_bytes = self.session.checkpoint, getattr(torch, self.session.dtype).itemsize
        row_bytes = model.layers * model.width * len(self.sites) * len(self.tokens) * item_bytes
        return max(1, min(SHARD_ROWS, SHARD_BYTES // max(1, row_bytes)))


def trace_rows(traces: Sequence[Trace], guesses: Sequence[Sequence[Guess]] = ()) -> list[Row]:
    """The traces in a form that can name a shard."""
    return [
        {
            **{name: [int(number) for number in getattr(trace, name)] for name in ("ids", "read", "cut")},
            "renormalise": trace.renormalise or not len(trace.cut),
            "guesses": [[int(position), int(token)] for position, token in guesses[row]] if guesses else [],
            **_narrowing(trace),
            **({"edits": list(map(_edit_row, trace.edits))} if trace.edits else {}),
        }
        for row, trace in enumerate(traces)
    ]


def _narrowing(trace: Trace) -> Row:
    """The trace's layers, heads and queries, where it names any."""
    cut, queries = trace.how, None if trace.queries is None else map(int, trace.queries)
    named: dict[str, Any] = {"layers": cut.layers, "heads": cut.heads, "pairs": cut.pairs, "queries": queries}
    return {name: sorted(numbers) for name, numbers in named.items() if numbers is not None}


@lru_cache(maxsize=64)
def _edit_row(edit: Edit) -> list[Any]:
    where = edit.where
    positions = sorted(where) if isinstance(where, frozenset) else {"slice": [where.start, where.stop, where.step]}
    heads = [] if edit.change.heads is None else [list(edit.change.heads)]
    return [*edit.change[:3], edit.change.vectors.hex(), positions, *heads]


def _edit_of(site: str, layer: int, kind: str, vectors: str, positions: Any, heads: Any = None) -> Edit:
    vector, *readout = np.frombuffer(bytes.fromhex(vectors), np.float32).reshape(1 + (kind == "remove"), -1)
    where = slice(*positions["slice"]) if isinstance(positions, dict) else positions
    return Edit(site, layer, where, **{kind: vector}, readout=readout[0] if readout else None, heads=heads)


def trace_of(row: Row) -> Trace:
    """Undo `trace_rows` for one row."""
    heads = row.get("heads")
    if "pairs" in row:
        heads = {layer: [head for own, head in row["pairs"] if own == layer] for layer, _ in row["pairs"]}
    where, edits = (row.get("layers"), heads, row.get("queries")), [_edit_of(*edit) for edit in row.get("edits", ())]
    return Trace(row["ids"], row["read"], row["cut"], row["renormalise"], *where, edits)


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
    stored = Pass(session, sites, tokens, shards)

    def run(engine: Engine, block: list[Row]) -> dict[str, Tensor]:
        found, ratings = engine.read_and_rate(list(map(trace_of, block)), sites, [row["guesses"] for row in block])
        padded = torch.nn.utils.rnn.pad_sequence(ratings, batch_first=True, padding_value=torch.nan)
        tensors = {f"{CLEAN}.{name}": values for name, values in stored.by_token(found).items()}
        return tensors | ({RATINGS: padded} if guesses else {})

    stored.write_index(stored.make(trace_rows(traces, guesses), run), conditions=[CLEAN], ids=list(ids))
