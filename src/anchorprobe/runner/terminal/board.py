"""Where a running study stands: its jobs, what their logs say, and how long the rest will take."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from anchorprobe.runner.terminal.joblog import Logged, read_log

TRUSTED_SECONDS = 30  # the estimate of the machine's speed counts as much as this long of watching it


@dataclass
class Entry:
    """One job."""

    title: str
    seconds: Callable[[], float]  # an estimate, which improves once the questions are known
    announcement: str = ""  # printed when it has finished
    earlier_log: int | None = None  # the date of a log that an earlier run has left
    logged: Logged | None = None
    since: float = 0.0  # when its log appeared
    done: bool = False
    told: set[str] = field(default_factory=set)


class Board:
    """`entries` are by the paths of the jobs' logs. Those are all that it reads, so it also follows a cluster."""

    def __init__(self, entries: Mapping[str, Entry], clock: Callable[[], float] = time.monotonic) -> None:
        self.entries, self._clock, self._began = entries, clock, clock()
        self._started: dict[str, Entry] = {}
        for log, entry in entries.items():
            entry.earlier_log = _date(log)

    @property
    def elapsed(self) -> float:
        return self._clock() - self._began

    @property
    def working(self) -> list[Entry]:
        return [entry for entry in self._started.values() if entry.logged and not entry.logged.finished]

    @property
    def waiting(self) -> int:
        """How many jobs have been submitted, and have not begun."""
        return sum(not entry.logged for entry in self._started.values())

    def start(self, log: str) -> None:
        if entry := self.entries.get(log):
            self._started[log], entry.logged = entry, None

    def stop(self, log: str, done: bool) -> list[str]:
        """Take the job off the board, and return what it has yet to tell."""
        if not (entry := self._started.pop(log, None)):
            return []
        news, entry.done = list(self._read(log, entry)), done
        entry.earlier_log = _date(log)  # a retry writes a new one
        return news + [entry.announcement] * bool(done and entry.announcement)

    def news(self) -> list[str]:
        """Read the running jobs' logs, and return the notices that are new."""
        return [line for log, entry in self._started.items() for line in self._read(log, entry)]

    def progress(self) -> tuple[float, float]:
        """The share of the work that is done, and the seconds that are left."""
        total = done = 0.0
        for entry in self.entries.values():
            seconds, logged = entry.seconds(), entry.logged
            total += seconds
            if entry.done or (logged and logged.finished):
                done += seconds
            elif logged:
                done += seconds * min(0.9, logged.share or (self.elapsed - entry.since) / (2 * seconds))
        speed = (done + TRUSTED_SECONDS) / (self.elapsed + TRUSTED_SECONDS)
        return done / total if total else 1, (total - done) / speed

    def _read(self, log: str, entry: Entry) -> Iterator[str]:
        if _date(log) != entry.earlier_log:
            with suppress(OSError):
                entry.since, entry.logged = entry.since if entry.logged else self.elapsed, read_log(Path(log))
        for notice in entry.logged.notices if entry.logged else ():
            if notice not in entry.told:
                entry.told.add(notice)
                yield f"{entry.title}: {notice}"


def _date(log: str) -> int | None:
    with suppress(OSError):
        return Path(log).stat().st_mtime_ns
    return None
