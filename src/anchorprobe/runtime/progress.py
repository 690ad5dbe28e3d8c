"""What a job tells the user while it runs. Both kinds of line also go into its log."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

progress = logging.getLogger(__name__)  # what the job is doing; a later line takes its place
notices = logging.getLogger("anchorprobe.notices")  # what stays on the screen, as every warning does

EVERY_SECONDS = 2.0


@dataclass
class Meter:
    """Counts the rows of a job that works through them a block at a time."""

    total: int
    done: int
    block: int = 0  # the rows that are in work
    _said: float = field(default_factory=time.monotonic)

    def say(self, share_of_block: float = 0) -> None:
        self._said = time.monotonic()
        progress.info("%d/%d rows", self.done + share_of_block * self.block, self.total)


_meter: ContextVar[Meter | None] = ContextVar("meter", default=None)


@contextmanager
def working_on(meter: Meter, rows: int) -> Iterator[None]:
    """Within the block, `advance` moves `meter` through its next `rows`."""
    meter.block, token = rows, _meter.set(meter)
    try:
        yield
    finally:
        _meter.reset(token)
    meter.done += rows
    meter.say()


@contextmanager
def aside() -> Iterator[None]:
    """Within the block, `advance` does nothing: the work is not that of the job's rows."""
    token = _meter.set(None)
    try:
        yield
    finally:
        _meter.reset(token)


def advance(share: float) -> None:
    """Say that this share of the current block is done, unless the last line is recent. Outside a job, do nothing."""
    if (meter := _meter.get()) and time.monotonic() - meter._said >= EVERY_SECONDS:
        meter.say(share)
