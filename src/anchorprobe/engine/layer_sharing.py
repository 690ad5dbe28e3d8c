"""Lets traces that agree up to a layer share those layers.

Until its cut first differs from another trace's, a token is the very same as that trace's token, which is called its
original here. So it stays out of the pass, and joins at that layer with a copy of the original's hidden state.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from anchorprobe.engine.attention import ForwardContext
from anchorprobe.engine.trace import Cut, Trace
from anchorprobe.engine.tree import TokenTree


class _Added(NamedTuple):
    path: list[int]
    where: object  # the positions that are cut, those that lose them, and on which side of the softmax
    plan: tuple[frozenset[int], ...]  # the heads that are cut in each layer
    untouched: int  # how many layers are, from the first on


class LayerSharing:
    """Adds traces to a tree for one pass, which computes the nodes from `start` on, and notes who joins when."""

    def __init__(self, tree: TokenTree, start: int, layers: int, heads: int) -> None:
        self._tree, self._start, self._layers, self._heads = tree, start, layers, heads
        self._added: dict[tuple[int, ...], list[_Added]] = defaultdict(list)  # by sequence
        self._plans: dict[Cut, tuple[frozenset[int], ...]] = {}
        self._joins: dict[int, tuple[int, int]] = {}  # node -> the layer where it joins, and its original

    def add(self, trace: Trace) -> list[int]:
        """Do what `TokenTree.add` does."""
        if trace.blind and trace.removes_tokens:
            return self._tree.add(trace)
        if trace.how not in self._plans:
            self._plans[trace.how] = tuple(trace.how.heads_in(layer, self._heads) for layer in range(self._layers))
        plan = self._plans[trace.how] if trace.blind else (frozenset(),) * self._layers
        untouched = next((layer for layer, heads in enumerate(plan) if heads), self._layers)
        new = _Added(self._tree.add_path(trace), (sorted(trace.cut), trace.blind, trace.renormalise), plan, untouched)
        others = self._added[tuple(trace.ids)]
        if trace.blind:
            fork = trace.blind[0]
            usable = [one for one in others if len(one.path) >= len(new.path) and one.path[fork] >= self._start]
            layer, path = max(((_agreement(new, one), one.path) for one in usable), default=(0, []))
            for node, original in zip(new.path[fork:], path[fork:] if layer else (), strict=False):
                self._joins[node] = min(layer, self._layers - 1), original
        others.append(new)
        return [new.path[position] for position in trace.read]

    def stand_ins(self, layer: int) -> NDArray[np.int64]:
        """For each node of the pass, the one that stands for it in that layer: itself, once it has joined."""
        found = np.arange(self._start, len(self._tree))
        for node, (joins, original) in self._joins.items():  # an original comes before its node
            if joins > layer and node < len(self._tree):
                found[node - self._start] = found[original - self._start]
        return found

    def places(self) -> list[NDArray[np.int64]] | None:
        """For each layer, where its output has each node of the pass. None if all nodes are in all layers."""
        changes = {0, *(layer for node, (layer, _) in self._joins.items() if node < len(self._tree))}
        if len(changes) == 1:
            return None
        places: list[NDArray[np.int64]] = []
        for layer in range(self._layers):
            places.append(np.unique(self.stand_ins(layer), return_inverse=True)[1] if layer in changes else places[-1])
        return places


def _agreement(one: _Added, other: _Added) -> int:
    """In how many layers, from the first on, two traces of one sequence are the same."""
    if one.where != other.where:
        return min(one.untouched, other.untouched)
    return next((layer for layer, heads in enumerate(one.plan) if heads != other.plan[layer]), len(one.plan))


@contextmanager
def joining(layers: Sequence[nn.Module], places: list[NDArray[np.int64]], step: ForwardContext) -> Iterator[None]:
    """Within the block, each layer gets only the tokens that have joined, as `LayerSharing.places` says."""
    everyone, start = len(places[0]), int(step.nodes[0])
    joined = [np.unique(own, return_index=True)[1] for own in places]  # a stand-in comes before those it stands for

    def only(rows: Tensor, value: Any) -> Any:
        """Whatever else a layer is given for each token, such as its position's embedding."""
        if isinstance(value, tuple):
            return tuple(only(rows, part) for part in value)
        if isinstance(value, Tensor) and (value.shape == (everyone,) or value.shape[:2] == (1, everyone)):
            return value.index_select(min(1, value.ndim - 1), rows.to(value.device))
        return value

    def enter(layer: int, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        hidden, rows = args[0], torch.from_numpy(joined[layer])
        if not layer or places[layer] is not places[layer - 1]:
            sources = torch.from_numpy(places[layer - 1][joined[layer]]) if layer else rows
            hidden = hidden.index_select(1, sources.to(hidden.device))
            step.narrow(start + joined[layer])
        return (hidden, *only(rows, args[1:])), {name: only(rows, value) for name, value in kwargs.items()}

    with ExitStack() as hooks:
        for number, module in enumerate(layers):
            hooks.enter_context(module.register_forward_pre_hook(partial(enter, number), with_kwargs=True))
        yield
