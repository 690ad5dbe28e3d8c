"""The one exception that users are meant to see, and how a job's failure gets from its log to the terminal."""

import errno
from pathlib import Path

CAUSE_MARK = "\nCause: "


class AnchorprobeError(Exception):
    """Something that the user can fix. The message names the cause and the remedy."""


def explain(error: Exception) -> str:
    if isinstance(error, AnchorprobeError):
        return str(error)
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return f"The disk is full ({error.strerror}). Free some space; `anchorprobe plan` shows how much a study needs."
    if isinstance(error, OSError) and error.filename:
        return f"{error.strerror}: {error.filename}. Check that path and its permissions."
    return f"{type(error).__name__}: {error} (the job's log has the traceback)"


def logged_causes(logs: Path, since: float) -> list[str]:
    """The distinct causes in the logs that were written after the time `since`."""
    recent = sorted(path for path in logs.rglob("*.log") if path.stat().st_mtime >= since)
    causes = (path.read_text(encoding="utf-8", errors="replace").partition(CAUSE_MARK)[2].strip() for path in recent)
    return list(dict.fromkeys(filter(None, causes)))
