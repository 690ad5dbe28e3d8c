"""Many token sequences stored as one tree, so that what they share is computed once.

A node is a token at a position, and it attends to itself and its ancestors. A knockout is therefore a
branch that leaves the cut tokens out and keeps the positions of the others. Any other cut, and any rescaling, is a
branch that keeps all its tokens and marks the attention weights that are to change.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from anchorprobe.engine.trace import Cut, Flow, Trace

ROOT = -1


@dataclass(frozen=True)
class Tiles:
    """Which nodes attend to which, in a form that needs no [nodes, nodes] mask.

    A tile is `size` of a pass's nodes in a row. Its keys are all the nodes that any of them sees, padded to `width`.
    """

    queries: NDArray[np.int64]  # [tiles, size] nodes; the last one repeats to fill its tile
    keys: NDArray[np.int64]  # [tiles, width] nodes
    visible: NDArray[np.bool_]  # [tiles, size, width]
    distance: NDArray[np.int32]  # [tiles, size, width] query position minus key position
    marked: NDArray[np.bool_] | None  # [tiles, size, width] the weights that belong to a flow or a cut, if any do
    cuts: list[Cut]  # those among the nodes; none if the marks are of flows
    cut_of: NDArray[np.int64]  # [tiles, size] each query's place in `cuts`, if it has marks


class TokenTree:
    """The tree, as three lists with an entry per node: `tokens`, `positions` and `parents`.

    A node is its index in those lists. Nodes are numbered as they are added, so a parent comes before its children.
    """

    def __init__(self) -> None:
        self.tokens: list[int] = []
        self.positions: list[int] = []
        self.parents: list[int] = []
        self._nodes: dict[tuple[int, int, int], int] = {}
        self._marks: dict[int, NDArray[np.int64]] = {}  # node -> the key positions of its flow or cut
        self._cuts: dict[int, Cut] = {}

    def __len__(self) -> int:
        return len(self.tokens)

    def add(self, trace: Trace) -> list[int]:
        """Add the tokens that the trace's read positions see, reusing nodes. Return the node of each read position."""
        if not trace.removes_tokens:
            path = self.add_path(trace)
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

    def add_path(self, trace: Trace) -> list[int]:
        """Add the trace with its cut as marks, and return the node of each position up to the last that is read."""
        last = max(trace.read)
        if not trace.blind:
            return self.add(Trace(trace.ids, range(last + 1)))
        path = self.add_flow(Flow(trace.ids, last, trace.cut, trace.blind))
        self._cuts |= {path[position]: trace.how for position in trace.blind}
        return path

    def add_flow(self, flow: Flow) -> list[int]:
        """Add the flow's tokens, and mark its attention weights. Return the node of each position up to `read`.

        The nodes from the fork on are always new, since rescaling makes them differ from any other sequence's.
        """
        path = self.add(Trace(flow.ids, range(flow.fork))) if flow.fork else []
        queries, keys = set(flow.queries), np.sort(np.asarray(flow.keys, dtype=np.int64))
        for position in range(flow.fork, flow.read + 1):
            path.append(self._append(path[-1] if path else ROOT, int(flow.ids[position]), position))
            if position in queries:
                self._marks[path[-1]] = keys[: keys.searchsorted(position)]
        return path

    def extend(self, parent: int, token: int) -> int:
        """Add `token` at the position after the node `parent`, and return its new node."""
        return self._append(parent, token, self.positions[parent] + 1)

    def path(self, node: int) -> list[int]:
        """The node's ancestors from the first on, and then itself."""
        found = [node]
        while self.parents[found[-1]] != ROOT:
            found.append(self.parents[found[-1]])
        return found[::-1]

    def marked_nodes(self, start: int) -> list[int]:
        """Those from `start` on that have a flow or a cut."""
        return [node for node in self._marks if node >= start]

    def truncate(self, size: int) -> None:
        """Keep only the first `size` nodes."""
        del self.tokens[size:], self.positions[size:], self.parents[size:]
        for added in (self._marks, self._cuts):
            while added and next(reversed(added)) >= size:
                added.popitem()
        while self._nodes and next(reversed(self._nodes.values())) >= size:
            self._nodes.popitem()

    def beginning(self, ids: Sequence[int]) -> list[int]:
        """The nodes of as many of the untouched `ids` as the tree has."""
        path = [ROOT]
        for position, token in enumerate(ids):
            if (node := self._nodes.get((path[-1], int(token), position))) is None:
                break
            path.append(node)
        return path[1:]

    def tiles(self, nodes: Sequence[int], size: int) -> Tiles:
        """Split the nodes into tiles of `size`, and find the keys that each tile needs."""
        count = -(-len(nodes) // size)
        queries = np.asarray(nodes)[np.arange(count * size).clip(max=len(nodes) - 1)].reshape(count, size)
        branches = [self._branches(tile) for tile in queries.tolist()]
        unions = [np.sort(list(chain.from_iterable(own for own, _, _ in tile))) for tile in branches]
        width = -(-max(map(len, unions)) // 8) * 8  # fused GPU kernels want aligned masks
        keys = np.zeros((count, width), dtype=np.int64)
        visible = np.zeros((count, size, width), dtype=bool)
        for tile, union in enumerate(unions):
            keys[tile, : len(union)] = union
            sees, column = visible[tile], {node: place for place, node in enumerate(union.tolist())}
            for row, (own, fork, sibling) in enumerate(branches[tile]):
                if fork != ROOT:  # a node's ancestors have lower numbers than it
                    sees[row, : column[fork] + 1] = sees[sibling, : column[fork] + 1]
                for node in own:
                    sees[row, column[node]] = True
        positions = np.array(self.positions, dtype=np.int32)
        key_positions, marked = positions[keys], np.zeros_like(visible)
        cuts: dict[Cut, int] = {}
        cut_of, any_marked = np.zeros_like(queries), False
        for place, node in enumerate(nodes if self._marks else ()):
            if node in self._marks:
                (tile, row), any_marked = divmod(place, size), True
                hidden = np.zeros(self.positions[node] + 2, dtype=bool)  # the last entry is for all later positions
                hidden[self._marks[node]] = True
                marked[tile, row] = visible[tile, row] & hidden.take(key_positions[tile], mode="clip")
                if node in self._cuts:
                    cut_of[tile, row] = cuts.setdefault(self._cuts[node], len(cuts))
        distance = positions[queries][:, :, None] - key_positions[:, None, :]
        return Tiles(queries, keys, visible, distance, marked if any_marked else None, list(cuts), cut_of)

    def _branches(self, queries: list[int]) -> list[tuple[list[int], int, int]]:
        """For each query: the nodes that no earlier one sees, where its path joins an earlier one's, and whose.

        So each node is visited once, however many queries see it.
        """
        found, seen_by = [], {ROOT: 0}
        for row, node in enumerate(queries):
            own = []
            while node not in seen_by:
                own.append(node)
                seen_by[node], node = row, self.parents[node]
            found.append((own, node, seen_by[node]))
        return found

    def _append(self, parent: int, token: int, position: int) -> int:
        self.parents.append(parent)
        self.tokens.append(token)
        self.positions.append(position)
        return len(self.tokens) - 1
