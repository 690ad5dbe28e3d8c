"""Lets traces that agree up to a layer share those layers.

Until its cut or its edits first differ from another trace's, a token is the very same as that trace's token, which is
called its original here. So it stays out of the pass, and joins at that layer with a copy of the original's state.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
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
        self._edited: dict[object, list[tuple[Trace, dict[int, int]]]] = defaultdict(list)  # by sequence and cut

    def add(self, trace: Trace) -> list[int]:
        """Do what `TokenTree.add` does."""
        if trace.edits and trace.removes_tokens:
            return self._add_edited(trace)
        size = len(self._tree)
        nodes = self._tree.add(trace) if trace.edits or (trace.blind and trace.removes_tokens) else self._add_cut(trace)
        for last in nodes if self._edited else ():  # what it shares with an edited trace is now needed in every layer
            self._join_by(0, [node for node in self._tree.path(last) if node < size])
        return nodes

    def _add_edited(self, trace: Trace) -> list[int]:
        """Its originals are in the unedited trace, or in the first or last edited one: whichever agrees longest."""
        size, found = len(self._tree), self._tree.nodes_of(trace)
        others, unedited = self._edited[tuple(trace.ids), frozenset(trace.cut)], replace(trace, edits=())
        new = [position for position, node in found.items() if node >= size]
        layer, originals = 0, dict[int, int]()
        for other, nodes in [(unedited, self._tree.nodes_of(unedited, add=False)), *others[:1], *others[-1:]]:
            agreed = min(_first_difference(trace, other, self._layers), self._layers - 1)
            if agreed > layer and all(self._start <= nodes.get(position, -1) < size for position in new):
                layer, originals = agreed, nodes
        self._join_by(layer, found.values())
        self._joins |= {found[position]: (layer, originals[position]) for position in new if layer}
        others.append((trace, found))
        return [found[position] for position in trace.read]

    def _join_by(self, layer: int, nodes: Iterable[int]) -> None:
        """A node must not join before those that it attends to."""
        for node in nodes:
            if node in self._joins and self._joins[node][0] > layer:
                self._joins[node] = layer, self._joins[node][1]

    def _add_cut(self, trace: Trace) -> list[int]:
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


def _first_difference(one: Trace, other: Trace, layers: int) -> int:
    """The first layer in which their edits differ."""
    edited = sorted({edit.layer for edit in (*one.edits, *other.edits)})
    in_layer = (([edit for edit in trace.edits if edit.layer == layer] for trace in (one, other)) for layer in edited)
    return next((layer for layer, (own, theirs) in zip(edited, in_layer, strict=True) if own != theirs), layers)


def _agreement(one: _Added, other: _Added) -> int:
    """In how many layers, from the first on, two traces of one sequence are the same."""
    if one.where != other.where:
        return min(one.untouched, other.untouched)
    return next((layer for layer, heads in enumerate(one.plan) if heads != other.plan[layer]), len(one.plan))


def joined_nodes(places: NDArray[np.int64]) -> NDArray[np.intp]:
    """From one layer's `places`, the nodes that it computes, counted from the pass's first."""
    return np.unique(places, return_index=True)[1]  # a stand-in comes before those it stands for


@contextmanager
def joining(layers: Sequence[nn.Module], places: list[NDArray[np.int64]], step: ForwardContext) -> Iterator[None]:
    """Within the block, each layer gets only the tokens that have joined, as `LayerSharing.places` says."""
    everyone, start = len(places[0]), int(step.nodes[0])
    joined = list(map(joined_nodes, places))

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
