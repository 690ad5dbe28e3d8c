"""Runs a command, and finds the peak of the private memory of all its processes together. Linux only.

Pages of a mapped file do not count, since the system drops them when it needs the room.
"""

import re
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

EVERY_SECONDS = 0.1


def private_gb(pid: int) -> float:
    with suppress(OSError):
        status = Path(f"/proc/{pid}/status").read_text()
        return sum(map(int, re.findall(r"(?:RssAnon|RssShmem|VmSwap):\s*(\d+) kB", status))) * 1024 / 1e9
    return 0


def peak_gb(command: Sequence[object], **options: Any) -> float:
    """A worker counts to its end, also once the process that started it is gone."""
    process, peak, seen, listed = subprocess.Popen(list(map(str, command)), **options), 0.0, set(), 0.0
    while process.poll() is None:
        if time.monotonic() - listed > 0.3:
            with suppress(psutil.Error):
                seen |= {one.pid for one in psutil.Process(process.pid).children(recursive=True)}
            seen, listed = set(filter(psutil.pid_exists, seen)), time.monotonic()
        peak = max(peak, sum(map(private_gb, [process.pid, *seen])))
        time.sleep(EVERY_SECONDS)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return peak


if __name__ == "__main__":
    started = time.monotonic()
    peak = peak_gb(sys.argv[1:])
    print(f"Peak of private memory: {peak:.2f} GB. Minutes: {(time.monotonic() - started) / 60:.1f}.")
