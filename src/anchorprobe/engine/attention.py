"""The attention function that lets any transformers decoder run on a token tree.

The model is given the tree's nodes as if they were one sequence. `tree_attention` takes the place of its attention,
and lets each node see only itself and its ancestors. `tree.Tiles` explains tiles, `size` and `width`. `groups` is the
number of query heads that share one key head.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from transformers import AttentionInterface, Cache

from anchorprobe.engine.runs import Runs
from anchorprobe.engine.tree import Tiles, TokenTree
from anchorprobe.errors import AnchorprobeError

TREE_ATTENTION = "anchorprobe_tree"

# (layer, weights [tiles, kv_heads, size, groups, width], marked [tiles, 1, size, 1, width]) -> the weights to use
Reweight = Callable[[int, Tensor, Tensor], Tensor]


class KeyValues:
    """The KV cache of a token tree. For each layer it holds keys and values as [nodes, kv_heads, head_dim].

    Each layer's buffers are on that layer's device, and carry no gradient. They grow ahead of need, but not beyond
    `most` nodes, unless more are written. On the plain backend there is only `prefix`: the model's own cache of the
    nodes before a pass, if they need not be computed again.
    """

    def __init__(self, most: int = sys.maxsize) -> None:
        self._most = most
        self.prefix: Cache | None = None
        self._buffers: dict[tuple[int, str], Tensor] = {}

    def write(self, layer: int, name: str, nodes: NDArray[np.int64], rows: Tensor) -> Tensor:
        """Store `rows` [nodes, kv_heads, head_dim] as the layer's "keys" or "values" of the `nodes`, which rise.

        Returns the whole buffer, in which row n belongs to node n. Rows that were never written hold arbitrary values.
        """
        start, stop = int(nodes[0]), int(nodes[-1]) + 1
        buffer = self._buffers.get((layer, name))
        if buffer is None or len(buffer) < stop:
            grown = rows.new_empty(min(stop + stop // 2, max(self._most, stop + stop // 16)), *rows.shape[1:])
            if buffer is not None:
                grown[: len(buffer)] = buffer
            buffer = self._buffers[layer, name] = grown
        buffer[slice(start, stop) if stop - start == len(nodes) else torch.from_numpy(nodes).to(rows.device)] = (
            rows.detach()
        )
        return buffer

    def move_to_front(self, nodes: list[int]) -> int:
        """Give these nodes the numbers from 0 on. Return how many of the first had theirs already."""
        in_place = next((number for number, node in enumerate(nodes) if node != number), len(nodes))
        for buffer in self._buffers.values() if in_place < len(nodes) else ():
            buffer[in_place : len(nodes)] = buffer[torch.tensor(nodes[in_place:], device=buffer.device)]
        return in_place


@dataclass
class ForwardContext:
    """What `tree_attention` needs to know about the current forward pass.

    The pass computes the `nodes` of the `tree`, in tiles of `tile`. `memory` has the keys and values of the earlier
    ones, and `reweight` is given the attention weights. `layers_seen` counts the calls. `wanted` has, for a layer of
    which only some rows' outputs are used, those rows.
    """

    tree: TokenTree
    nodes: NDArray[np.int64]
    tile: int
    memory: KeyValues
    model_window: int | None  # the shortest attention span that the model's config mentions
    reweight: Reweight | None = None
    layers_seen: int = 0
    wanted: dict[int, Sequence[int]] = field(default_factory=dict)
    _layouts: dict[tuple[Any, ...], tuple[Tensor, ...]] = field(default_factory=dict)
    _cuts: dict[tuple[bool, torch.device], tuple[bytes, Tensor]] = field(default_factory=dict)

    @cached_property
    def tiles(self) -> Tiles:
        return self.tree.tiles(self.nodes.tolist(), min(self.tile, len(self.nodes)))

    @cached_property
    def runs(self) -> Runs | None:
        """The nodes as long runs, if they are such, and no weight is to be changed."""
        is_changed = self.reweight or self.tree.marked_nodes(int(self.nodes[0]))
        return None if is_changed else Runs.among(self.tree, self.nodes)

    @cached_property
    def farthest(self) -> int:
        """The highest position."""
        return max(map(self.tree.positions.__getitem__, self.nodes.tolist()))

    @cached_property
    def reach(self) -> int:
        """How far back any node sees."""
        return int(self.tiles.distance[self.tiles.visible].max())

    def narrow(self, nodes: NDArray[np.int64]) -> None:
        """From the next layer on, the pass has these nodes."""
        self.nodes, self._layouts, self._cuts = nodes, {}, {}
        for name in ("tiles", "runs", "farthest"):
            vars(self).pop(name, None)

    def cut(self, renormalise: bool, kv_heads: int, groups: int, device: torch.device) -> Tensor | None:
        """The weights to cut in the current layer, on that side of the softmax, if there are any.

        They are [tiles, kv_heads, size * groups, width], or have one kv head for all if all heads are alike.
        """
        tiles, heads = self.tiles, kv_heads * groups
        table = np.zeros((len(tiles.cuts), heads), dtype=bool)
        for row, cut in zip(table, tiles.cuts, strict=True):
            row[list(cut.heads_in(self.layers_seen - 1, heads))] = cut.renormalise == renormalise
        if tiles.marked is None or not table.any():
            return None
        table = table[:, :groups] if (table == table[:, :1]).all() else table
        key = (renormalise, device)
        if self._cuts.get(key, [None])[0] != table.tobytes():  # most often it is that of the layer before
            chosen = torch.from_numpy(table[tiles.cut_of]).to(device).unflatten(2, (-1, groups)).transpose(1, 2)
            self._cuts[key] = table.tobytes(), (chosen[..., None] & self.marked(device)).flatten(2, 3)
        return self._cuts[key][1]

    def marked(self, device: torch.device) -> Tensor:
        """The tiles' marks as [tiles, 1, size, 1, width]. Like all that follows, it is sent to a device only once."""
        if ("marked", device) not in self._layouts:
            marks = np.zeros_like(self.tiles.visible) if self.tiles.marked is None else self.tiles.marked
            self._layouts["marked", device] = (torch.from_numpy(marks).to(device)[:, None, :, None],)
        return self._layouts["marked", device][0]

    def own_keys(self, device: torch.device) -> tuple[Tensor, ...]:
        """Which of the gathered keys are of this pass's nodes, and of which."""
        if ("own", device) not in self._layouts:
            own = torch.from_numpy(self.tiles.keys).flatten() - int(self.nodes[0])
            places = (own >= 0).nonzero()[:, 0]
            self._layouts["own", device] = places.to(device), own[places].to(device)
        return self._layouts["own", device]

    def layout(self, like: Tensor, groups: int, window: int | None) -> tuple[Tensor, ...]:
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


_step: ContextVar[ForwardContext] = ContextVar("step")


def tree_attention(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None, **options: Any
) -> tuple[Tensor, None]:
    """One layer's attention over the tree. transformers calls it, within `running`.

    Takes the new nodes' query [1, heads, nodes, head_dim], and their key and value [1, kv_heads, nodes, head_dim].
    Returns their output [1, nodes, heads, head_dim], and None in place of the weights. `attention_mask` is ignored,
    since the current `ForwardContext` says what each node sees.
    """
    step = _step.get()
    step.layers_seen += 1
    unknown = None if "sliding_window" in options else step.model_window
    if unknown and step.farthest >= unknown and step.reach >= unknown:
        raise AnchorprobeError(
            f"This model limits attention to {step.model_window} tokens in a way that anchorprobe cannot "
            "follow. Keep prompt and answer shorter than that."
        )
    _, heads, nodes, dim = query.shape
    scale, cap, window = options.get("scaling") or dim**-0.5, options.get("softcap"), options.get("sliding_window")
    # On a GPU, starting a kernel for each block would cost more than it saves.
    if query.device.type == "cpu" and not (cap or (window and step.farthest >= window)) and step.runs:
        layer, wanted = step.layers_seen - 1, np.zeros(nodes, dtype=bool)
        wanted[step.wanted.get(layer, slice(None))] = True
        keys = step.memory.write(layer, "keys", step.nodes, key[0].transpose(0, 1))
        values = step.memory.write(layer, "values", step.nodes, value[0].transpose(0, 1))
        return step.runs.attend(query[0].transpose(0, 1), keys, values, scale, wanted)[None], None
    kv_heads = key.shape[1]
    groups = heads // kv_heads
    count, size = step.tiles.queries.shape
    index, mask = step.layout(query, groups, window)

    def gather(name: str, new: Tensor) -> Tensor:
        new = new[0].transpose(0, 1)
        rows = step.memory.write(step.layers_seen - 1, name, step.nodes, new).index_select(0, index)
        if new.requires_grad:  # the memory holds no gradients
            places, own = step.own_keys(new.device)
            rows = rows.index_copy_(0, places, new.index_select(0, own))
        return rows.unflatten(0, (count, -1)).transpose(1, 2)  # [tiles, kv_heads, width, dim]

    # Heads that share keys are folded into the query axis, so that no key is copied per head.
    queries = nn.functional.pad(query[0].transpose(0, 1), (0, 0, 0, 0, 0, count * size - nodes))
    queries = queries.reshape(count, size, kv_heads, groups, dim).transpose(1, 2).flatten(2, 3)
    keys, values = gather("keys", key), gather("values", value)
    before, after = (step.cut(renormalise, kv_heads, groups, query.device) for renormalise in (True, False))
    if before is not None:
        mask = torch.where(before, -torch.inf, mask)
    reweight = step.reweight
    if cap or reweight or after is not None:
        scores = queries.float() @ keys.float().mT * scale  # keys can be large, and half precision would blur them
        weights = ((torch.tanh(scores / cap) * cap if cap else scores) + mask).softmax(-1, dtype=torch.float32)
        if after is not None:
            weights = weights.masked_fill(after, 0)
        if reweight:
            marked = step.marked(weights.device)
            weights = reweight(step.layers_seen - 1, weights.unflatten(2, (size, groups)), marked).flatten(2, 3)
        mixed = weights.to(values.dtype) @ values
    else:
        mixed = nn.functional.scaled_dot_product_attention(queries, keys, values, mask, scale=scale)
    mixed = mixed.unflatten(2, (size, groups)).transpose(1, 2).reshape(1, count * size, heads, -1)
    return mixed[:, :nodes], None


AttentionInterface.register(TREE_ATTENTION, tree_attention)


def current_tiles() -> Tiles:
    """Those of the pass that is running, for a `Reweight` that needs to know whose weights it is given."""
    return _step.get().tiles


@contextmanager
def running(step: ForwardContext) -> Iterator[None]:
    """Within the block, `tree_attention` takes its layout and its cache from `step`."""
    token = _step.set(step)
    try:
        yield
    finally:
        _step.reset(token)
