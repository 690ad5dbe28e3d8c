"""Attention over a token tree: one function for all model families, registered with transformers."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, PreTrainedModel

from anchorprobe.engine.tree import Tiles
from anchorprobe.errors import AnchorprobeError

TREE_ATTENTION = "anchorprobe_tree"

# (layer, weights [tiles, kv_heads, size, groups, width], marked [tiles, 1, size, 1, width]) -> the weights to use
Reweight = Callable[[int, Tensor, Tensor], Tensor]


def zero_marked(layer: int, weights: Tensor, marked: Tensor) -> Tensor:
    return weights.masked_fill(marked, 0)


class KeyValues:
    """The keys and values of every computed node, a row per node and a buffer per layer."""

    def __init__(self) -> None:
        self._buffers: dict[tuple[nn.Module, str], Tensor] = {}

    def write(self, layer: nn.Module, name: str, start: int, rows: Tensor) -> Tensor:
        """Store rows [nodes, heads, dim] from node `start` on, and return the whole buffer."""
        stop = start + len(rows)
        buffer = self._buffers.get((layer, name))
        if buffer is None or len(buffer) < stop:
            grown = rows.new_empty(stop + stop // 2, *rows.shape[1:])
            if buffer is not None:
                grown[:start] = buffer[:start]
            buffer = self._buffers[layer, name] = grown
        buffer[start:stop] = rows.detach()
        return buffer


@dataclass
class Step:
    """One forward pass: the nodes from `start` on, and who attends to whom."""

    start: int
    tiles: Tiles
    memory: KeyValues
    model_window: int | None  # the shortest attention span that the model's config mentions
    reweight: Reweight = zero_marked
    layers_seen: int = 0
    _layouts: dict[tuple[Any, ...], tuple[Tensor, Tensor]] = field(default_factory=dict)

    def layout(self, like: Tensor, groups: int, window: int | None) -> tuple[Tensor, Tensor]:
        """Key nodes [tiles * width] and additive mask [tiles, 1, size * groups, width] on `like`'s device."""
        key = (like.device, like.dtype, groups, window)
        if key not in self._layouts:
            visible = self.tiles.visible
            if window is not None:
                visible = visible & (self.tiles.distance < window)
            hidden = torch.from_numpy(~visible).to(like.device).repeat_interleave(groups, dim=1)[:, None]
            mask = like.new_zeros(hidden.shape).masked_fill_(hidden, -torch.inf)
            self._layouts[key] = torch.from_numpy(self.tiles.keys).flatten().to(like.device), mask
        return self._layouts[key]


_step: ContextVar[Step] = ContextVar("step")


def tree_attention(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None, **options: Any
) -> tuple[Tensor, None]:
    """query [1, heads, nodes, dim], key and value [1, kv_heads, nodes, dim] -> [1, nodes, heads, dim]."""
    step = _step.get()
    step.layers_seen += 1
    if "sliding_window" not in options and step.model_window and step.tiles.distance.max() >= step.model_window:
        raise AnchorprobeError(
            f"This model limits attention to {step.model_window} tokens in a way that anchorprobe cannot "
            "follow. Keep prompt and answer shorter than that."
        )
    _, heads, nodes, dim = query.shape
    kv_heads = key.shape[1]
    groups = heads // kv_heads
    count, size = step.tiles.queries.shape
    index, mask = step.layout(query, groups, options.get("sliding_window"))

    def gather(name: str, new: Tensor) -> Tensor:
        new = new[0].transpose(0, 1)
        rows = step.memory.write(module, name, step.start, new).index_select(0, index)
        if new.requires_grad:  # the memory holds no gradients
            rows = torch.where((index >= step.start)[:, None, None], new[(index - step.start).clamp(min=0)], rows)
        return rows.unflatten(0, (count, -1)).transpose(1, 2)  # [tiles, kv_heads, width, dim]

    # Heads that share keys are folded into the query axis, so that no key is copied per head.
    queries = nn.functional.pad(query[0].transpose(0, 1), (0, 0, 0, 0, 0, count * size - nodes))
    queries = queries.reshape(count, size, kv_heads, groups, dim).transpose(1, 2).flatten(2, 3)
    keys, values = gather("keys", key), gather("values", value)
    scale = options.get("scaling") or dim**-0.5
    cap = options.get("softcap")
    if cap or step.tiles.marked is not None:
        scores = queries @ keys.mT * scale
        weights = ((torch.tanh(scores / cap) * cap if cap else scores) + mask).softmax(-1, dtype=torch.float32)
        if step.tiles.marked is not None:
            marked = torch.from_numpy(step.tiles.marked).to(weights.device)[:, None, :, None]
            weights = step.reweight(step.layers_seen - 1, weights.unflatten(2, (size, groups)), marked).flatten(2, 3)
        mixed = weights.to(values.dtype) @ values
    else:
        mixed = nn.functional.scaled_dot_product_attention(queries, keys, values, mask, scale=scale)
    mixed = mixed.unflatten(2, (size, groups)).transpose(1, 2).reshape(1, count * size, heads, -1)
    return mixed[:, :nodes], None


AttentionInterface.register(TREE_ATTENTION, tree_attention)


@contextmanager
def running(step: Step) -> Iterator[None]:
    """Make `step` the one that tree attention follows."""
    token = _step.set(step)
    try:
        yield
    finally:
        _step.reset(token)


@contextmanager
def using_attention(model: PreTrainedModel, implementation: str) -> Iterator[None]:
    """Switch the model's attention, and hand the model back as it was."""
    before = model.config._attn_implementation
    model.set_attn_implementation(implementation)
    try:
        yield
    finally:
        model.set_attn_implementation(before)
