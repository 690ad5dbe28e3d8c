"""What generation computes on its way, kept so that the answers need not be read a second time."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

DecodeStep = tuple[int, int]  # a row, and a step: 0 is the prompt's last token, and n the n-th generated one


@dataclass
class ActivationCache:
    """The activations at `sites`, and the model's rating of the token that it chose, at every step of every row.

    An answer's last token is never fed to the model, unless `wants_last(the answer's tokens)` is true.
    """

    sites: Sequence[str]
    wants_last: Callable[[list[int]], bool]
    _passes: list[dict[str, Tensor]] = field(default_factory=list)
    _ratings: list[Tensor] = field(default_factory=list)
    _kept: dict[DecodeStep, tuple[int, int]] = field(default_factory=dict)  # in which pass, and where in it

    def clear(self) -> None:
        self._passes, self._ratings, self._kept = [], [], {}

    def add(self, step_ids: Sequence[Sequence[DecodeStep]], hidden: dict[str, Tensor], ratings: Tensor) -> None:
        """Keep one pass: `hidden` [layers, tokens, width] and `ratings` [tokens, 3]. Equal prompts share a token."""
        self._kept |= {step_id: (len(self._passes), slot) for slot, same in enumerate(step_ids) for step_id in same}
        self._passes.append(hidden)
        self._ratings.append(ratings)

    def has(self, step_id: DecodeStep) -> bool:
        return step_id in self._kept

    def hidden(self, step_ids: Sequence[DecodeStep]) -> dict[str, Tensor]:
        """For each site, the activations [layers, step_ids, width]."""
        wanted = defaultdict(list)
        for place, step_id in enumerate(step_ids):
            number, slot = self._kept[step_id]
            wanted[number].append((place, slot))
        found = {
            site: some.new_empty(len(some), len(step_ids), some.shape[2]) for site, some in self._passes[0].items()
        }
        for number, pairs in wanted.items():
            places, slots = map(list, zip(*pairs, strict=True))
            for site, values in self._passes[number].items():
                found[site][:, places] = values[:, slots]
        return found

    def ratings(self, step_ids: Sequence[DecodeStep]) -> Tensor:
        """[step_ids, 3], as from `Engine.read_and_rate`."""
        return torch.stack([self._ratings[number][slot] for number, slot in map(self._kept.__getitem__, step_ids)])
