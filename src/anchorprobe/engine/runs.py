"""Attention for a pass that consists of long unbranched runs of nodes, such as a passage or a long answer.

A run sees its ancestors and, causally, itself. So it needs neither tiles of one width nor a mask for each node, and
computes hardly a weight that is not used.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from anchorprobe.engine.tree import TokenTree

SHORTEST_RUN = 32  # on average. Below that, a call for each run costs more than the tiles' padding
BLOCK = 96  # queries in one call. Half of the weights among a block's own tokens are computed in vain


@dataclass(frozen=True)
class Runs:
    rows: list[range]  # of each run, among the pass's nodes
    keys: list[Tensor]  # the nodes that its last one sees

    @classmethod
    def among(cls, tree: TokenTree, nodes: NDArray[np.int64]) -> Self | None:
        """None if the runs are too short."""
        forks = np.flatnonzero(np.array(tree.parents)[nodes[1:]] != nodes[:-1]) + 1
        if len(nodes) < SHORTEST_RUN * (len(forks) + 1):
            return None
        rows = [range(*ends) for ends in pairwise([0, *forks.tolist(), len(nodes)])]
        return cls(rows, [torch.tensor(tree.path(int(nodes[own[-1]])), device="cpu") for own in rows])

    def attend(self, query: Tensor, keys: Tensor, values: Tensor, scale: float, wanted: NDArray[np.bool_]) -> Tensor:
        """Return [nodes, heads, head_dim] from the pass's `query` of that shape, and the buffers of `KeyValues`.

        A block of nodes of which none is `wanted` is left zero.
        """
        (nodes, heads, _), kv_heads = query.shape, keys.shape[1]
        groups, longest = heads // kv_heads, max(map(len, self.keys))
        # Every block's mask is a window on this one.
        mask = query.new_zeros(BLOCK * groups, longest + BLOCK)
        mask[:, longest:] = query.new_full((BLOCK, BLOCK), -torch.inf).triu(1).repeat_interleave(groups, dim=0)
        query = query.unflatten(1, (kv_heads, groups)).transpose(0, 1)
        mixed = query.new_zeros(nodes, kv_heads, groups, values.shape[-1])
        for rows, seen in zip(self.rows, self.keys, strict=True):
            own = [one.index_select(0, seen).transpose(0, 1).contiguous()[None] for one in (keys, values)]
            for first in range(rows.start, rows.stop, BLOCK):
                size, before = min(BLOCK, rows.stop - first), len(seen) - (rows.stop - first)
                if wanted[first : first + size].any():
                    found = scaled_dot_product_attention(
                        query[None, :, first : first + size].flatten(2, 3),
                        own[0][:, :, : before + size],
                        own[1][:, :, : before + size],
                        mask[: size * groups, longest - before : longest + size],
                        scale=scale,
                    )
                    mixed[first : first + size] = found[0].unflatten(1, (size, groups)).transpose(0, 1)
        return mixed.flatten(1, 2)
