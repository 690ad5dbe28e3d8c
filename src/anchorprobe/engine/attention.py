"""The attention function that lets any transformers decoder run on a token tree.

The model is given the tree's nodes as if they were one sequence. `tree_attention` takes the place of its attention,
and lets each node see only itself and its ancestors. `tree.Tiles` explains tiles, `size` and `width`. `groups` is the
number of query heads that share one key head.
"""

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
    """The `Reweight` of a cut after the softmax: marked weights become zero, and the others stay as they are."""
    return weights.masked_fill(marked, 0)


class KeyValues:
    """The KV cache of a token tree. For each layer it holds keys and values as [nodes, kv_heads, head_dim].

    Each layer's buffers are on that layer's device, and carry no gradient.
    """

    def __init__(self) -> None:
        self._buffers: dict[tuple[nn.Module, str], Tensor] = {}

    def write(self, layer: nn.Module, name: str, start: int, rows: Tensor) -> Tensor:
        """Store `rows` [new nodes, kv_heads, head_dim] as the layer's "keys" or "values", from node `start` on.

        Returns the whole buffer, in which row n belongs to node n. Rows after the new ones hold arbitrary values.
        """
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
    """What `tree_attention` needs to know about the current forward pass.

    The pass computes the nodes from `start` on. `tiles` says which nodes each of them sees, `memory` has the keys and
    values of the earlier ones, and `reweight` changes the marked attention weights. `layers_seen` counts the calls.
    """

    start: int
    tiles: Tiles
    memory: KeyValues
    model_window: int | None  # the shortest attention span that the model's config mentions
    reweight: Reweight = zero_marked
    layers_seen: int = 0
    _layouts: dict[tuple[Any, ...], tuple[Tensor, Tensor]] = field(default_factory=dict)

    def layout(self, like: Tensor, groups: int, window: int | None) -> tuple[Tensor, Tensor]:
        """Return the nodes to gather keys from, [tiles * width], and the mask, [tiles, 1, size * groups, width].

        The mask is 0 where a query sees a key, and -inf elsewhere, also beyond a sliding `window`. Both are on the
        device of `like`, and are made once for all layers there.
        """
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
    """One layer's attention over the tree. transformers calls it, within `running`.

    Takes the new nodes' query [1, heads, nodes, head_dim], and their key and value [1, kv_heads, nodes, head_dim].
    Returns their output [1, nodes, heads, head_dim], and None in place of the weights. `attention_mask` is ignored,
    since the current `Step` says what each node sees.
    """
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
    """Within the block, `tree_attention` takes its layout and its cache from `step`."""
    token = _step.set(step)
    try:
        yield
    finally:
        _step.reset(token)


@contextmanager
def using_attention(model: PreTrainedModel, implementation: str) -> Iterator[None]:
    """Within the block, `model` uses the attention `implementation`, such as "eager". Then its own is back."""
    before = model.config._attn_implementation
    model.set_attn_implementation(implementation)
    try:
        yield
    finally:
        model.set_attn_implementation(before)
