"""Fitted probes: a small frozen value that can be saved, loaded and applied."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from anchorprobe.activations.store import CLEAN, Activations
from anchorprobe.runtime.fitting import layer_chunks, on_device
from anchorprobe.runtime.storage import StrPath, check_format, reading, refuse_gap
from anchorprobe.runtime.tensors import require_intact, save_tensors


@dataclass(frozen=True)
class Probes:
    """A logistic probe for each layer: sigmoid(weight · activation + bias) = P(the answer is wrong)."""

    weight: Tensor  # [layers, width], for raw activations
    bias: Tensor  # [layers]
    c: float  # the inverse penalty that they were fitted with

    def logits(self, activations: Tensor) -> Tensor:
        """The log-odds of a wrong answer, [layers, rows], from activations [layers, rows, width]."""
        return on_device(self.logits_there, activations.cpu())

    def logits_there(self, activations: Tensor) -> Tensor:
        """The same, computed and left on the device of the activations."""
        return _logits(activations, *(one[:, None].to(activations.device) for one in (self.weight, self.bias)))[0]

    def p_wrong(self, stored: Activations, condition: str, rows: Tensor | None = None) -> Tensor:
        """P(wrong) as [layers, rows]. It is in float64, where confident probes do not all round to 1."""
        return self.stored_logits(stored, condition, rows).sigmoid()

    def stored_logits(self, stored: Activations, condition: str, rows: Tensor | None = None) -> Tensor:
        """The logits of `p_wrong`. Where only logits were stored, these must be the run's own probes."""
        if stored.reduced and condition != CLEAN:
            return stored.logits(condition).double()
        return logits_of_many([self], stored, condition, rows)[0]

    def save(self, path: StrPath) -> None:
        save_tensors(path, {"weight": self.weight.contiguous(), "bias": self.bias.contiguous()}, c=repr(self.c))

    @classmethod
    def load(cls, path: StrPath) -> "Probes":
        with reading(path, SafetensorError, KeyError), safe_open(path, "pt") as file:
            notes = file.metadata() or {}
            check_format({"format": notes["anchorprobe_format"]}, path)
            refuse_gap(notes, path)
            require_intact(Path(path))
            return cls(file.get_tensor("weight"), file.get_tensor("bias"), float(notes["c"]))


def logits_of_many(probes: Sequence[Probes], stored: Activations, condition: str, rows: Tensor | None = None) -> Tensor:
    """[probes, layers, rows] in float64, of the stored rows or of those that `rows` marks."""
    weight, bias = torch.stack([one.weight for one in probes], dim=1), torch.stack([one.bias for one in probes], dim=1)
    count = stored.rows if rows is None else int(rows.sum())
    parts = layer_chunks(stored.layers, count * stored.width)
    found = [on_device(_logits, stored.read(condition, part, rows), weight[part], bias[part]) for part in parts]
    return torch.cat(found, dim=1).double()


def _logits(activations: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return (weight @ activations.float().mT + bias[..., None]).transpose(0, 1)
