"""What generation computes on its way, kept so that the answers need not be read a second time."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from anchorprobe.engine.model.arithmetic import require_finite

DecodeStep = tuple[int, int]  # a row, and a step: 0 is the prompt's last token, and n the n-th generated one
Recorded = Mapping[str, Any]  # for each site, a tensor [tokens, width] for each layer, in a list or stacked


@dataclass
class ActivationCache:
    """The activations at `sites`, and the model's rating of the token that it chose, at every step of every row.

    An answer's last token is never fed to the model, unless `wants_last(the answer's tokens)` is true. What is kept
    stays on the model's devices until it is asked for, unless `on_host` is set.
    """

    sites: Sequence[str]
    wants_last: Callable[[list[int]], bool]
    on_host: bool = False
    _passes: list[Recorded] = field(default_factory=list)
    _ratings: list[Tensor] = field(default_factory=list)
    _kept: dict[DecodeStep, int] = field(default_factory=dict)  # its place among the tokens of all passes
    _tokens: int = 0

    def clear(self) -> None:
        self._passes, self._ratings, self._kept, self._tokens = [], [], {}, 0

    def add(self, steps: Sequence[Sequence[DecodeStep]], hidden: Recorded, ratings: Tensor) -> None:
        """Keep one pass: `hidden` [layers, tokens, width] and `ratings` [tokens, 3]. Equal prompts share a token."""
        self._kept |= {step: place for place, same in enumerate(steps, self._tokens) for step in same}
        self._tokens += len(steps)
        self._passes.append(to_host(hidden) if self.on_host else hidden)
        self._ratings.append(ratings)

    def has(self, step: DecodeStep) -> bool:
        return step in self._kept

    def hidden(self, steps: Sequence[DecodeStep]) -> dict[str, Tensor]:
        """For each site, the activations [layers, steps, width] on the CPU."""
        if not (first := self._passes[0]):
            return {}
        places = cache(torch.tensor([self._kept[step] for step in steps], dtype=torch.long, device="cpu").to)

        def gather(site: str, layer: int) -> Tensor:
            tokens = torch.cat([one[site][layer] for one in self._passes])
            return tokens.index_select(0, places(tokens.device))

        return to_host(
            {site: map(partial(gather, site), range(len(first[site]))) for site in first},
            len(next(iter(first.values()))),
        )

    def ratings(self, steps: Sequence[DecodeStep]) -> Tensor:
        """[steps, 3] on the CPU, as from `Engine.read_and_rate`."""
        if len(self._ratings) > 1 or self._ratings[0].device.type != "cpu":
            self._ratings = [torch.cat([part.to(self._ratings[0].device) for part in self._ratings]).cpu()]
        return self._ratings[0][[self._kept[step] for step in steps]]


def to_host(recorded: Mapping[str, Iterable[Tensor]], layers: int = 0) -> dict[str, Tensor]:
    """Each site's layers [tokens, width] as one tensor on the CPU. All sites leave the devices in a single copy.

    A lazy iterable of layers needs their number.
    """
    together = stacked(recorded, layers)
    return {} if together is None else dict(zip(recorded, together.cpu(), strict=True))


def stacked(recorded: Mapping[str, Iterable[Tensor]], layers: int = 0) -> Tensor | None:
    """The same as [sites, layers, tokens, width] on the first layer's device, or None without a site."""
    together = None
    for number, own in enumerate(recorded.values()):
        for layer, values in enumerate(own):
            if together is None:
                together = values.new_empty(len(recorded), layers or len(own), *values.shape)  # type: ignore[arg-type]
            together[number, layer] = values
    if together is not None:
        require_finite(together, "activations")
    return together
