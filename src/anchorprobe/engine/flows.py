"""Rescales chosen attention weights after the softmax, and takes gradients with respect to the scales.

If a weight A is multiplied by a factor s, then at s = 1, ∂L/∂s = A · ∂L/∂A. So the same code gives the results of
reweighting and the saliency of attention.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import TypeVar

import torch
from torch import Tensor
from torch.nn.functional import pad

from anchorprobe.engine import plain
from anchorprobe.engine.attention import Reweight
from anchorprobe.engine.model.arithmetic import require_finite
from anchorprobe.engine.model.devices import input_device
from anchorprobe.engine.runner import Runner
from anchorprobe.engine.trace import Flow, Trace, shared_prefix

T = TypeVar("T")
KEYS_PER_TOKEN = 8  # in a batch, that many keys of its own prompts take as much memory as a token


def in_replays(runner: Runner, flows: Sequence[Flow], most_rows: int) -> Iterator[slice]:
    """Split flows into parts that are small enough for a `Replay` each, however long their prompts are."""
    return _parts(_own_keys(flows), runner.replayed_tokens, most_rows)


def _own_keys(flows: Sequence[Flow]) -> list[int]:
    """For each flow, the tokens that it does not share with all others."""
    shared = len(shared_prefix([Trace(flow.ids, [flow.fork]) for flow in flows])) if flows else 0
    return [flow.read + 1 - shared for flow in flows]


def _parts(sizes: Sequence[float], full: float, most_rows: float = math.inf) -> Iterator[slice]:
    first, total = 0, 0.0
    for row, size in enumerate(sizes, 1):
        total += size
        if total >= full or row - first >= most_rows or row == len(sizes):
            yield slice(first, row)
            first, total = row, 0


class Replay:
    """Runs the same sequences again and again, each time with other scales on the attention in their flows.

    It reads one activation of each flow: `site` in `layer`, at the flow's `read` position. Layers after that one are
    not run. The tokens before a flow's fork cannot change, and are computed once, here. `runner` is an `Engine`.
    All results are float32 tensors on the CPU.
    """

    def __init__(self, runner: Runner, flows: Sequence[Flow], site: str, layer: int) -> None:
        self._runner, self._flows, self._site, self._layer = runner, flows, site, layer
        runner.within_memory(self._prepare)

    def read(self, scales: Tensor) -> Tensor:
        """Return the activations [flows, width].

        `scales` is [flows, layer + 1]. In layer k, the weights of flow i are multiplied by `scales[i, k]`.
        """

        def one(rows: slice) -> Tensor:
            return self._run(rows, self._scaling(rows, scales[rows]))

        return torch.cat(self._each_batch(one, gradients=False))

    def gradients(self, scales: Tensor, readouts: Tensor) -> tuple[Tensor, Tensor]:
        """Return what `read` does, and the gradient of some linear probes' outputs with respect to `scales`.

        `readouts` [probes, flows, width] has each probe's weights for each flow. The gradient of
        readout · activation is [probes, flows, layer + 1].
        """

        def one(rows: slice) -> tuple[Tensor, Tensor]:
            these = scales[rows].clone().requires_grad_()
            hidden = self._run(rows, self._scaling(rows, these))
            slopes = [_gradients(hidden, readout, [these])[0] for readout in readouts[:, rows]]
            return hidden.detach(), torch.stack(slopes)

        hidden, slopes = zip(*self._each_batch(one, gradients=True), strict=True)
        return torch.cat(hidden), torch.cat(slopes, dim=1)

    def saliency(self, readout: Tensor) -> list[Tensor]:
        """Return how much a linear probe, with the weights `readout` [width], depends on the attention in each flow.

        There is a tensor [read + 1 - fork] for each flow, with a value for each query position from its fork on: the
        sum of |A · ∂(readout · activation)/∂A| over that query's weights A in the flow, in all layers and heads.
        For another probe, `readout` is its gradient at each flow's activation, [flows, width].
        """
        each = readout.expand(len(self._flows), -1)

        def one(rows: slice) -> tuple[Tensor, ...]:
            factors: list[Tensor] = []

            def reweight(layer: int, weights: Tensor, marked: Tensor) -> Tensor:
                factors.append(torch.ones_like(weights, requires_grad=True))
                return torch.where(marked, weights * factors[-1], weights)

            hidden, sizes = self._run(rows, reweight), self._sizes(rows)
            slopes = [slope.abs().sum((1, 3, 4)).flatten() for slope in _gradients(hidden, each[rows], factors)]
            per_node = torch.zeros(sum(sizes), device="cpu")
            if slopes:
                per_node += torch.stack([slope.to(slopes[0].device) for slope in slopes]).sum(0)[: len(per_node)].cpu()
            return per_node.split(sizes)

        return [part for batch in self._each_batch(one, gradients=True) for part in batch]

    def by_head(self, readout: Tensor, renormalise: bool) -> Tensor:
        """Return [flows, layer + 1, query heads]: the slope of a linear probe in a scale on each head's flow.

        Minus that is the first-order effect of cutting the flow in that head alone, on that side of the softmax.
        `readout` is as for `saliency`.
        """
        each = readout.expand(len(self._flows), -1)

        def one(rows: slice) -> Tensor:
            sizes = torch.tensor(self._sizes(rows), device="cpu")
            scales = torch.ones(len(sizes), self._layer + 1, self._runner.heads, device="cpu", requires_grad=True)
            per_node = scales.repeat_interleave(sizes, dim=0)

            def reweight(layer: int, weights: Tensor, marked: Tensor) -> Tensor:
                count, kv_heads, size, groups, _ = weights.shape
                factor = pad(per_node[:, layer], (0, 0, 0, count * size - len(per_node))).to(weights.device)
                scaled = torch.where(
                    marked, weights * factor.view(count, size, kv_heads, groups, 1).transpose(1, 2), weights
                )
                return scaled / scaled.sum(-1, keepdim=True) if renormalise else scaled

            hidden = self._run(rows, reweight)
            return _gradients(hidden, each[rows], [scales])[0]

        return torch.cat(self._each_batch(one, gradients=True))

    def _prepare(self) -> None:
        """Compute and keep the keys and values of all tokens before the forks."""
        runner = self._runner
        self._tree, self._memory = runner.start([Trace(flow.ids, [flow.fork]) for flow in self._flows])
        shared = len(self._tree)
        for flow in self._flows:
            if flow.fork and not runner.is_plain:
                self._tree.add(Trace(flow.ids, [flow.fork - 1]))
        self.held = len(self._tree)  # how many tokens are kept
        for start in range(shared, self.held, runner.batch_tokens):
            stop = min(start + runner.batch_tokens, self.held)
            runner.forward(self._tree, self._memory, start, stop, last_layer=self._layer)

    def _each_batch(self, work: Callable[[slice], T], gradients: bool) -> list[T]:
        """Return `work(rows)` for each batch of flows, starting again with smaller ones if memory runs out."""

        def everything() -> list[T]:
            with torch.set_grad_enabled(gradients):
                tokens = self._runner.gradient_tokens if gradients else self._runner.batch_tokens
                return [work(rows) for rows in self._batches(tokens)]

        return self._runner.within_memory(everything)

    def _batches(self, tokens: int) -> Iterator[slice]:
        if self._runner.is_plain:
            return plain.batches(
                [len(flow.ids) for flow in self._flows], tokens, self._runner.architecture, bool(self._runner.hooked)
            )
        pairs = zip(self._sizes(slice(None)), _own_keys(self._flows), strict=True)
        return _parts([max(size, keys / KEYS_PER_TOKEN) for size, keys in pairs], tokens)

    def _sizes(self, rows: slice) -> list[int]:
        """How many tokens of each flow are computed in every run."""
        return [flow.read + 1 - flow.fork for flow in self._flows[rows]]

    def _scaling(self, rows: slice, scales: Tensor) -> Reweight:
        """The `Reweight` that applies `scales` [rows, layer + 1] to the flows in `rows`."""
        per_node = cache(scales.repeat_interleave(torch.tensor(self._sizes(rows), device=scales.device), dim=0).to)

        def reweight(layer: int, weights: Tensor, marked: Tensor) -> Tensor:
            count, _, size = marked.shape[:3]
            own = per_node(weights.device)[:, layer]
            return torch.where(
                marked, weights * pad(own, (0, count * size - len(own))).view(count, 1, size, 1, 1), weights
            )

        return reweight

    def _run(self, rows: slice, reweight: Reweight) -> Tensor:
        """Run the flows in `rows` from their forks on, and return the activations [rows, width]."""
        runner, tree = self._runner, self._tree
        tree.truncate(self.held)
        flows = self._flows[rows]
        for flow in flows if runner.is_plain else ():  # which keeps no tokens, and computes these again
            if flow.fork:
                tree.add(Trace(flow.ids, [flow.fork - 1]))
        start, length = len(tree), max(len(flow.ids) for flow in flows)
        read = torch.tensor([tree.add_flow(flow)[-1] - start for flow in flows], device=input_device(runner.model))
        with runner.recording([self._site], read) as recorded:
            runner.forward(
                tree, self._memory, start, len(tree), last_layer=self._layer, reweight=reweight, length=length
            )
        hidden = recorded[self._site][self._layer].float().cpu()
        require_finite(hidden.detach(), f"{self._site} activations", runner.model.dtype)
        return hidden


def _gradients(hidden: Tensor, readout: Tensor, inputs: list[Tensor]) -> Sequence[Tensor]:
    """∂(readout · hidden)/∂input for each input, where `hidden` and `readout` are [flows, width].

    It is zero if the flows have no attention weight up to the read position.
    """
    if not (inputs and hidden.requires_grad):
        return [torch.zeros_like(tensor) for tensor in inputs]
    return torch.autograd.grad(hidden, inputs, readout.to(hidden.device), retain_graph=True, materialize_grads=True)
