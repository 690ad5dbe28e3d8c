"""The one exception that users are meant to see, and how a job's failure gets from its log to the terminal."""

import errno
import traceback
from collections.abc import Callable
from pathlib import Path

CAUSE_MARK = "\nCause: "
GO_ON = "What was finished is kept, and the same command goes on from there."
PLUGIN_FILES: set[str] = set()  # those loaded so far, so that an error in one can name its line


class AnchorprobeError(Exception):
    """Something that the user can fix. The message names the cause and the remedy."""


class DamagedError(AnchorprobeError):
    """A stored file cannot be read, or is not as it was written. `result` is the job's output that it is part of."""

    def __init__(self, path: Path, reason: str, result: Path | None = None, remedy: str = "") -> None:
        self.path, self.reason, self.result = path, reason, result or path
        remedy = remedy or "Delete it and run again to remake it."
        super().__init__(f"Cannot read {path}, which is damaged or missing ({reason}). {remedy}")


def explain(error: BaseException, logged: bool = True) -> str:
    """The message to show for any exception. `logged` says that a job's log has its traceback."""
    if isinstance(error, SyntaxError) and error.filename in PLUGIN_FILES:
        return f"{error.filename}, line {error.lineno}: {type(error).__name__}: {error.msg}"
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in PLUGIN_FILES]
    where = f"{frames[-1].filename}, line {frames[-1].lineno}: " if frames else ""
    if isinstance(error, AnchorprobeError):
        return f"{where}{error}"
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return f"The disk is full ({error.strerror}). Free some space; `anchorprobe plan` shows how much a study needs."
    if isinstance(error, OSError) and error.filename:
        return f"{where}{error.strerror}: {error.filename}. Check that path and its permissions."
    return f"{where}{type(error).__name__}: {error}" + " (the job's log has the traceback)" * logged


def wrong_result(function: Callable[..., object], wanted: str) -> AnchorprobeError:
    """The error for a function of an experiment or method that returned something else than `wanted`."""
    code = getattr(getattr(function, "func", function), "__code__", None)  # `func` is that of a functools.partial
    where = f"{code.co_filename}, line {code.co_firstlineno}: {code.co_name}" if code else repr(function)
    return AnchorprobeError(f"{where} must return {wanted}.")


def logged_causes(logs: Path, since: float) -> list[str]:
    """The distinct causes in the logs that were written after the time `since`."""
    recent = sorted(path for path in logs.rglob("*.log") if path.stat().st_mtime >= since)
    causes = (path.read_text(encoding="utf-8", errors="replace").partition(CAUSE_MARK)[2].strip() for path in recent)
    return list(dict.fromkeys(filter(None, causes)))
