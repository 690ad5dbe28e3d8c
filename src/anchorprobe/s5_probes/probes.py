"""Fitted probes: a small frozen value that can be saved, loaded and applied."""

from dataclasses import dataclass

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from anchorprobe.s4_activations.store import Activations, save_tensors
from anchorprobe.storage import StrPath, check_format, reading


@dataclass(frozen=True)
class Probes:
    weight: Tensor  # [layers, width], for raw activations
    bias: Tensor  # [layers]
    c: float

    def logits(self, activations: Tensor) -> Tensor:
        """[layers, rows, width] -> [layers, rows]."""
        return (activations.float() @ self.weight[:, :, None])[..., 0] + self.bias[:, None]

    def p_wrong(self, stored: Activations, condition: str) -> Tensor:
        """[layers, rows]. The sigmoid is taken in float64, where confident probes do not all round to 1."""
        return torch.cat([self.logits(block) for block in stored.blocks(condition)], dim=1).double().sigmoid()

    def save(self, path: StrPath) -> None:
        save_tensors(path, {"weight": self.weight.contiguous(), "bias": self.bias.contiguous()}, c=repr(self.c))

    @classmethod
    def load(cls, path: StrPath) -> "Probes":
        with reading(path, SafetensorError, KeyError), safe_open(path, "pt") as file:
            notes = file.metadata() or {}
            check_format({"format": notes["anchorprobe_format"]}, path)
            return cls(file.get_tensor("weight"), file.get_tensor("bias"), float(notes["c"]))
