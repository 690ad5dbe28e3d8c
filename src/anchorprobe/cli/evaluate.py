"""The options of `anchorprobe evaluate`, and what it prints."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from anchorprobe.errors import AnchorprobeError

if TYPE_CHECKING:
    from anchorprobe.detectors.scoring.detector import Detector


def add_options(parser: argparse.ArgumentParser) -> None:
    several: dict[str, Any] = {"action": "append", "default": []}
    parser.add_argument("--by", metavar="COLUMN", help="also judge within each of its values, and it alone", **several)
    parser.add_argument("--where", metavar="COLUMN=VALUE", help="take only these rows", **several)
    parser.add_argument("--separator", help="what stands between the aliases of a gold answer")
    rivals = parser.add_argument_group(
        "rivals", "Columns under one NAME are one method. By default it is the column's."
    )
    for option, held in [("score", "numbers, high if wrong"), ("flag", "1 if wrong, else 0"), ("spans", "ranges")]:
        rivals.add_argument(f"--{option}", metavar="[NAME=]COLUMN", help=f"a column of {held}", **several)
    rivals.add_argument("--reverse", metavar="NAME", help="its score and flag are high for a right answer", **several)
    rivals.add_argument("--cutoff", metavar="NAME=NUMBER", help="its own (default: chosen out of fold)", **several)


def evaluate(options: argparse.Namespace, detector: "tuple[Callable[[], Detector], object] | None") -> str:
    """Write the audit, and return its findings. `detector` is how to load it, and its identity."""
    from anchorprobe.audit.evaluate import METRICS, PAGE, audit_file, write_audit
    from anchorprobe.audit.findings import cautions, findings, summary
    from anchorprobe.audit.rivals import rivals_of
    from anchorprobe.audit.rows import ROLES
    from anchorprobe.audit.scoring import Scoring
    from anchorprobe.detectors.scoring.score_file import parse_columns

    folder: Path = options.output
    if folder.is_file() or options.file.resolve() in [(folder / name).resolve() for name in (METRICS, PAGE)]:
        raise AnchorprobeError(f"Cannot write to {folder}. Give --output a folder, which gets {METRICS} and {PAGE}.")
    for name in ("method", "risk", "revision", "model", "plugin") if not detector else ():
        if getattr(options, name) not in (None, []):
            raise AnchorprobeError(f"--{name} is for a detector. Give one before the file.")
    try:
        cutoffs = {name: float(value) for name, value in _named(options, "cutoff").items()}
    except ValueError:
        raise AnchorprobeError("--cutoff takes NAME=NUMBER, as in judge=0.5.") from None
    if not all("=" in one for one in options.where):
        raise AnchorprobeError("--where takes COLUMN=VALUE, as in split=test.")
    scores, flags, spans, where = (_named(options, option) for option in ("score", "flag", "spans", "where"))
    rivals, columns = rivals_of(scores, flags, spans, options.reverse, cutoffs), parse_columns(options.column, ROLES)
    title = f"the detector {options.detector}"
    scoring = Scoring(title, *detector, options.method, options.risk, options.confidence) if detector else None
    reading = {"encoding": options.encoding, "separator": options.separator}
    try:
        audit = audit_file(options.file, columns, rivals, options.by, where, scoring, folder / ".unfinished", **reading)
    except AnchorprobeError as error:  # the readers speak of a study's keys
        hint = " Here, columns.ROLE is set with --column ROLE=NAME." * ("columns." in str(error))
        raise AnchorprobeError(str(error).replace("`score`", "`evaluate`") + hint) from None
    write_audit(audit, folder, options.file.name)
    warnings = (f"Warning: {caution}" for caution in cautions(audit))
    return "\n".join([summary(audit), *findings(audit), *warnings, f"Wrote {folder / METRICS} and {folder / PAGE}."])


def _named(options: argparse.Namespace, option: str) -> dict[str, str]:
    """The values of an option that takes NAME=VALUE. A value alone is its own name."""
    found: dict[str, str] = {}
    for name, equals, value in (one.partition("=") for one in getattr(options, option)):
        if name in found or not name:
            raise AnchorprobeError(f"Give --{option} a name, and each name once. It has {name!r}.")
        found[name] = value if equals else name
    return found
