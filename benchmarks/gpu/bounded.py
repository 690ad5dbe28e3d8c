"""Runs a command for a limited time."""

import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

GRACE_SECONDS = 10


def run_within(command: Sequence[str | Path], seconds: float) -> int | None:
    """Return its exit status, or None if it had to be stopped.

    The processes that it has started are killed a little before it is, so it can still sum up a study that was cut off.
    """
    grace = min(GRACE_SECONDS, seconds / 2)
    with subprocess.Popen(command) as process:
        try:
            return process.wait(seconds - grace)
        except subprocess.TimeoutExpired:
            _kill_descendants(process.pid)
            with suppress(subprocess.TimeoutExpired):
                process.wait(grace)
            return None
        finally:
            if process.poll() is None:
                _kill_descendants(process.pid)
                process.kill()


def _kill_descendants(pid: int) -> None:
    """A study's workers may not be among them, but they end when Snakemake does."""
    for process in psutil.Process(pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            process.kill()
