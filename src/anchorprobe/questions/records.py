"""Reads all of a study's records into their standard form, within the limits on a file's size."""

import logging
import sys
from collections.abc import Collection, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from anchorprobe.config.options import Columns
from anchorprobe.errors import AnchorprobeError
from anchorprobe.questions.choices import ask_with_options
from anchorprobe.questions.embedded import EMBEDDED
from anchorprobe.questions.fields import Fields, Record
from anchorprobe.questions.formats import binary_files, limits
from anchorprobe.questions.formats.files import decompressed, stream_records
from anchorprobe.questions.formats.limits import require_size
from anchorprobe.questions.roles import LABEL_ROLES, USUAL_NAMES, examples_of, is_question_column, missing_column

log = logging.getLogger(__name__)


def standard_records(
    source: Path | str,
    columns: Columns,
    separator: str | None,
    roles: Collection[str] = USUAL_NAMES,
    encoding: str | None = None,
) -> tuple[list[Record], Fields]:
    """Apply `Fields.standard` to a file or an embedded set, which must have gold answers or labelled responses.

    A file is read twice: first for its columns and its size, with only examples kept.
    """
    with decompressed(source) if isinstance(source, Path) else nullcontext(None) as file:
        embedded = [] if file else EMBEDDED[str(source)]()

        def records() -> Iterator[Record]:
            return (
                stream_records(file, lambda name: is_question_column(name, columns), encoding)
                if file
                else iter(embedded)
            )

        if file and file.is_file():
            is_parquet = file.suffix.lower() == ".parquet"
            require_size(source, binary_files.unpacked_parquet_bytes(file) if is_parquet else file.stat().st_size)
        examples = examples_of(within_limits(records(), source))
        fields = Fields(examples, columns, str(source), roles)
        if not any(fields.routes[role] for role in ("answer", "spans", *LABEL_ROLES)):
            lacking = "answer" if "answer" in roles else "correct" if fields.routes["response"] else "response"
            raise missing_column(lacking, None, list(examples), str(source))
        standard = [fields.standard(record, number, separator) for number, record in enumerate(records(), 1)]
    fields.finish()
    for warning in fields.warnings:
        log.warning("Warning: %s", warning)
    ask_with_options(standard, str(source))
    return standard, fields


def within_limits(records: Iterator[Record], source: object) -> Iterator[Record]:
    """A text that a file stores once counts towards its size each time that it is used."""
    size = 0
    for number, record in enumerate(records, 1):
        size += _bytes(record)
        require_size(source, size)
        if number > limits.MAX_ROWS:
            raise AnchorprobeError(f"{source} has more than {limits.MAX_ROWS:,} rows. Keep only those that are needed.")
        yield record


def _bytes(value: Any) -> int:
    if isinstance(value, str):
        return len(value) if value.isascii() else sys.getsizeof(value)
    return (
        sum(8 + _bytes(item) for item in (value.values() if isinstance(value, dict) else value))
        if isinstance(value, dict | list)
        else 0
    )
