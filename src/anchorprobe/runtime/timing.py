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


def arithmetic_seconds() -> float:
    return sum(_spells)
