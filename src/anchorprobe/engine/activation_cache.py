"""What generation computes on its way, kept so that the answers need not be read a second time."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import chain, repeat
from typing import Any, NamedTuple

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
    layers: Sequence[int] | None = None  # the only ones to keep
    _passes: dict[int, tuple[Recorded, Tensor]] = field(default_factory=dict)  # with their ratings, by number
    _kept: dict[DecodeStep, tuple[int, int]] = field(default_factory=dict)  # its pass, and its place in that

    def add(self, steps: Sequence[Sequence[DecodeStep]], hidden: Recorded, ratings: Tensor) -> None:
        """Keep one pass: `hidden` [layers, tokens, width] and `ratings` [tokens, 3]. Equal prompts share a token."""
        number = next(reversed(self._passes), 0) + 1
        self._kept |= {step: (number, place) for place, same in enumerate(steps) for step in same}
        if self.layers is not None:
            hidden = {site: [own[layer] for layer in self.layers] for site, own in hidden.items()}
        self._passes[number] = to_host(hidden) if self.on_host else hidden, ratings

    def forget(self, rows: Container[int]) -> None:
        """Drop these rows, and free each pass that has no others."""
        self._kept = {step: place for step, place in self._kept.items() if step[0] not in rows}
        needed = {number for number, _ in self._kept.values()}
        self._passes = {number: one for number, one in self._passes.items() if number in needed}

    def move_to_host(self) -> None:
        """Set `on_host`, also for what is kept already."""
        self.on_host = True
        self._passes = {number: (to_host(hidden), ratings) for number, (hidden, ratings) in self._passes.items()}

    def has(self, step: DecodeStep) -> bool:
        return step in self._kept

    def hidden(self, steps: Sequence[DecodeStep]) -> dict[str, Tensor]:
        """For each site, the activations [layers, steps, width] on the CPU."""
        if not (first := next(iter(self._passes.values()))[0]):
            return {}
        places, rows = {next(iter(self._passes)): list[int]()}, defaultdict(list)
        for row, step in enumerate(steps):
            number, place = self._kept[step]
            places.setdefault(number, []).append(place)
            rows[number].append(row)
        order = torch.tensor([row for number in places for row in rows[number]], device="cpu").argsort()
        joined = torch.cat([torch.tensor([*chain(*places.values())], dtype=torch.long, device="cpu"), order])
        sent = cache(lambda device: joined.to(device).split([*map(len, places.values()), len(order)]))

        def gather(site: str, layer: int) -> Tensor:
            passes = [self._passes[number][0][site][layer] for number in places]
            *own, back = sent(passes[0].device)
            return torch.cat(list(map(torch.index_select, passes, repeat(0), own))).index_select(0, back)

        return to_host(
            {site: map(partial(gather, site), range(len(first[site]))) for site in first},
            len(next(iter(first.values()))),
        )

    def ratings(self, steps: Sequence[DecodeStep]) -> Tensor:
        """[steps, 3] on the CPU, as from `Engine.read_and_rate`."""
        if away := {number: one for number, one in self._passes.items() if one[1].device.type != "cpu"}:
            parts = [ratings for _, ratings in away.values()]  # they leave the device in a single copy
            here = torch.cat([part.to(parts[0].device) for part in parts]).cpu().split(list(map(len, parts)))
            self._passes |= {number: (away[number][0], part) for number, part in zip(away, here, strict=True)}
        found = [self._passes[number][1][place] for number, place in map(self._kept.__getitem__, steps)]
        return torch.stack(found) if found else torch.empty(0, 3, device="cpu")


def to_host(recorded: Mapping[str, Iterable[Tensor]], layers: int = 0) -> dict[str, Tensor]:
    """Each site's layers [tokens, width] as one tensor on the CPU. All sites leave the devices in a single copy.

    A lazy iterable of layers needs their number.
    """
    together = stacked(recorded, layers)
    return {} if together is None else {site: own.contiguous() for site, own in together.on_host().items()}


class Stacked(NamedTuple):
    """Several sites side by side, so that they move between devices together."""

    values: Tensor  # [layers, tokens, the sum of the widths]
    widths: dict[str, int]

    def by_site(self) -> dict[str, Tensor]:
        """A view [layers, tokens, width] of each."""
        return dict(zip(self.widths, self.values.split(list(self.widths.values()), -1), strict=True))

    def on_host(self) -> dict[str, Tensor]:
        return self._replace(values=self.values.cpu()).by_site()


def stacked(recorded: Mapping[str, Iterable[Tensor]], layers: int = 0) -> Stacked | None:
    """The same on the first layer's device, or None without a site."""
    together = None
    for layer, parts in enumerate(zip(*recorded.values(), strict=True)):
        if together is None:
            widths = {site: part.shape[-1] for site, part in zip(recorded, parts, strict=True)}
            depth = layers or len(next(iter(recorded.values())))  # type: ignore[arg-type]
            together = Stacked(parts[0].new_empty(depth, *parts[0].shape[:-1], sum(widths.values())), widths)
        for target, part in zip(together.values[layer].split(list(together.widths.values()), -1), parts, strict=True):
            target[:] = part
    if together is not None:
        require_finite(together.values, "activations")
    return together
