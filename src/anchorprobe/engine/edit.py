"""A change to a site, as a value."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from operator import index
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from anchorprobe.engine.integers import integers, refuse_mask
from anchorprobe.engine.model.sites import SITES


class Change(NamedTuple):
    """What an edit does, wherever it does it."""

    site: str
    layer: int
    kind: Literal["add", "replace", "remove"]
    vectors: bytes  # in float32. For `remove` there are two: the direction, and what reads how much of it there is
    heads: tuple[int, ...] | None = None  # None is the whole width

    def __call__(self, rows: Tensor, heads: int = 1) -> Tensor:
        """The changed rows [rows, width], worked out in float32. The width has the parts of that many `heads`."""
        vectors, own = (torch.from_numpy(one).to(rows.device) for one in self.within(heads))
        if self.kind == "replace":
            return torch.where(own, vectors.to(rows.dtype), rows)
        shift = vectors if self.kind == "add" else -(rows.float() @ vectors[1])[:, None] * vectors[0]
        return (rows.float() + shift).to(rows.dtype)

    def within(self, heads: int) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
        """The vectors [1 or 2, width], limited to its own among that many `heads`, and the mask [width] of those."""
        vectors = np.frombuffer(self.vectors, np.float32).reshape(1 + (self.kind == "remove"), -1)
        if self.heads is None:
            return vectors.copy(), np.ones(vectors.shape[1], dtype=bool)
        own = np.bincount(self.heads, minlength=heads).astype(bool).repeat(vectors.shape[1] // heads)
        vectors = vectors * own
        if self.kind == "remove" and self.heads:
            if not (overlap := vectors[0] @ vectors[1]):
                raise ValueError("An edit cannot remove a direction that is zero in its heads, or is not read there.")
            vectors[1] /= overlap
        return vectors, own


@dataclass(frozen=True)
class Edit:
    """Changes `site` in one `layer`, by a vector [width]. Give one of `add`, `replace` and `remove`.

    Attributes:
        positions: where it acts. None is every position, and `slice(7, None)` is each from 7 on. Both include tokens
            that are yet to be generated.
        remove: a direction of any length, which is projected out.
        readout: makes that projection oblique: as much of `remove` is taken as leaves nothing for this vector to read.
        heads: at the site `heads`, the query heads that change. The vectors keep the whole width, and only those heads'
            parts of them count. None is all.
    """

    site: str
    layer: int
    positions: Sequence[int] | slice | None = field(default=None, compare=False)
    add: Any = field(default=None, compare=False, repr=False)
    replace: Any = field(default=None, compare=False, repr=False)
    remove: Any = field(default=None, compare=False, repr=False)
    readout: Any = field(default=None, compare=False, repr=False, kw_only=True)
    heads: Sequence[int] | None = field(default=None, compare=False, kw_only=True)
    change: Change = field(init=False, repr=False)
    where: range | frozenset[int] = field(init=False, repr=False)
    width: int = field(init=False, repr=False)

    def __post_init__(self) -> None:
        if self.site not in SITES:
            raise ValueError(f"An edit's site is attn, mlp, resid or heads, and not {self.site!r}.")
        if self.heads is not None:
            if self.site != "heads":
                raise ValueError(f"The site {self.site} has no part for each head. Edit the site heads.")
            vars(self).update(heads=integers("An edit's heads", self.heads))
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
        heads = None if self.heads is None else tuple(sorted(set(self.heads)))
        vars(self).update(change=Change(self.site, index(self.layer), kinds[0], data, heads), width=len(vectors[0]))
        if isinstance(self.positions, int):
            raise ValueError(f"An edit's positions are a list, as in [{self.positions}].")
        if not isinstance(self.positions, slice | None):
            vars(self).update(positions=integers("An edit's positions", self.positions))
        vars(self).update(where=_where(self.positions))

    @property
    def first(self) -> int:
        """The first position that it changes."""
        return self.where.start if isinstance(self.where, range) else min(self.where, default=sys.maxsize)

    def require_within(self, layers: int, heads: int, width: int) -> None:
        """Raise unless it fits a model of that many layers and query heads, whose site has that width."""
        if not 0 <= self.layer < layers:
            raise ValueError(f"The model's layers are 0..{layers - 1}, and an edit names {self.layer}.")
        if self.width != width:
            raise ValueError(
                f"At {self.site}, the model's width is {width}, and an edit's vector has the shape [{self.width}]."
            )
        refuse_mask("An edit's heads", self.heads, heads)
        if outside := [head for head in self.heads or () if not 0 <= head < heads]:
            raise ValueError(f"The model's query heads are 0..{heads - 1}, and an edit names {min(outside)}.")
        if self.remove is not None:
            self.change.within(heads)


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
def editing(
    site: str, modules: Sequence[nn.Module], changes: Mapping[tuple[int, Change], list[int]], heads: int
) -> Iterator[None]:
    """Within the block, the site that one layer's `modules` make up is changed, before any other hook sees it.

    `changes` has the rows, among the batch and sequence axes flattened, of each change and its turn at those rows.
    """
    earlier: list[Tensor] = []

    def apply(total: Tensor) -> Tensor:
        for (_, change), rows in sorted(changes.items(), key=lambda pair: pair[0][0]):
            at = torch.tensor(rows, device=total.device)
            total[at] = change(total[at], heads)
        return total

    def edit_input(module: nn.Module, inputs: Any) -> Any:
        return apply(inputs[0].flatten(0, -2).clone()).view(inputs[0].shape), *inputs[1:]

    def edit(module: nn.Module, inputs: Any, output: Any) -> Any:
        own = output[0] if isinstance(output, tuple) else output
        if len(earlier) < len(modules) - 1:
            earlier.append(own.flatten(0, -2))
            return None
        others = torch.stack(earlier).sum(0) if earlier else None
        total = apply(own.flatten(0, -2).clone() if others is None else own.flatten(0, -2) + others)
        changed = (total if others is None else total - others).view(own.shape)
        return (changed, *output[1:]) if isinstance(output, tuple) else changed

    with ExitStack() as hooks:
        for module in modules:
            if site == "heads":
                hooks.enter_context(module.register_forward_pre_hook(edit_input, prepend=True))
            else:
                hooks.enter_context(module.register_forward_hook(edit, prepend=True))
        yield
