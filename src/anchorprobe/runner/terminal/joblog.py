"""A job's log: how the job writes it, and what the terminal's display reads from it."""

import logging
import os
import re
from dataclasses import dataclass
from pathlib import Path

from anchorprobe.errors import CAUSE_MARK
from anchorprobe.runtime.progress import notices, progress, wait_anew

DISPLAY_VARIABLE = "ANCHORPROBE_DISPLAY"  # set while a display shows the jobs, which then print nothing themselves
FINISHED = "Finished:"
_TIME = r"\d{4}-\d\d-\d\d [\d:,]{12}"


def start_log(path: str, name: str) -> None:
    """Log to the file from here on. Without a display, progress and notices also go to the terminal, after `name`."""
    wait_anew()
    logging.raiseExceptions = False  # on a full disk
    file = logging.FileHandler(path, encoding="utf-8", errors="backslashreplace")
    file.addFilter(_mark)
    logging.basicConfig(handlers=[file], format="%(asctime)s %(mark)s%(message)s", force=True)
    logging.captureWarnings(True)
    ours = logging.getLogger("anchorprobe")
    ours.setLevel(logging.INFO)
    ours.handlers.clear()
    if not os.environ.get(DISPLAY_VARIABLE):
        terminal = logging.StreamHandler()
        terminal.setFormatter(logging.Formatter(f"[{name}] %(message)s"))
        terminal.addFilter(lambda record: record.name == progress.name or _stays(record))
        ours.addHandler(terminal)


def _stays(record: logging.LogRecord) -> bool:
    return record.name == notices.name or (record.name.startswith("anchorprobe") and record.levelno == logging.WARNING)


def _mark(record: logging.LogRecord) -> bool:
    record.mark = "! " if _stays(record) else "> " if record.name == progress.name else ""
    return True


@dataclass(frozen=True)
class Logged:
    doing: str  # the latest progress, or what a library's own progress bar says
    share: float  # of the rows that it last counted
    notices: list[str]
    finished: bool
    cause: str  # of a failure


def read_log(path: Path) -> Logged:
    text, _, cause = path.read_bytes().decode(errors="replace").partition(CAUSE_MARK)
    doing = re.findall(rf"^{_TIME} > (.*)|\r(.*\d%[^\r\n]*)", text.replace("\r", "\n\r"), re.MULTILINE)
    rows = re.findall(rf"^{_TIME} > (\d+)/(\d+) rows$", text, re.MULTILINE)
    return Logged(
        doing="".join(doing[-1]) if doing else "",
        share=int(rows[-1][0]) / max(1, int(rows[-1][1])) if rows else 0,
        notices=re.findall(rf"^{_TIME} ! (.*)\n", text, re.MULTILINE),
        finished=bool(re.search(rf"^{_TIME} {FINISHED}", text, re.MULTILINE)),
        cause=cause.strip(),
    )
