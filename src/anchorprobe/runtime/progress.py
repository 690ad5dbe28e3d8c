"""What a job tells the user while it runs. Both kinds of line also go into its log."""

import logging
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

progress = logging.getLogger(__name__)  # what the job is doing; a later line takes its place
notices = logging.getLogger("anchorprobe.notices")  # what stays on the screen, as every warning does

EVERY_SECONDS = 2.0
Item = TypeVar("Item")
_said = time.monotonic()


def wait_anew() -> None:
    """No line is due for a while, so work that ends before then says nothing."""
    global _said
    _said = time.monotonic()


def _say(message: str, *values: object) -> None:
    wait_anew()
    progress.info(message, *values)


def _is_due() -> bool:
    return time.monotonic() - _said >= EVERY_SECONDS


def counted(items: Collection[Item], name: str) -> Iterator[Item]:
    """Yield the items, and say now and then which one is in work, as in "run 3 of 40"."""
    for number, item in enumerate(items, 1):
        if _is_due():
            _say("%s %d of %d", name, number, len(items))
        yield item


@dataclass
class Meter:
    """Counts the rows of a job that works through them a block at a time."""

    total: int
    done: int
    block: int = 0  # the rows that are in work

    def say(self, share_of_block: float = 0) -> None:
        _say("%d/%d rows", self.done + share_of_block * self.block, self.total)


def _say_share(share: float) -> None:
    _say("%.0f%% of a call of the model", 100 * share)


_on_advance: ContextVar[Callable[[float], None]] = ContextVar("on_advance", default=_say_share)


@contextmanager
def _advancing(report: Callable[[float], None]) -> Iterator[None]:
    token = _on_advance.set(report)
    try:
        yield
    finally:
        _on_advance.reset(token)


@contextmanager
def working_on(meter: Meter, rows: int) -> Iterator[None]:
    """Within the block, `advance` moves `meter` through its next `rows`."""
    meter.block = rows
    with _advancing(meter.say):
        yield
    meter.done += rows
    meter.say()


@contextmanager
def aside() -> Iterator[None]:
    """Within the block, `advance` does nothing: the work is not that of the job's rows."""
    with _advancing(lambda share: None):
        yield


def advance(share: float) -> None:
    """Say that this share of the model's call is done, in rows if a meter counts them, unless a line is recent."""
    if _is_due():
        _on_advance.get()(share)
