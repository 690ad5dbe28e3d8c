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
    """One sequence to run: its token ids, the positions to read, and the positions hidden from later ones.

    Without `renormalise` the cut comes after the softmax: the cut weights become zero, and the others stay.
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
    """The attention that the positions in `queries` pay to earlier positions in `keys`."""

    ids: Sequence[int]
    read: int  # the last position that is run
    keys: Sequence[int]
    queries: Sequence[int]

    @property
    def fork(self) -> int:
        """The first position that a change to the flow can reach, or else the one that is read."""
        return min([*self.queries, self.read])


@dataclass(frozen=True)
class Tiles:
    """Consecutive nodes in groups of equal size, each group with the few keys that its nodes attend to."""

    queries: NDArray[np.int64]  # [tiles, size] nodes; the last one repeats to fill its tile
    keys: NDArray[np.int64]  # [tiles, width] nodes
    visible: NDArray[np.bool_]  # [tiles, size, width]
    distance: NDArray[np.int32]  # [tiles, size, width] query position minus key position
    marked: NDArray[np.bool_] | None  # [tiles, size, width] the weights that belong to a flow, if any do


class TokenTree:
    """Nodes are numbered in order of creation, so a parent always comes before its children."""

    def __init__(self) -> None:
        self.tokens: list[int] = []
        self.positions: list[int] = []
        self.parents: list[int] = []
        self._nodes: dict[tuple[int, int, int], int] = {}
        self._marks: dict[int, Sequence[int]] = {}  # node -> the key positions of its flow

    def __len__(self) -> int:
        return len(self.tokens)

    def add(self, trace: Trace) -> list[int]:
        """Add what the read positions depend on, and return their nodes."""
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
        """Return the node of every position. Those from the fork on are shared with no other sequence."""
        path = self.add(Trace(flow.ids, range(flow.fork))) if flow.fork else []
        for position in range(flow.fork, flow.read + 1):
            path.append(self._append(path[-1] if path else ROOT, int(flow.ids[position]), position))
            if position in flow.queries:
                self._marks[path[-1]] = [key for key in flow.keys if key < position]
        return path

    def extend(self, parent: int, token: int) -> int:
        """Add a generated token as a node of its own."""
        return self._append(parent, token, self.positions[parent] + 1)

    def truncate(self, size: int) -> None:
        """Keep only the first `size` nodes."""
        del self.tokens[size:], self.positions[size:], self.parents[size:]
        self._nodes = {key: node for key, node in self._nodes.items() if node < size}
        self._marks = {node: keys for node, keys in self._marks.items() if node < size}

    def tiles(self, start: int, stop: int, size: int) -> Tiles:
        """Group the nodes `start..stop-1`. Attention over a tile's keys alone costs little."""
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
    """The leading tokens that all traces have in common, before any that is read or cut."""
    limit = min(min((*trace.read, *trace.cut)) for trace in traces)
    heads = [list(trace.ids[:limit]) for trace in traces]
    first, last = min(heads), max(heads)
    return first[: next((i for i in range(limit) if first[i] != last[i]), limit)]
