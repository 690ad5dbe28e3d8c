"""Shards whose rows are tensors."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import pad

from anchorprobe.runtime.tensors import read_tensor, save_tensors, tensor_names

Named = dict[str, Tensor]
# A tensor [rows, guesses, 3] of `Engine.read_and_rate`, padded with NaN, in shards whose traces have guesses.
RATINGS = "ratings"
_KEYS, SIZES = "keys", "sizes."


class TensorRows:
    """The `Layout` in which a shard has its rows' tensors of each name joined along `axis`. A row may lack a name.

    Beside a GPU, a shard is written while the next is computed.
    """

    suffix = ".safetensors"

    def __init__(self, device: str, axis: int = 1) -> None:
        self._axis, self._writer = axis, None if device == "cpu" else ThreadPoolExecutor(1)
        self._pending: Future[None] | None = None

    def split(self, tensors: Named, sizes: Sequence[int]) -> list[Named]:
        """The rows of tensors that were computed together. `sizes` says how much of each belongs to each row."""
        return self._split(tensors, dict.fromkeys(tensors, sizes), len(sizes))

    def write(self, path: Path, results: list[Named], keys: list[int]) -> None:
        tensors = {_KEYS: torch.tensor(keys, dtype=torch.long, device="cpu")}
        for name in dict.fromkeys(name for row in results for name in row):
            parts, axis = [row[name] for row in results if name in row], self._axis_of(name)
            if name == RATINGS:
                most = max(part.shape[1] for part in parts)
                parts = [pad(part, (0, 0, 0, most - part.shape[1]), value=torch.nan) for part in parts]
            sizes = [row[name].shape[axis] if name in row else 0 for row in results]
            tensors |= {name: torch.cat(parts, axis), SIZES + name: torch.tensor(sizes, device="cpu")}
        self.wait()
        if self._writer:
            self._pending = self._writer.submit(save_tensors, path, tensors)
        else:
            save_tensors(path, tensors)

    def keys(self, path: Path) -> list[int]:
        return read_tensor(path, _KEYS).tolist() if _KEYS in tensor_names(path) else []

    def read(self, path: Path) -> list[Named]:
        self.wait()
        names = [name.removeprefix(SIZES) for name in tensor_names(path) if name.startswith(SIZES)]
        sizes = {name: read_tensor(path, SIZES + name).tolist() for name in names}
        return self._split({name: read_tensor(path, name) for name in names}, sizes, len(self.keys(path)))

    def wait(self) -> None:
        if self._pending:
            self._pending.result()

    def _axis_of(self, name: str) -> int:
        return 0 if name == RATINGS else self._axis

    def _split(self, tensors: Named, sizes: Mapping[str, Sequence[int]], count: int) -> list[Named]:
        rows: list[Named] = [{} for _ in range(count)]
        for name, values in tensors.items():
            for row, size, part in zip(
                rows, sizes[name], values.split(list(sizes[name]), self._axis_of(name)), strict=True
            ):
                row |= {name: part} if size else {}
        return rows
