"""A run's one untouched pass, which the probes and every detector read.

A shard has a tensor [layers, vectors, width] for each site, with a vector for each distinct one of a sample's four
POSITIONS, and the model's ratings of the answer's tokens. Its rows are the questions that were asked, in the blocks in
which they were answered. So generation can record the shards, and only the others are computed here.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from types import SimpleNamespace
from typing import TypedDict

import pandas as pd
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from anchorprobe.activations.store import RATINGS, SHARD_BYTES, UntouchedShard
from anchorprobe.answers.prompts import NOT_ASKED
from anchorprobe.engine.core import Guess
from anchorprobe.engine.trace import Trace
from anchorprobe.models.session import Session
from anchorprobe.runtime.shards import SHARD_ROWS, Shards, in_blocks
from anchorprobe.runtime.tensors import Save, save_tensors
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
    write: Save = save_tensors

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

    def save(self, rows: Rows, hidden: dict[str, Tensor], ratings: list[Tensor]) -> None:
        """Store one shard. `hidden` has the `distinct` positions of each answered row, and `ratings` its `guesses`."""
        padded = {RATINGS: pad_sequence(ratings, batch_first=True, padding_value=torch.nan)} if ratings else {}
        self.write(self.shards.path(rows, self._given, ".safetensors"), hidden | padded)

    def complete(self, samples: pd.DataFrame, recorded: Sequence[Path]) -> list[UntouchedShard]:
        """Compute the shards that are not among those `recorded`, and return where each usable sample is stored."""
        asked = samples[~samples.excluded.isin(NOT_ASKED)]
        rows = list(map(answered, asked.input_ids, asked.prompt_length, asked.answer_tokens))
        return self.store(rows, list(asked.excluded.isna()), recorded)

    def store(self, rows: Rows, usable: Sequence[bool], recorded: Sequence[Path] = ()) -> list[UntouchedShard]:
        """The same for any rows."""
        paths = self.shards.make(rows, self._compute, self._given, ".safetensors", self.size, recorded)
        for unused in set(recorded) - set(paths):  # they are as large as the pass itself
            unused.unlink(missing_ok=True)
        blocks = in_blocks(list(zip(rows, usable, strict=True)), self.size)
        listed = (_listing(path, block) for path, block in zip(paths, blocks, strict=True))
        return [shard for shard in listed if shard["rows"]]

    @property
    def _given(self) -> list[object]:
        return [self.session.identity, sorted(self.sites)]

    def _compute(self, rows: Rows, path: Path) -> None:
        if not (kept := [row for row in rows if row]):
            return self.save(rows, {}, [])
        engine, traces = self.session.engine, [Trace(row["ids"], distinct(row)) for row in kept]
        with arithmetic():
            hidden, ratings = engine.read_unequal(
                traces, self.sites, [guesses(row["ids"], row["prompt_length"]) for row in kept]
            )
        return self.save(rows, hidden, ratings)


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
