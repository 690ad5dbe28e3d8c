"""A run's one untouched pass, which the probes and every detector read.

A shard has a tensor [layers, vectors, width] for each site, with a vector for each distinct one of a sample's four
POSITIONS, and the model's ratings of the answer's tokens. Its rows are the questions that were asked, in the blocks in
which they were answered. So generation can record the shards, and only the rows that they lack are computed here.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from pathlib import Path
from types import SimpleNamespace
from typing import TypedDict

import pandas as pd
import torch
from torch import Tensor

from anchorprobe.activations.store import SHARD_BYTES, UntouchedShard
from anchorprobe.answers.prompts import NOT_ASKED
from anchorprobe.engine.core import Guess
from anchorprobe.engine.trace import Trace
from anchorprobe.models.session import Session
from anchorprobe.runtime.shards import SHARD_ROWS, RowStore, Shards, in_blocks
from anchorprobe.runtime.tensor_rows import RATINGS, Named, TensorRows
from anchorprobe.runtime.timing import arithmetic
from anchorprobe.spans.positions import POSITIONS, RATED_TOKENS, Sample, probed_position


class Answered(TypedDict):
    ids: list[int]
    prompt_length: int
    read: list[int]  # for each of POSITIONS


Rows = list[Answered | None]  # None for a question that got no answer


def answered(ids: Sequence[int], prompt_length: int, answer_tokens: Sequence[int]) -> Answered | None:
    if not len(answer_tokens):
        return None
    sample = SimpleNamespace(input_ids=ids, prompt_length=prompt_length, answer_tokens=answer_tokens)
    read = [probed_position(sample, token) for token in POSITIONS]
    return {"ids": [int(token) for token in ids], "prompt_length": int(prompt_length), "read": read}


def distinct(row: Answered) -> list[int]:
    """The positions that have a vector. In a short answer, some of POSITIONS are the same."""
    return sorted(set(row["read"]))


def guesses(ids: Sequence[int], prompt_length: int) -> list[Guess]:
    """A guess for each token of the answer, and one for whatever would come next, of which only the entropy counts."""
    first = max(prompt_length, len(ids) - RATED_TOKENS)
    return [*((position - 1, ids[position]) for position in range(first, len(ids))), (len(ids) - 1, ids[-1])]


def untouched(sample: Sample) -> tuple[Trace, list[Guess]]:
    """The sample at all POSITIONS, and its `guesses`."""
    trace = Trace(sample.input_ids, [probed_position(sample, token) for token in POSITIONS])
    return trace, guesses(sample.input_ids, sample.prompt_length)


@dataclass(frozen=True)
class UntouchedPass:
    session: Session
    sites: Sequence[str]
    shards: Shards

    @property
    def vector_bytes(self) -> int:
        """Of one token at all layers and sites."""
        model = self.session.checkpoint
        return model.layers * model.width * len(self.sites) * getattr(torch, self.session.dtype).itemsize

    @property
    def size(self) -> int:
        """The rows in a shard. They divide a block of answers, and are fewer for a large model."""
        fitting = max(1, SHARD_BYTES // (len(POSITIONS) * self.vector_bytes))
        return min(SHARD_ROWS, 2 ** (fitting.bit_length() - 1))

    @cached_property
    def layout(self) -> TensorRows:
        return TensorRows(self.session.device)

    def by_row(self, rows: Rows, hidden: Named, ratings: list[Tensor]) -> list[Named]:
        """`hidden` has the `distinct` positions of each answered row, and `ratings` its `guesses`."""
        parts, rated = self.layout.split(hidden, [len(distinct(row)) if row else 0 for row in rows]), iter(ratings)
        return [part | {RATINGS: next(rated)[None]} if row else {} for row, part in zip(rows, parts, strict=True)]

    def save(self, rows: Rows, tensors: list[Named]) -> None:
        """Store one shard, from what `by_row` returns."""
        path = self.shards.path(rows, self._given, self.layout.suffix)
        self.layout.write(path, tensors, self.shards.keys(rows, self._given))

    def complete(self, samples: pd.DataFrame, recorded: Sequence[Path]) -> list[UntouchedShard]:
        """Compute the rows that the `recorded` shards lack, and return where each usable sample is stored."""
        asked = samples[~samples.excluded.isin(NOT_ASKED)]
        rows = list(map(answered, asked.input_ids, asked.prompt_length, asked.answer_tokens))
        return self.store(rows, list(asked.excluded.isna()), recorded)

    def store(self, rows: Rows, usable: Sequence[bool], recorded: Sequence[Path] = ()) -> list[UntouchedShard]:
        """The same for any rows."""
        paths = RowStore(self.shards, in_blocks(rows, self.size), self._given, self.layout, recorded).fill(
            self._compute
        )
        for unused in set(recorded) - set(paths):  # they are as large as the pass itself
            unused.unlink(missing_ok=True)
        blocks = in_blocks(list(zip(rows, usable, strict=True)), self.size)
        listed = (_listing(path, block) for path, block in zip(paths, blocks, strict=True))
        return [shard for shard in listed if shard["rows"]]

    @property
    def _given(self) -> list[object]:
        return [self.session.identity, sorted(self.sites)]

    def _compute(self, rows: Rows) -> list[Named]:
        if not (kept := [row for row in rows if row]):
            return self.by_row(rows, {}, [])
        engine, traces = self.session.engine, [Trace(row["ids"], distinct(row)) for row in kept]
        with arithmetic():
            hidden, ratings = engine.read_unequal(
                traces, self.sites, [guesses(row["ids"], row["prompt_length"]) for row in kept]
            )
        return self.by_row(rows, hidden, ratings)


def _listing(path: Path, block: list[tuple[Answered | None, bool]]) -> UntouchedShard:
    shard: UntouchedShard = {"file": f"../{path.parent.name}/{path.name}", "rows": [], "vectors": {}}
    numbers = count()
    for number, (row, usable) in enumerate((row, usable) for row, usable in block if row):
        vectors = {position: next(numbers) for position in distinct(row)}
        if usable:
            shard["rows"].append(number)
            for token, position in zip(POSITIONS, row["read"], strict=True):
                shard["vectors"].setdefault(token, []).append(vectors[position])
    return shard
