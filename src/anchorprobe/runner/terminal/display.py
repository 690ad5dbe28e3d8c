"""Shows a `Board`: as one live picture in a terminal, and as a line now and then in a pipe."""

import re
import sys
import threading
from collections.abc import Sequence
from datetime import timedelta
from typing import ClassVar, TextIO

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from anchorprobe.runner.interrupt import interrupted
from anchorprobe.runner.terminal.board import Board, Entry

TICK_SECONDS = 0.5
MOST_JOBS = 12  # on the screen
PIPE_STEP = 0.05  # a pipe gets a line for each such share of the work
PIPE_SECONDS = 15, 600  # and one after a tenth of the time so far without any, but within these bounds


class Display:
    """The logger plugin makes one and tells it of the jobs. The workflow finds it in `current`, and adds a board."""

    current: ClassVar["Display | None"] = None

    def __init__(self, console: Console | None = None) -> None:
        self._console = console or Console(highlight=False, markup=False, emoji=False)
        self._live = Live(console=self._console, auto_refresh=False, transient=True, redirect_stderr=False)
        self._lock, self._closed = threading.RLock(), threading.Event()
        self._last_words: list[tuple[str, TextIO]] = []
        self._said = 0, 0.0  # to a pipe: the step, and when
        self.board: Board | None = None
        self.explained = False  # whether a failure has been shown with its cause

    def show(self, board: Board) -> None:
        self.board = board
        if self._console.is_interactive:
            self._live.start()
        threading.Thread(target=self._tick_until_closed, daemon=True).start()

    def started(self, log: str) -> None:
        with self._lock:
            if self.board:
                self.board.start(log)

    def ended(self, log: str, done: bool) -> None:
        with self._lock:
            if not self.board:
                return
            self.say(*self.board.stop(log, done))
            failed = not done and not interrupted.is_set()
            if failed and (entry := self.board.entries.get(log)) and entry.logged and not entry.logged.finished:
                if not entry.logged.cause and interrupted.wait(1):  # Ctrl-C may reach a job before this process
                    return
                self.explained |= bool(entry.logged.cause)
                cause = entry.logged.cause or "The job ended without a word."
                self.say(f"Error: {cause}", f"  It stopped {entry.title}, whose log is {log}")

    def say(self, *lines: str) -> None:
        """Print lines that stay. Text from a question or a file's name cannot steer the terminal."""
        for line in map(_printable, lines):
            style = "red" if line.startswith("Error") else "yellow" if "Warning:" in line else ""
            self._console.print(Text(line, style), soft_wrap=True)

    def say_last(self, text: str, file: TextIO) -> None:
        """Print this after the picture has gone."""
        self._last_words.append((text, file))

    def close(self, errors: Sequence[str] = ()) -> None:
        with self._lock:
            self._closed.set()
            self._live.stop()
        self._last_words[:0] = [(text, sys.stderr) for text in errors]
        while self._last_words:
            text, file = self._last_words.pop(0)
            sys.stdout.flush()
            print(_printable(text), file=file, flush=True)

    def tick(self) -> None:
        with self._lock:
            if not self.board or self._closed.is_set():
                return
            self.say(*self.board.news())
            share, left = self.board.progress()
            elapsed, step = self.board.elapsed, int(share / PIPE_STEP)
            summary = f"{share:4.0%}  {_clock(elapsed)} so far, {about(left)} left"
            patience = min(max(PIPE_SECONDS[0], elapsed / 10), PIPE_SECONDS[1])
            if self._console.is_interactive:
                self._live.update(self._picture(self.board, share, summary), refresh=True)
            elif elapsed - self._said[1] > (5 if step > self._said[0] else patience):
                self._said = max(step, self._said[0]), elapsed
                self.say("; ".join([summary, *map(_with_its_progress, self.board.working[:3])]))

    def _tick_until_closed(self) -> None:
        while not self._closed.wait(TICK_SECONDS):
            self.tick()

    def _picture(self, board: Board, share: float, summary: str) -> RenderableType:
        done = sum(entry.done for entry in board.entries.values())
        top = Table.grid(padding=(0, 1))
        top.add_row(ProgressBar(1, share, width=20), f"{summary}; {done} of {len(board.entries)} jobs")
        jobs, working = Table.grid(padding=(0, 2)), board.working
        for style in ("dim", "", "dim"):
            jobs.add_column(style=style, no_wrap=True, overflow="ellipsis")
        for entry in working[:MOST_JOBS]:
            doing = _printable(entry.logged.doing if entry.logged else "")
            jobs.add_row(f"  {_clock(board.elapsed - entry.since)}", Text(entry.title), Text(doing))
        more = {"more at work": max(0, len(working) - MOST_JOBS), "waiting to begin": board.waiting}
        return Group(top, jobs, *(Text(f"  {count} {what}", "dim") for what, count in more.items() if count))


def _with_its_progress(entry: Entry) -> str:
    return f"{entry.title} ({entry.logged.doing})" if entry.logged and entry.logged.doing else entry.title


def about(seconds: float) -> str:
    """A duration, no more exactly than an estimate deserves."""
    if seconds < 55:
        return f"about {max(10, round(seconds, -1)):.0f} s"
    return f"about {seconds / 60:.0f} min" if seconds < 90 * 60 else f"about {seconds / 3600:.1f} h"


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=int(seconds))).removeprefix("0:")


def _printable(text: str) -> str:
    encoding = sys.stdout.encoding or "utf-8"
    return re.sub(r"[\0-\x08\x0b-\x1f\x7f-\x9f]", "?", text).encode(encoding, "backslashreplace").decode(encoding)
