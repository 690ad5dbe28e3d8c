"""Stored activations: an index, and shards with a tensor [layers, rows, width] per condition, site and token."""

from collections.abc import Iterator
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from anchorprobe.errors import AnchorprobeError
from anchorprobe.runtime.storage import FORMAT, StrPath, read_json, refuse_gap, replacing

CLEAN = "clean"
# Each knockout, and the column of the samples that holds the positions it cuts. Test rows only.
KNOCKOUTS = {"question": "question_tokens", "random": "control_tokens"}
# In half precision, the untouched test rows again in other batches: what changes is rounding alone.
REPEAT = "repeat"
# A tensor [rows, guesses, 3] of `Engine.read_and_rate`, padded with NaN, in shards whose traces have guesses.
RATINGS = "ratings"


def save_tensors(path: StrPath, tensors: dict[str, Tensor], **notes: str) -> None:
    with replacing(path) as scratch:
        # Written by Python, so that a full disk is an OSError and the file gets the usual permissions.
        scratch.write_bytes(save(tensors, {"format": "pt", "anchorprobe_format": str(FORMAT), **notes}))


class Activations:
    """Reads one site and token from stored shards. `ids` are the samples that the shards must hold, in order."""

    def __init__(self, index: StrPath, site: str, token: str, ids: list[str]) -> None:
        self.index = Path(index)
        self._name = f"{site}.{token}"
        stored = read_json(index)
        refuse_gap(stored, index)
        if stored["ids"] != ids:
            raise AnchorprobeError(f"{index} was made from other samples. Delete it and run again.")
        self.layers: int = stored["layers"]
        self.width: int = stored["width"]
        self.conditions: list[str] = stored["conditions"]
        self._shards: list[str] = stored["shards"]

    def blocks(self, condition: str, layers: slice = slice(None)) -> Iterator[Tensor]:
        """[layers, rows, width] in float32, shard by shard, in the order of the samples."""
        # A shard may have no test row.
        for block in self._tensors(f"{condition}.{self._name}", layers, optional=condition != CLEAN):
            yield block.to(torch.float32)

    def layer(self, number: int, condition: str = CLEAN) -> Tensor:
        """One layer's activations of all rows, as [rows, width]."""
        return torch.cat([block[0] for block in self.blocks(condition, slice(number, number + 1))])

    def ratings(self) -> list[Tensor]:
        """For each row, its rated tokens as [guesses, 3]: log-probability, entropy and margin."""
        return [row[~row[:, 0].isnan()] for block in self._tensors(RATINGS, slice(None)) for row in block]

    def _tensors(self, name: str, part: slice, optional: bool = False) -> Iterator[Tensor]:
        for shard in self._shards:
            path = self.index.parent / shard
            try:
                with safe_open(path, "pt") as file:
                    if not optional or name in file.keys():  # noqa: SIM118
                        yield file.get_slice(name)[part]
            except (OSError, SafetensorError) as error:
                raise AnchorprobeError(
                    f"Cannot read {path} ({error}). Delete it and {self.index.name} beside it, and run again."
                ) from error
