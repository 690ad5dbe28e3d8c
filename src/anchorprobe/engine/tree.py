"""Many token sequences stored as one tree, so that what they share is computed once.

A node is a token at a position, and it attends to itself and its ancestors. A knockout is therefore a
branch that leaves the cut tokens out and keeps the positions of the others. Any other cut, and any rescaling, is a
branch that keeps all its tokens and marks the attention weights that are to change. An edited token is another node
than the untouched one, and so begins a branch too.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from anchorprobe.engine.edit import Change
from anchorprobe.engine.trace import Cut, Flow, Trace

ROOT = -1
Changes = tuple[Change, ...]
T = TypeVar("T")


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
        self.changes: dict[int, Changes] = {}  # of the nodes that are edited
        self._nodes: dict[tuple[int, int, int, Changes], int] = {}
        self._marks: dict[int, NDArray[np.int64]] = {}  # node -> the key positions of its flow or cut
        self._cuts: dict[int, Cut] = {}

    def __len__(self) -> int:
        return len(self.tokens)

    def add(self, trace: Trace) -> list[int]:
        """Add the tokens that the trace's read positions see, reusing nodes. Return the node of each read position."""
        if not trace.removes_tokens:
            path = self.add_path(trace)
            return [path[position] for position in trace.read]
        found = self.nodes_of(trace)
        return [found[position] for position in trace.read]

    def nodes_of(self, trace: Trace, add: bool = True) -> dict[int, int]:
        """The node of each position that is seen or read, for a trace that removes its cut tokens.

        Unless `add`, it ends before the first that the tree lacks.
        """
        cut, found, parent = set(trace.cut), {}, ROOT
        for position in range(max(trace.read) + 1):
            if position in cut and position not in trace.read:
                continue
            key = (parent, int(trace.ids[position]), position, trace.changes_at(position) if trace.edits else ())
            if key not in self._nodes:
                if not add:
                    break
                self._nodes[key] = self._append(*key)
            found[position] = self._nodes[key]
            if position not in cut:
                parent = found[position]
        return found

    def add_path(self, trace: Trace) -> list[int]:
        """Add the trace with its cut as marks, and return the node of each position up to the last that is read."""
        last, uncut = max(trace.read), Trace(trace.ids, trace.read, edits=trace.edits)
        if not trace.blind:
            return list(self.nodes_of(uncut).values())
        path = self.add_flow(Flow(trace.ids, last, trace.cut, trace.blind), uncut)
        self._cuts |= {path[position]: trace.how for position in trace.blind}
        return path

    def add_flow(self, flow: Flow, uncut: Trace | None = None) -> list[int]:
        """Add the flow's tokens, and mark its attention weights. Return the node of each position up to `read`.

        The nodes from the fork on are always new, since rescaling makes them differ from any other sequence's.
        `uncut` has the sequence's edits, if there are any.
        """
        uncut = uncut or Trace(flow.ids, [flow.read])
        path = list(self.nodes_of(replace(uncut, read=[flow.fork - 1])).values()) if flow.fork else []
        queries, keys = set(flow.queries), np.sort(np.asarray(flow.keys, dtype=np.int64))
        for position in range(flow.fork, flow.read + 1):
            parent = path[-1] if path else ROOT
            path.append(self._append(parent, int(flow.ids[position]), position, uncut.changes_at(position)))
            if position in queries:
                self._marks[path[-1]] = keys[: keys.searchsorted(position)]
        return path

    def extend(self, last: int, token: int, trace: Trace) -> int:
        """Add a generated `token` after the node `last`, under the trace's cut and edits, and return its new node."""
        position = self.positions[last] + 1
        parent = self.parents[last] if trace.removes_tokens and position - 1 in trace.cut else last
        node = self._append(parent, token, position, trace.changes_at(position))
        if len(trace.cut) and not trace.removes_tokens and trace.queries is None:
            self._marks[node], self._cuts[node] = np.asarray(trace.cut, dtype=np.int64), trace.how
        return node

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
        for added in (self._marks, self._cuts, self.changes):
            while added and next(reversed(added)) >= size:
                added.popitem()
        while self._nodes and next(reversed(self._nodes.values())) >= size:
            self._nodes.popitem()

    def keep(self, leaves: Iterable[int]) -> dict[int, int]:
        """Keep only these nodes and their ancestors, in their order. Return the new number of each."""
        seen = {ROOT}
        for node in leaves:
            while node not in seen:
                seen.add(node)
                node = self.parents[node]
        kept = {node: number for number, node in enumerate(sorted(seen - {ROOT}))}
        self.tokens, self.positions = ([own[node] for node in kept] for own in (self.tokens, self.positions))
        self.parents = [kept.get(self.parents[node], ROOT) for node in kept]
        self._nodes = {
            (kept.get(key[0], ROOT), *key[1:]): kept[node] for key, node in self._nodes.items() if node in kept
        }
        self._marks, self._cuts, self.changes = (
            _renumbered(self._marks, kept),
            _renumbered(self._cuts, kept),
            _renumbered(self.changes, kept),
        )
        return kept

    def repeat(self, node: int) -> int:
        """Add a node that equals this one, which has no marks, so that a later pass computes it again."""
        return self._append(self.parents[node], self.tokens[node], self.positions[node], self.changes.get(node, ()))

    def beginning(self, ids: Sequence[int]) -> list[int]:
        """The nodes of as many of the untouched `ids` as the tree has."""
        path = [ROOT]
        for position, token in enumerate(ids):
            if (node := self._nodes.get((path[-1], int(token), position, ()))) is None:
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

    def _append(self, parent: int, token: int, position: int, changes: Changes) -> int:
        if changes:
            self.changes[len(self)] = changes
        self.parents.append(parent)
        self.tokens.append(token)
        self.positions.append(position)
        return len(self.tokens) - 1


def _renumbered(by_node: dict[int, T], kept: dict[int, int]) -> dict[int, T]:
    return {kept[node]: value for node, value in by_node.items() if node in kept}
