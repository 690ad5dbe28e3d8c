"""What can be asked of the engine: a sequence, where to read it, and what to cut, rescale or edit in it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from anchorprobe.engine.edit import Change, Edit
from anchorprobe.engine.integers import integers, refuse_mask

_ALWAYS = ("ids", "read", "cut")


class Cut(NamedTuple):
    """How attention is cut, whatever the tokens."""

    renormalise: bool
    layers: frozenset[int] | None  # None is all
    heads: frozenset[int] | None
    pairs: frozenset[tuple[int, int]] | None  # (layer, head), in the place of `heads`

    def heads_in(self, layer: int, heads: int) -> frozenset[int]:
        """Those of a model's `heads` that are cut in the layer."""
        if self.layers is not None and layer not in self.layers:
            return frozenset()
        if self.pairs is not None:
            return frozenset(head for own, head in self.pairs if own == layer)
        return frozenset(range(heads)) if self.heads is None else self.heads


@dataclass(frozen=True)
class Trace:
    """One sequence to run through the model, and what to do with it. Positions, layers and heads count from 0.

    Each may be any sequence of integers, such as a tensor. A mask is refused.

    Attributes:
        ids: the token ids.
        read: the positions whose activations are wanted.
        cut: the positions that later tokens may not attend to. A token always sees itself.
        renormalise: if true, the cut comes before the softmax, and the other weights grow to sum to 1 again. If false,
            it comes after: the cut weights become zero, and the others stay.
        layers: the layers in which the cut holds. None is all, here and below.
        heads: the query heads in which it holds, in each of those layers; or a mapping from a layer to its own.
        queries: the positions that lose sight of the cut ones.
        edits: changes to sites. Several at one place act in this order.
    """

    ids: Sequence[int]
    read: Sequence[int]
    cut: Sequence[int] = ()
    renormalise: bool = True
    layers: Sequence[int] | None = None
    heads: Sequence[int] | Mapping[int, Sequence[int]] | None = None
    queries: Sequence[int] | None = None
    edits: Sequence[Edit] = ()

    def __post_init__(self) -> None:
        plain: dict[str, Any] = {name: integers(name, getattr(self, name), name == "ids") for name in _ALWAYS}
        for name in ("layers", "heads", "queries"):
            if isinstance(given := getattr(self, name), Mapping) and name == "heads":
                layers = integers("The layers in heads", list(given))
                plain[name] = {layer: integers(name, own) for layer, own in zip(layers, given.values(), strict=True)}
            elif given is not None:
                plain[name] = integers(name, given)
        vars(self).update(plain, edits=tuple(self.edits) if isinstance(self.edits, Iterator) else self.edits)
        refuse_mask("cut", self.cut, len(self.ids))
        refuse_mask("queries", self.queries, len(self.ids))
        queries = () if self.queries is None else self.queries
        if len(self.read) == 0 or not all(0 <= p < len(self.ids) for p in (*self.read, *self.cut, *queries)):
            raise ValueError(
                f"A trace reads at least one position, and all its positions lie in 0..{len(self.ids) - 1}; "
                f"got read={list(self.read)}, cut={list(self.cut)}, queries={list(queries)}."
            )
        if isinstance(self.edits, Edit) or not all(isinstance(edit, Edit) for edit in self.edits):
            raise ValueError("A trace's edits are a list of Edit.")
        for edit in self.edits:
            refuse_mask(
                "An edit's positions", None if isinstance(edit.positions, slice) else edit.positions, len(self.ids)
            )
        listed = (at for edit in self.edits if isinstance(edit.where, frozenset) for at in edit.where)
        if outside := [at for at in listed if not 0 <= at < len(self.ids)]:
            raise ValueError(f"The trace's positions are 0..{len(self.ids) - 1}, and an edit names {min(outside)}.")

    def changes_at(self, position: int) -> tuple[Change, ...]:
        return tuple(edit.change for edit in self.edits if position in edit.where)

    @cached_property
    def how(self) -> Cut:
        layers = None if self.layers is None else frozenset(self.layers)
        if isinstance(self.heads, Mapping):
            pairs = frozenset((layer, head) for layer, heads in self.heads.items() for head in heads)
            return Cut(self.renormalise, layers, None, pairs)
        return Cut(self.renormalise, layers, None if self.heads is None else frozenset(self.heads), None)

    @cached_property
    def blind(self) -> tuple[int, ...]:
        """The positions that lose sight of a token, up to the last one that is read."""
        if not len(self.cut) or frozenset() in self.how[1:]:
            return ()
        later = range(min(self.cut) + 1, max(self.read) + 1)
        return tuple(later if self.queries is None else sorted({at for at in self.queries if at in later}))

    @property
    def removes_tokens(self) -> bool:
        """Whether the cut tokens might as well not be there."""
        return self.renormalise and self.layers is None and self.heads is None and self.queries is None

    @property
    def first(self) -> int:
        """The first position that is read, cut or edited. All before it is as in the untouched sequence."""
        return min([*self.read, *self.cut, *(edit.first for edit in self.edits)])

    def require_within(self, layers: int, heads: int) -> None:
        """Raise unless a model of that many layers and query heads has all that the trace's cut names."""
        refuse_mask("layers", self.layers, layers)
        for own in self.heads.values() if isinstance(self.heads, Mapping) else [self.heads]:
            refuse_mask("heads", own, heads)
        pairs = self.how.pairs or ()
        for name, count, named in [
            ("layers", layers, [*(self.how.layers or ()), *(layer for layer, _ in pairs)]),
            ("query heads", heads, [*(self.how.heads or ()), *(head for _, head in pairs)]),
        ]:
            if outside := [number for number in named if not 0 <= number < count]:
                raise ValueError(f"The model's {name} are 0..{count - 1}, and a trace names {min(outside)}.")


@dataclass(frozen=True)
class Flow:
    """One sequence, and a set of its attention weights to rescale: from each of `queries` to the earlier `keys`.

    `ids` are the token ids. `keys` and `queries` are positions, and `read` is the one whose activation is wanted.
    """

    ids: Sequence[int]
    read: int  # the last position that is run
    keys: Sequence[int]
    queries: Sequence[int]

    @property
    def fork(self) -> int:
        """The first position that rescaling can change: the first query, or `read` if that comes earlier."""
        return min([*self.queries, self.read])


def shared_prefix(traces: Sequence[Trace]) -> list[int]:
    """Return the token ids that all traces begin with, up to the first that any of them reads, cuts or edits."""
    limit = min(trace.first for trace in traces)
    heads = [list(trace.ids[:limit]) for trace in traces]
    first, last = min(heads), max(heads)
    return first[: next((i for i in range(limit) if first[i] != last[i]), limit)]
