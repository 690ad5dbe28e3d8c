"""Rows of stored activations that stay in their files until a device asks for them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import NamedTuple, Self

import torch
from torch import Tensor

Sent = dict[tuple[str, str], Tensor]  # the blocks of one range of layers that are on the GPU, by their `source`


class Part(NamedTuple):
    source: tuple[str, str]  # a file, and the name of a tensor in it
    block: Tensor  # some layers of that tensor, as [layers, vectors, width]
    places: Tensor  # which of its vectors are the rows


@dataclass(frozen=True)
class Vectors:
    """The rows of all `parts`, one after the other, or else those of them that `order` lists.

    A GPU is sent whole blocks, and picks the rows itself. So the views of one site, which lie in the same blocks,
    cost the host one copy if they share `sent`.
    """

    parts: list[Part]
    order: Tensor | None = None
    sent: Sent = field(default_factory=dict)

    @classmethod
    def joined(cls, several: Sequence[Self]) -> Self:
        """The rows of each, one after the other."""
        sizes = [sum(len(part.places) for part in one.parts) for one in several]
        orders = [
            start + (torch.arange(size) if one.order is None else one.order)
            for one, size, start in zip(several, sizes, accumulate(sizes, initial=0), strict=False)
        ]
        return cls([part for one in several for part in one.parts], torch.cat(orders))

    def among(self, rows: Tensor) -> Self:
        """Those that `rows` marks."""
        if self.order is not None:
            return replace(self, order=self.order[rows])
        marks = rows.split([len(part.places) for part in self.parts])
        parts = [part._replace(places=part.places[own]) for part, own in zip(self.parts, marks, strict=True)]
        return replace(self, parts=parts)

    def to(self, device: str) -> Tensor:
        """A new tensor [layers, rows, width], in the stored precision."""
        found = self._on_host() if device == "cpu" else self._on_gpu(device)
        return found if self.order is None else found.index_select(1, self.order.to(device))

    def _on_host(self) -> Tensor:
        sizes, like = [len(part.places) for part in self.parts], self.parts[0].block
        found = like.new_empty(len(like), sum(sizes), like.shape[2])
        for part, target in zip(self.parts, found.split(sizes, dim=1), strict=True):
            for layer, own in zip(part.block, target, strict=True):  # a layer at a time, so that whole rows are copied
                torch.index_select(layer, 0, part.places, out=own)
        return found

    def _on_gpu(self, device: str) -> Tensor:
        for part in self.parts:
            if part.source not in self.sent:
                self.sent[part.source] = part.block.to(device)
        places = torch.cat([part.places for part in self.parts]).to(device)
        each = zip(self.parts, places.split([len(part.places) for part in self.parts]), strict=True)
        return torch.cat([self.sent[part.source].index_select(1, own) for part, own in each], dim=1)
