"""Counts the time that a job spends on work for its device, so that its log can tell that from the host's."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

_seconds: Counter[str] = Counter()


@contextmanager
def arithmetic(kind: Literal["model", "fitting"] = "model") -> Iterator[None]:
    started = time.perf_counter()
    yield
    _seconds[kind] += time.perf_counter() - started  # type: ignore[assignment]


def take_seconds(kind: str) -> float:
    """The time of that kind that was counted since the last call."""
    return _seconds.pop(kind, 0)


@contextmanager
def host_work() -> Iterator[None]:
    """Within a block of the model's `arithmetic`, this time does not count as that."""
    started = time.perf_counter()
    yield
    _seconds["model"] -= time.perf_counter() - started  # type: ignore[assignment]
