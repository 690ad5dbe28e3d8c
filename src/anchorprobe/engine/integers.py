"""Reads token ids, positions, layers and heads in whatever kind of sequence they come."""

from collections.abc import Iterable, Sequence
from operator import index
from typing import Any

import numpy as np


def integers(name: str, given: Any, batched: bool = False) -> Sequence[int]:
    """`given` as plain integers. A tensor's elements hash by identity, so no set or dict would find them.

    It may be what `nonzero` returns in torch or NumPy or, if `batched`, a batch of one. `name` is for the message.
    """
    if isinstance(given, range) or (isinstance(given, list | tuple) and set(map(type, given)) <= {int}):
        return given
    if isinstance(given, tuple) and len(given) == 1 and getattr(given[0], "ndim", 0) == 1:
        given = given[0]
    if isinstance(given, str | bytes | dict) or not isinstance(given := _plain(given), Iterable):
        raise ValueError(f"{name} must be a sequence of integers, as in [5], and is {given!r:.60}.")
    values = list(map(_plain, given))
    if batched and len(values) == 1 and isinstance(values[0], list):
        values = values[0]
    values = [one[0] if isinstance(one, list) and len(one) == 1 else one for one in values]
    if any(isinstance(one, bool | np.bool_) for one in values):
        raise ValueError(_mask(name))
    try:
        return list(map(index, values))
    except TypeError:
        raise ValueError(f"{name} must be a flat sequence of integers, and is {values!r:.60}.") from None


def refuse_mask(name: str, values: Sequence[int] | None, length: int) -> None:
    """Raise if the values are zeros and ones, as many as there are places to choose from."""
    if values is not None and len(values) == length > 2 and set(values) == {0, 1}:
        raise ValueError(_mask(name))


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def _mask(name: str) -> str:
    return f"{name} must be integers that count from 0, and is a mask. Give its places, as from `mask.nonzero()`."
