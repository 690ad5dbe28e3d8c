"""Lets the calls of several threads share a batch, which costs little more than one of them."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from threading import RLock, active_count
from typing import Generic, TypeVar

Given = TypeVar("Given")
Result = TypeVar("Result")

# Those that wait begin after a pause in which no call came. It is a share of the last batch's time, since threads
# come farther apart on a slow or busy machine.
PAUSE_SHARE, SHORTEST_PAUSE, LONGEST_PAUSE = 0.03, 0.003, 0.1
MOST_PAUSES, FEWEST_SECONDS = 10, 0.1  # while calls keep coming, the first waits for the longer of these
GLANCE = 0.05  # seconds between a waiting call's looks at whether another thread has served it


@dataclass(eq=False)
class _Call(Generic[Given, Result]):
    given: Given
    kind: object
    rows: int
    result: Result | None = None
    taken: bool = False  # into a batch. If that gave it no result, it runs alone


@dataclass
class Batcher(Generic[Given, Result]):
    """The thread that gets the `lock` does the work of all calls that wait with the same kind, up to `most_rows`."""

    lock: "RLock"
    most_rows: int
    _waiting: list[_Call[Given, Result]] = field(default_factory=list)
    _coming: list[None] = field(default_factory=list)  # an item for each call that is being prepared
    _pause: float = SHORTEST_PAUSE  # in seconds

    @contextmanager
    def expecting(self) -> Iterator[None]:
        """Prepare a call within this block, and a batch that is about to begin waits for it."""
        self._coming.append(None)
        try:
            yield
        finally:
            self._coming.pop()

    def run(self, work: Callable[[list[Given]], list[Result]], given: Given, kind: object, rows: int) -> Result:
        """What `work([given])` gives. If a shared batch fails, each thread runs its own call, for its own error."""
        self._waiting.append(call := _Call[Given, Result](given, kind, rows))
        try:
            self._let_others_come()
            while call.result is None:
                if self.lock.acquire(timeout=GLANCE):
                    try:
                        self._serve(work, call)
                    finally:
                        self.lock.release()
            return call.result
        finally:
            self._waiting.remove(call)

    def _let_others_come(self) -> None:
        """Else the first of several calls that come together would have a batch to itself."""
        latest = time.monotonic() + max(MOST_PAUSES * self._pause, FEWEST_SECONDS)
        while active_count() > 1 and time.monotonic() < latest:
            before = len(self._waiting)
            time.sleep(self._pause)
            if len(self._waiting) <= before and not self._coming:
                return

    def _serve(self, work: Callable[[list[Given]], list[Result]], own: _Call[Given, Result]) -> None:
        if own.result is not None:
            return
        calls, started = self._batch_of(own), time.perf_counter()
        for call in calls:
            call.taken = True
        if len(calls) > 1:
            with suppress(Exception):
                for call, result in zip(calls, work([call.given for call in calls]), strict=True):
                    call.result = result
        if own.result is None:
            (own.result,) = work([own.given])
        self._pause = min(max(SHORTEST_PAUSE, PAUSE_SHARE * (time.perf_counter() - started)), LONGEST_PAUSE)

    def _batch_of(self, own: _Call[Given, Result]) -> list[_Call[Given, Result]]:
        calls, room = [own], self.most_rows - own.rows
        for call in [] if own.taken else list(self._waiting):
            if call is not own and not call.taken and call.kind == own.kind and call.rows <= room:
                calls.append(call)
                room -= call.rows
        return calls
