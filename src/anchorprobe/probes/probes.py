"""Fitted probes, which can be saved, loaded and applied."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from anchorprobe.activations.store import CLEAN, Activations
from anchorprobe.config.probe import Fitting
from anchorprobe.errors import AnchorprobeError, wrong_result
from anchorprobe.probes.family import Family, Weights, family_of, find_family
from anchorprobe.runtime.fitting import layer_chunks, on_device
from anchorprobe.runtime.storage import StrPath, check_format, digest, reading, refuse_gap
from anchorprobe.runtime.tensors import require_intact, save_tensors

log = logging.getLogger(__name__)


class Probes:
    """A probe for each layer. If they are `linear`, sigmoid(weight · activation + bias) = P(the answer is wrong)."""

    linear = True

    def __init__(self, weight: Tensor, bias: Tensor, c: float) -> None:
        self.weights: Weights = {"weight": weight, "bias": bias}  # each has the layers in front
        self.c = c  # the inverse penalty that they were fitted with

    @staticmethod
    def of(weights: Weights, c: float, fitting: Fitting) -> "Probes":
        """From the tensors that the family of `fitting` has given."""
        if (family := family_of(fitting)).logits:
            return NonlinearProbes(weights, c, family, fitting.source)
        return Probes(weights["weight"], weights["bias"], c)

    @property
    def weight(self) -> Tensor:
        """[layers, width], for raw activations."""
        return self._linear("weight")

    @property
    def bias(self) -> Tensor:
        """[layers]."""
        return self._linear("bias")

    @property
    def layers(self) -> int:
        return len(next(iter(self.weights.values())))

    def logits(self, activations: Tensor) -> Tensor:
        """The log-odds of a wrong answer, [layers, rows], from activations [layers, rows, width]."""
        return on_device(self.logits_there, activations.cpu())

    def logits_there(self, activations: Tensor) -> Tensor:
        """The same, computed and left on the device of the activations."""
        return _logits(activations, *(one[:, None].to(activations.device) for one in (self.weight, self.bias)))[0]

    def logits_at(self, layer: int, activations: Tensor) -> Tensor:
        """[rows], from one layer's activations [rows, width], on their device."""
        weight, bias = (one[layer].to(activations.device) for one in (self.weight, self.bias))
        return activations.float() @ weight + bias

    def slopes(self, layer: int, activations: Tensor) -> Tensor:
        """[rows, width]: the gradient of each of `logits_at` in its row of activations."""
        return self.weight[layer].expand_as(activations)

    def p_wrong(self, stored: Activations, condition: str, rows: Tensor | None = None) -> Tensor:
        """P(wrong) as [layers, rows]. It is in float64, where confident probes do not all round to 1."""
        return self.stored_logits(stored, condition, rows).sigmoid()

    def stored_logits(self, stored: Activations, condition: str, rows: Tensor | None = None) -> Tensor:
        """The logits of `p_wrong`. Where only logits were stored, these must be the run's own probes."""
        if stored.reduced and condition != CLEAN:
            return stored.logits(condition).double()
        return logits_of_many([self], stored, condition, rows)[0]

    def identity(self, layer: int | None = None) -> str:
        """A hash of all that shapes the logits, of one layer or of all."""
        if layer is None:
            return digest(self.weight.numpy().tobytes().hex(), self.bias.tolist())
        return digest([*self.weight[layer].tolist(), self.bias[layer].item()])

    def save(self, path: StrPath) -> None:
        save_tensors(path, {name: one.contiguous() for name, one in self.weights.items()}, **self._notes())

    @classmethod
    def load(cls, path: StrPath, plugins: StrPath | Sequence[StrPath] = ()) -> "Probes":
        """Read a probes.safetensors. It names no code: a plugin's non-linear family needs that one in `plugins`."""
        with reading(path, SafetensorError, KeyError), safe_open(path, "pt") as file:
            notes = file.metadata() or {}
            check_format({"format": notes["anchorprobe_format"]}, path)
            refuse_gap(notes, path)
            require_intact(Path(path))
            if "recipe" not in notes:
                return Probes(file.get_tensor("weight"), file.get_tensor("bias"), float(notes["c"]))
            weights, c = {name: file.get_tensor(name) for name in file.offset_keys()}, float(notes["c"])
        named = [plugins] if isinstance(plugins, str | os.PathLike) else plugins
        family, source = find_family(notes["recipe"], [os.fspath(name) for name in named])
        if not family.logits:
            raise AnchorprobeError(f"The family {family.name} has lost its `logits` since it fitted {path}. Run again.")
        if source != notes.get("source"):
            log.warning(
                "The family %s has changed since it fitted %s, whose logits may now be wrong.", family.name, path
            )
        return NonlinearProbes(weights, c, family, notes.get("source"))

    def _linear(self, name: str) -> Tensor:
        return self.weights[name]

    def _notes(self) -> dict[str, str]:
        return {"c": repr(self.c)}


class NonlinearProbes(Probes):
    """Those whose family has a function for the logits."""

    linear = False

    def __init__(self, weights: Weights, c: float, family: Family, source: str | None) -> None:
        self.weights, self.c, self._family, self._source = weights, c, family, source

    def logits_there(self, activations: Tensor) -> Tensor:
        return torch.stack([self.logits_at(*one) for one in zip(range(self.layers), activations, strict=True)])

    def logits_at(self, layer: int, activations: Tensor) -> Tensor:
        assert self._family.logits
        if not len(activations):
            return activations.new_zeros(0, dtype=torch.float32)
        own = {name: one[layer].to(activations.device) for name, one in self.weights.items()}
        found = self._family.logits(own, activations.float().clone())  # since it may work in place
        if not (isinstance(found, Tensor) and found.shape == (len(activations),) and found.isfinite().all()):
            raise wrong_result(self._family.logits, "a tensor [rows] of finite log-odds")
        return found.float()

    def slopes(self, layer: int, activations: Tensor) -> Tensor:
        given = activations.detach().float().requires_grad_()
        try:
            with torch.enable_grad():
                return torch.autograd.grad(self.logits_at(layer, given).sum(), given)[0] if len(given) else activations
        except RuntimeError as error:
            raise AnchorprobeError(
                f"The `logits` of the family {self._family.name} have no gradient ({error}). Write them with "
                "differentiable torch functions, or switch off the experiments saliency, heads and steering."
            ) from error

    def identity(self, layer: int | None = None) -> str:
        own = {name: one if layer is None else one[layer] for name, one in sorted(self.weights.items())}
        return digest(self._notes(), {name: one.numpy().tobytes().hex() for name, one in own.items()})

    def _linear(self, name: str) -> Tensor:
        raise AnchorprobeError(
            f"Probes of the family {self._family.name} are not linear, so they have no `{name}`. Use their `logits` or "
            "`slopes`, or choose a linear `probe.recipe`."
        )

    def _notes(self) -> dict[str, str]:
        return super()._notes() | {"recipe": self._family.name} | ({"source": self._source} if self._source else {})


def logits_of_many(probes: Sequence[Probes], stored: Activations, condition: str, rows: Tensor | None = None) -> Tensor:
    """[probes, layers, rows] in float64, of the stored rows or of those that `rows` marks."""

    def compute(layers: slice) -> Tensor:
        def one_by_one(read: Tensor) -> Tensor:
            numbered = list(enumerate(read, layers.start))
            return torch.stack([torch.stack([one.logits_at(*layer) for layer in numbered]) for one in probes])

        activations = stored.read(condition, layers, rows)
        if not all(one.linear for one in probes):
            return on_device(one_by_one, activations)
        weight, bias = (torch.stack([one.weights[name][layers] for one in probes], 1) for name in ("weight", "bias"))
        return on_device(_logits, activations, weight, bias)

    count = stored.rows if rows is None else int(rows.sum())
    return torch.cat(list(map(compute, layer_chunks(stored.layers, count * stored.width))), dim=1).double()


def _logits(activations: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return (weight @ activations.float().mT + bias[..., None]).transpose(0, 1)
