"""Counts a job's time in the models' own arithmetic, so that its log can tell that from all the rest."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

_spells: list[float] = []


@contextmanager
def arithmetic() -> Iterator[None]:
    started = time.perf_counter()
    yield
    _spells.append(time.perf_counter() - started)


def take_arithmetic_seconds() -> float:
    """The time that was counted since the last call."""
    seconds = sum(_spells)
    _spells.clear()
    return seconds
