"""A change to the output of a site, as a value."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from operator import index
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from anchorprobe.engine.integers import integers


class Change(NamedTuple):
    """What an edit does, wherever it does it."""

    site: str
    layer: int
    kind: Literal["add", "replace", "remove"]
    vectors: bytes  # in float32. For `remove` there are two: the direction, and what reads how much of it there is

    def __call__(self, rows: Tensor) -> Tensor:
        """The changed rows [rows, width], worked out in float32."""
        vectors = torch.tensor(np.frombuffer(self.vectors, np.float32), device=rows.device).view(-1, rows.shape[1])
        if self.kind == "replace":
            return vectors.expand_as(rows).to(rows.dtype)
        shift = vectors if self.kind == "add" else -(rows.float() @ vectors[1])[:, None] * vectors[0]
        return (rows.float() + shift).to(rows.dtype)


@dataclass(frozen=True)
class Edit:
    """Changes the output of `site` in one `layer`, by a vector [width]. Give one of `add`, `replace` and `remove`.

    Attributes:
        positions: where it acts. None is every position, and `slice(7, None)` is each from 7 on. Both include tokens
            that are yet to be generated.
        remove: a direction of any length, which is projected out.
        readout: makes that projection oblique: as much of `remove` is taken as leaves nothing for this vector to read.
    """

    site: str
    layer: int
    positions: Sequence[int] | slice | None = field(default=None, compare=False)
    add: Any = field(default=None, compare=False, repr=False)
    replace: Any = field(default=None, compare=False, repr=False)
    remove: Any = field(default=None, compare=False, repr=False)
    readout: Any = field(default=None, compare=False, repr=False, kw_only=True)
    change: Change = field(init=False, repr=False)
    where: range | frozenset[int] = field(init=False, repr=False)
    width: int = field(init=False, repr=False)

    def __post_init__(self) -> None:
        if self.site not in ("attn", "mlp", "resid"):
            raise ValueError(f"An edit's site is attn, mlp or resid, and not {self.site!r}.")
        kinds: list[Any] = [kind for kind in ("add", "replace", "remove") if getattr(self, kind) is not None]
        if len(kinds) != 1 or (self.readout is not None and self.remove is None):
            raise ValueError("Give an edit exactly one of add, replace and remove, and a readout only with remove.")
        vectors = [_vector(kinds[0], getattr(self, kinds[0]))]
        if self.remove is not None:
            readout = vectors[0] if self.readout is None else _vector("readout", self.readout)
            if readout.shape != vectors[0].shape or not (overlap := readout @ vectors[0]):
                raise ValueError("An edit cannot remove a direction that is zero, or that its readout does not read.")
            vectors = [vectors[0] / (length := vectors[0].norm()), readout * length / overlap]
        data = torch.cat(vectors).float().numpy().tobytes()
        vars(self).update(change=Change(self.site, index(self.layer), kinds[0], data), width=len(vectors[0]))
        if isinstance(self.positions, int):
            raise ValueError(f"An edit's positions are a list, as in [{self.positions}].")
        if not isinstance(self.positions, slice | None):
            vars(self).update(positions=integers("An edit's positions", self.positions))
        vars(self).update(where=_where(self.positions))

    @property
    def first(self) -> int:
        """The first position that it changes."""
        return self.where.start if isinstance(self.where, range) else min(self.where, default=sys.maxsize)


def _vector(name: str, given: Any) -> Tensor:
    vector = torch.as_tensor(given if isinstance(given, Tensor) else np.array(given)).detach().cpu().double()
    if vector.ndim != 1 or not vector.isfinite().all():
        raise ValueError(f"An edit's {name} must be a finite vector [width], and has the shape {list(vector.shape)}.")
    return vector


def _where(positions: Sequence[int] | slice | None) -> range | frozenset[int]:
    if positions is None:
        return range(sys.maxsize)
    if isinstance(positions, slice):
        if min(positions.start or 0, positions.stop or 0, positions.step or 0) < 0:
            raise ValueError(f"An edit's positions count up from 0, and are {positions}.")
        return range(sys.maxsize)[positions]
    return frozenset(positions)


@contextmanager
def editing(modules: Sequence[nn.Module], changes: Mapping[tuple[int, Change], list[int]]) -> Iterator[None]:
    """Within the block, the sum of the modules' outputs is changed, before any other hook sees it.

    `changes` has the rows, among the batch and sequence axes flattened, of each change and its turn at those rows.
    """
    earlier: list[Tensor] = []

    def edit(module: nn.Module, inputs: Any, output: Any) -> Any:
        own = output[0] if isinstance(output, tuple) else output
        if len(earlier) < len(modules) - 1:
            earlier.append(own.flatten(0, -2))
            return None
        others = torch.stack(earlier).sum(0) if earlier else None
        total = own.flatten(0, -2).clone() if others is None else own.flatten(0, -2) + others
        for (_, change), rows in sorted(changes.items(), key=lambda pair: pair[0][0]):
            at = torch.tensor(rows, device=total.device)
            total[at] = change(total[at])
        changed = (total if others is None else total - others).view(own.shape)
        return (changed, *output[1:]) if isinstance(output, tuple) else changed

    with ExitStack() as hooks:
        for module in modules:
            hooks.enter_context(module.register_forward_hook(edit, prepend=True))
        yield
