"""Stored activations: an index, and shards with a tensor [layers, rows, width] per condition, site and token.

The condition `clean` may lie elsewhere. An index then names another index under `clean`, or lists the shards of the
run's untouched pass under `untouched`.
Where a knockout was reduced to a probe's logits, its shards have those instead, as [layers, rows].
"""

import os
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import TypedDict

import torch
from torch import Tensor

from anchorprobe.activations.vectors import Part, Sent, Vectors
from anchorprobe.errors import AnchorprobeError, DamagedError
from anchorprobe.runtime.storage import StrPath, read_json, refuse_gap
from anchorprobe.runtime.tensor_rows import RATINGS
from anchorprobe.runtime.tensors import read_tensor, tensor_names

CLEAN = "clean"
# Each knockout, and the column of the samples that holds the positions it cuts. Test rows only.
KNOCKOUTS = {"question": "question_tokens", "random": "control_tokens"}
WITH_PASSAGES = KNOCKOUTS | {"context": "context_tokens"}  # those of a run whose samples have any
# In half precision, the untouched test rows again in other batches: what changes is rounding alone.
REPEAT = "repeat"
LOGITS = "logits"
SHARD_BYTES = 2**29  # of one condition's activations; large models get fewer rows per shard


class UntouchedShard(TypedDict):
    file: str  # from the index's folder
    rows: list[int]  # of its ratings
    vectors: dict[str, list[int]]  # for each token, those of the same samples


def listed_tensors(index: Path, shards: Iterable[str], name: str, optional: bool = False) -> Iterator[Tensor]:
    """The tensor of that name from each of the index's `shards`. If it is `optional`, a shard may lack it."""
    for path in (index.parent / shard for shard in shards):
        try:
            if not optional or name in tensor_names(path):
                yield read_tensor(path, name)
        except DamagedError as error:
            remedy = f"Run the study again with `--forcerun {index.parent.name}` to remake it."
            raise DamagedError(path, error.reason, index, remedy) from error


class Activations:
    """Reads one site and token from stored shards. `ids` are the samples that the shards must hold, in order."""

    reduced = False  # whether the knockouts are stored as `logits` only

    def __init__(self, index: StrPath, site: str, token: str, ids: list[str]) -> None:
        self.index = Path(index)
        self._site, self._token, self._name = site, token, f"{site}.{token}"
        stored = read_json(index)
        refuse_gap(stored, index)
        if stored["ids"] != ids:
            raise AnchorprobeError(f"{index} was made from other samples. Delete it and run again.")
        self.rows = len(ids)
        self.layers: int = stored["layers"]
        self._hidden_size: int = stored["width"]
        self.conditions: list[str] = stored["conditions"]
        self._shards: list[str] = stored["shards"]
        self._untouched: list[UntouchedShard] = stored.get("untouched", [])
        self.reduced = self._name in stored.get("reduced", [])
        clean = stored.get("clean")
        self._clean = Activations(os.path.normpath(self.index.parent / clean), site, token, ids) if clean else None

    @cached_property
    def width(self) -> int:
        """That of the site, which need not be the model's hidden size."""
        return next((part.block.shape[2] for part in self.parts(CLEAN, slice(0))), self._hidden_size)

    def parts(self, condition: str, layers: slice) -> Iterator[Part]:
        """Where the condition's rows lie, shard by shard and in the order of the samples. Nothing is copied."""
        if condition == CLEAN and self._clean:
            yield from self._clean.parts(CLEAN, layers)
        elif condition == CLEAN and self._untouched:
            for shard, places in zip(self._untouched, self._places, strict=True):
                for block in listed_tensors(self.index, [shard["file"]], self._site):
                    yield Part((f"{self.index.parent}/{shard['file']}", self._site), block[layers], places)
        elif self.reduced:
            raise AnchorprobeError(f"The knockouts of {self._name} were not kept. Set keep_activations to true.")
        else:  # a shard may have no test row
            name = f"{condition}.{self._name}"
            for file in self._shards:
                for block in listed_tensors(self.index, [file], name, optional=condition != CLEAN):
                    yield Part((f"{self.index.parent}/{file}", name), block[layers], torch.arange(block.shape[1]))

    @cached_property
    def _places(self) -> list[Tensor]:
        return [torch.tensor(shard["vectors"][self._token]) for shard in self._untouched]

    def vectors(self, condition: str, layers: slice, sent: Sent) -> Vectors:
        """The condition's rows, for `on_device`. Only calls with the same `layers` may share `sent`."""
        return Vectors(list(self.parts(condition, layers)), sent=sent)

    def read(self, condition: str, layers: slice = slice(None), rows: Tensor | None = None) -> Tensor:
        """[layers, rows, width] in the stored precision: of all the condition's rows, or those that `rows` marks."""
        found = self.vectors(condition, layers, {})
        return (found if rows is None else found.among(rows)).to("cpu")

    def blocks(self, condition: str, layers: slice = slice(None)) -> Iterator[Tensor]:
        """The same for all rows, in float32 and a shard at a time."""
        return (part.block.index_select(1, part.places).float() for part in self.parts(condition, layers))

    def logits(self, condition: str) -> Tensor:
        """[layers, rows]: what the run's probes say under a knockout that is `reduced`."""
        return torch.cat(
            list(listed_tensors(self.index, self._shards, f"{LOGITS}.{condition}.{self._name}", optional=True)), dim=1
        )

    def layer(self, number: int, condition: str = CLEAN) -> Tensor:
        """One layer's activations of all rows, as [rows, width]."""
        return self.read(condition, slice(number, number + 1))[0].float()

    def ratings(self) -> list[Tensor]:
        """For each row, its rated tokens as [guesses, 3]: log-probability, entropy and margin."""
        blocks = [next(listed_tensors(self.index, [one["file"]], RATINGS))[one["rows"]] for one in self._untouched]
        return [
            row[~row[:, 0].isnan()]
            for block in blocks or listed_tensors(self.index, self._shards, RATINGS)
            for row in block
        ]
