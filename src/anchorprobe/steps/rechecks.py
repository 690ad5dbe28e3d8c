"""Keeps an earlier release's questions, supplied answers and labels current for as long as today's rules give the same.

A raised version would rerun every job after them, and so need the language model for a run that nothing has changed.
"""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from anchorprobe.config.paths import StudyPaths
from anchorprobe.errors import AnchorprobeError
from anchorprobe.runtime.storage import digest, file_digest, read_notes, write_json

RULES_REVISION = 4  # raise it when a file would be read, or an answer tokenized or graded, in another way


def corrected_since(paths: StudyPaths, table: Path, is_same: Callable[[], bool]) -> bool:
    """Whether a stored table was made by earlier rules, and today's would make another.

    A table that cannot be made again, as when its inputs are gone, stands.
    """
    with suppress(AnchorprobeError, OSError):
        if read_notes(table).get("rules") == RULES_REVISION:
            return False
        checked = paths.stamp(f"rechecked/{digest(file_digest(table), RULES_REVISION)[:24]}")
        if not checked.exists():
            if not is_same():
                return True
            write_json(checked, {})
    return False
