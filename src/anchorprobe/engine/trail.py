"""What generation computes on its way, kept so that the answers need not be read a second time."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

Spot = tuple[int, int]  # a row, and a step: 0 is the prompt's last token, and n the n-th generated one


@dataclass
class Trail:
    """The activations at `sites`, and the model's rating of the token that it chose, at every step of every row.

    An answer's last token is never fed to the model, unless `wants_last(the answer's tokens)` is true.
    """

    sites: Sequence[str]
    wants_last: Callable[[list[int]], bool]
    _passes: list[dict[str, Tensor]] = field(default_factory=list)
    _ratings: list[Tensor] = field(default_factory=list)
    _kept: dict[Spot, tuple[int, int]] = field(default_factory=dict)  # in which pass, and where in it

    def clear(self) -> None:
        self._passes, self._ratings, self._kept = [], [], {}

    def add(self, spots: Sequence[Sequence[Spot]], hidden: dict[str, Tensor], ratings: Tensor) -> None:
        """Keep one pass: `hidden` [layers, tokens, width] and `ratings` [tokens, 3]. Equal prompts share a token."""
        self._kept |= {spot: (len(self._passes), slot) for slot, same in enumerate(spots) for spot in same}
        self._passes.append(hidden)
        self._ratings.append(ratings)

    def has(self, spot: Spot) -> bool:
        return spot in self._kept

    def hidden(self, spots: Sequence[Spot]) -> dict[str, Tensor]:
        """For each site, the activations [layers, spots, width]."""
        wanted = defaultdict(list)
        for place, spot in enumerate(spots):
            number, slot = self._kept[spot]
            wanted[number].append((place, slot))
        found = {site: some.new_empty(len(some), len(spots), some.shape[2]) for site, some in self._passes[0].items()}
        for number, pairs in wanted.items():
            places, slots = map(list, zip(*pairs, strict=True))
            for site, values in self._passes[number].items():
                found[site][:, places] = values[:, slots]
        return found

    def ratings(self, spots: Sequence[Spot]) -> Tensor:
        """[spots, 3], as from `Engine.read_and_rate`."""
        return torch.stack([self._ratings[number][slot] for number, slot in map(self._kept.__getitem__, spots)])
