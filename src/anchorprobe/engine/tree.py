"""Many token sequences stored as one tree, so that what they share is computed once.

A node is a token at a position, and it attends to itself and its ancestors. A knockout is therefore a
branch that leaves the cut tokens out and keeps the positions of the others. Where attention weights are to be
changed after the softmax, a branch keeps all its tokens and marks those weights.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

ROOT = -1


@dataclass(frozen=True)
class Trace:
    """One sequence to run through the model, and what to do with it. Positions count from 0.

    Attributes:
        ids: the token ids.
        read: the positions whose activations are wanted.
        cut: the positions that no later token may attend to.
        renormalise: if true, the cut comes before the softmax, and the other weights grow to sum to 1 again. If false,
            it comes after: the cut weights become zero, and the others stay.
    """

    ids: Sequence[int]
    read: Sequence[int]
    cut: Sequence[int] = ()
    renormalise: bool = True

    def __post_init__(self) -> None:
        if len(self.read) == 0 or not all(0 <= p < len(self.ids) for p in (*self.read, *self.cut)):
            raise ValueError(
                f"A trace reads at least one position, and all its positions lie in 0..{len(self.ids) - 1}; "
                f"got read={list(self.read)}, cut={list(self.cut)}."
            )


@dataclass(frozen=True)
class Flow:
    """One sequence, and a set of its attention weights to rescale: from each of `queries` to the earlier `keys`.

    `ids` are the token ids. `keys` and `queries` are positions, and `read` is the one whose activation is wanted.
    """

    ids: Sequence[int]
    read: int  # the last position that is run
    keys: Sequence[int]
    queries: Sequence[int]

    @property
    def fork(self) -> int:
        """The first position that rescaling can change: the first query, or `read` if that comes earlier."""
        return min([*self.queries, self.read])


@dataclass(frozen=True)
class Tiles:
    """Which nodes attend to which, in a form that needs no [nodes, nodes] mask.

    A tile is `size` consecutive nodes. Its keys are all the nodes that any of them sees, padded to `width`.
    """

    queries: NDArray[np.int64]  # [tiles, size] nodes; the last one repeats to fill its tile
    keys: NDArray[np.int64]  # [tiles, width] nodes
    visible: NDArray[np.bool_]  # [tiles, size, width]
    distance: NDArray[np.int32]  # [tiles, size, width] query position minus key position
    marked: NDArray[np.bool_] | None  # [tiles, size, width] the weights that belong to a flow, if any do


class TokenTree:
    """The tree, as three lists with an entry per node: `tokens`, `positions` and `parents`.

    A node is its index in those lists. Nodes are numbered as they are added, so a parent comes before its children.
    """

    def __init__(self) -> None:
        self.tokens: list[int] = []
        self.positions: list[int] = []
        self.parents: list[int] = []
        self._nodes: dict[tuple[int, int, int], int] = {}
        self._marks: dict[int, Sequence[int]] = {}  # node -> the key positions of its flow

    def __len__(self) -> int:
        return len(self.tokens)

    def add(self, trace: Trace) -> list[int]:
        """Add the tokens that the trace's read positions see, reusing nodes. Return the node of each read position."""
        if len(trace.cut) and not trace.renormalise:
            path = self.add_flow(Flow(trace.ids, max(trace.read), trace.cut, range(min(trace.cut) + 1, len(trace.ids))))
            return [path[position] for position in trace.read]
        cut, found, parent = set(trace.cut), {}, ROOT
        for position in range(max(trace.read) + 1):
            if position in cut and position not in trace.read:
                continue
            key = (parent, int(trace.ids[position]), position)
            if key not in self._nodes:
                self._nodes[key] = self._append(*key)
            found[position] = self._nodes[key]
            if position not in cut:
                parent = found[position]
        return [found[position] for position in trace.read]

    def add_flow(self, flow: Flow) -> list[int]:
        """Add the flow's tokens, and mark its attention weights. Return the node of each position up to `read`.

        The nodes from the fork on are always new, since rescaling makes them differ from any other sequence's.
        """
        path = self.add(Trace(flow.ids, range(flow.fork))) if flow.fork else []
        for position in range(flow.fork, flow.read + 1):
            path.append(self._append(path[-1] if path else ROOT, int(flow.ids[position]), position))
            if position in flow.queries:
                self._marks[path[-1]] = [key for key in flow.keys if key < position]
        return path

    def extend(self, parent: int, token: int) -> int:
        """Add `token` at the position after the node `parent`, and return its new node."""
        return self._append(parent, token, self.positions[parent] + 1)

    def truncate(self, size: int) -> None:
        """Keep only the first `size` nodes."""
        del self.tokens[size:], self.positions[size:], self.parents[size:]
        self._nodes = {key: node for key, node in self._nodes.items() if node < size}
        self._marks = {node: keys for node, keys in self._marks.items() if node < size}

    def tiles(self, start: int, stop: int, size: int) -> Tiles:
        """Split the nodes `start..stop-1` into tiles of `size`, and find the keys that each tile needs."""
        count = -(-(stop - start) // size)
        queries = np.arange(start, start + count * size).clip(max=stop - 1).reshape(count, size)
        parents = np.array([*self.parents, ROOT])  # the extra entry makes ROOT its own parent
        lineage = [queries]
        while lineage[-1].max() != ROOT:
            lineage.append(parents[lineage[-1]])
        paths = np.stack(lineage, axis=-1)  # [tiles, size, depth]

        unions = [np.unique(tile)[1:] for tile in paths]  # every path ends in ROOT, which sorts first
        width = -(-max(map(len, unions)) // 8) * 8  # fused GPU kernels want aligned masks
        keys = np.zeros((count, width), dtype=np.int64)
        visible = np.zeros((count, size, width), dtype=bool)
        for tile, union in enumerate(unions):
            keys[tile, : len(union)] = union
            rows, depths = np.nonzero(paths[tile] != ROOT)
            visible[tile, rows, np.searchsorted(union, paths[tile, rows, depths])] = True
        positions = np.array(self.positions, dtype=np.int32)
        marked = np.zeros_like(visible) if self._marks else None
        for node, key_positions in self._marks.items():
            if marked is not None and start <= node < stop:
                tile, row = divmod(node - start, size)
                marked[tile, row] = visible[tile, row] & np.isin(positions[keys[tile]], key_positions)
        return Tiles(queries, keys, visible, positions[queries][:, :, None] - positions[keys][:, None, :], marked)

    def _append(self, parent: int, token: int, position: int) -> int:
        self.parents.append(parent)
        self.tokens.append(token)
        self.positions.append(position)
        return len(self.tokens) - 1


def shared_prefix(traces: Sequence[Trace]) -> list[int]:
    """Return the token ids that all traces begin with, up to the first position that any of them reads or cuts."""
    limit = min(min((*trace.read, *trace.cut)) for trace in traces)
    heads = [list(trace.ids[:limit]) for trace in traces]
    first, last = min(heads), max(heads)
    return first[: next((i for i in range(limit) if first[i] != last[i]), limit)]
