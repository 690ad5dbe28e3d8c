"""Samples the Python stack of every job of a study. Each process runs this file at its start if it is on PYTHONPATH.

Jobs run in workers that outlast them, so no profiler can be put around a job's command. But whichever process does a
job opens its log first, and writes "Finished:" there last, and the samples are taken between the two.
"""

import logging
import os
import sys
import threading
import time
from collections import Counter
from pathlib import Path
from types import FrameType
from typing import Any

INTERVAL_SECONDS, SAVE_SECONDS = 0.01, 1


class SampledLog(logging.FileHandler):
    """For results/logs/RULE/JOB.log, it writes RULE.JOB.folded into the folder that ANCHORPROBE_STACKS names."""

    def __init__(self, filename: Any, *given: Any, **options: Any) -> None:
        super().__init__(filename, *given, **options)
        self._ended, self._sampler = threading.Event(), None
        if job := self.baseFilename.partition("/results/logs/")[2].removesuffix(".log"):
            file = Path(os.environ["ANCHORPROBE_STACKS"], f"{job.replace('/', '.')}.folded")
            self._sampler = threading.Thread(target=self._sample, args=[threading.get_ident(), file], daemon=True)
            self._sampler.start()

    def emit(self, record: logging.LogRecord) -> None:
        if self._sampler and str(record.msg).startswith("Finished:"):
            self._ended.set()
            self._sampler.join()
        super().emit(record)

    def _sample(self, thread: int, file: Path) -> None:
        """A sample weighs the time since the one before, since a call that holds the interpreter's lock delays it."""
        seconds: Counter[str] = Counter()
        sampled = saved = time.monotonic()
        while not self._ended.wait(INTERVAL_SECONDS):
            now = time.monotonic()
            seconds[_folded(sys._current_frames().get(thread))] += now - sampled
            sampled = now
            if now - saved > SAVE_SECONDS:
                _save(seconds, file)
                saved = now
        _save(seconds, file)


def _folded(frame: FrameType | None) -> str:
    """The outermost function first. All that an import does counts as one function."""
    names: list[str] = []
    while frame:
        module = frame.f_globals.get("__name__", "")
        if frame.f_code.co_name == "_find_and_load":
            names = ["(imports)"]
        else:
            names.append(f"{module}.{frame.f_code.co_qualname}:{frame.f_lineno}")
        frame = frame.f_back
    return ";".join(reversed(names))


def _save(seconds: Counter[str], file: Path) -> None:
    draft = file.with_suffix(".draft")
    draft.write_text("".join(f"{stack} {1000 * own:.0f}\n" for stack, own in seconds.items()), encoding="utf-8")
    draft.replace(file)


logging.FileHandler = SampledLog
