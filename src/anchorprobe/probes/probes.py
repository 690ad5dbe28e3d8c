"""Fitted probes: a small frozen value that can be saved, loaded and applied."""

from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from anchorprobe.activations.store import CLEAN, Activations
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
        return (activations.float() @ self.weight[:, :, None])[..., 0] + self.bias[:, None]

    def p_wrong(self, stored: Activations, condition: str) -> Tensor:
        """P(wrong) as [layers, rows]. It is in float64, where confident probes do not all round to 1."""
        return self.stored_logits(stored, condition).sigmoid()

    def stored_logits(self, stored: Activations, condition: str) -> Tensor:
        """The logits of `p_wrong`. Where only logits were stored, these must be the run's own probes."""
        if stored.reduced and condition != CLEAN:
            return stored.logits(condition).double()
        return torch.cat([self.logits(block) for block in stored.blocks(condition)], dim=1).double()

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
