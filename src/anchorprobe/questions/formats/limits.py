"""Limits on the size of a file of questions, of one record and of one text."""

from anchorprobe.errors import AnchorprobeError

MAX_BYTES = 2**30  # of a file that is read whole, after unpacking
MAX_ROWS = 2_000_000  # of such a file
MAX_RECORD_CHARACTERS = 2**26
MAX_TEXT_CHARACTERS = 100_000  # of one question, answer or response
MAX_DEPTH = 100


def require_size(source: object, size: int) -> None:
    if size > MAX_BYTES:
        raise AnchorprobeError(
            f"{source} is larger than 1 GiB when unpacked. Keep only the rows and columns that are needed."
        )
