"""Moves results that no longer describe the study into the folder outdated/, where they cannot pass for current."""

from contextlib import suppress

from anchorprobe.config.paths import StudyPaths
from anchorprobe.runtime.storage import replacing
from anchorprobe.steps.breakdown import Breakdown, BreakdownFigure
from anchorprobe.steps.detection import Detection
from anchorprobe.steps.experiments import Evidence
from anchorprobe.steps.figures import Companion, Figure
from anchorprobe.steps.stamps import inputs_changed, read_stamp
from anchorprobe.steps.summaries import Robustness

_BANNER = (
    b'<body><p role="alert" style="margin:0;max-width:none;padding:16px;background:#8a1f11;color:#fff">'
    b"This report is out of date. The study has changed, and no run has finished since.</p>"
)


def retire_report(paths: StudyPaths) -> None:
    """Move the report away and mark it. Jobs that start together may all call this."""
    if not paths.report.exists():
        return
    moved = paths.outdated(paths.report)
    moved.parent.mkdir(exist_ok=True)
    with suppress(FileNotFoundError):
        page = paths.report.replace(moved).read_bytes()
        with replacing(moved) as scratch:
            scratch.write_bytes(page.replace(b"<body>", _BANNER, 1))


def tidy_after_report(paths: StudyPaths) -> None:
    """Drop the old report, and move away tables and figures that were made from other runs than today's.

    Those are of experiments, detectors and figures that the study no longer asks for, so no job brings them up to date.
    """
    paths.outdated(paths.report).unlink(missing_ok=True)
    kinds = Evidence, Figure, Companion, BreakdownFigure
    stamps = [path for step in kinds for path in (paths.stamps / step.name).glob("*.json")]
    for path in [*stamps, *(paths.stamp(step.name) for step in (Detection, Robustness, Breakdown))]:
        if (stamp := read_stamp(path)) and inputs_changed(paths, stamp):
            for output in (paths.root / name for name in stamp["outputs"] if ".." not in name.split("/")):
                paths.outdated(output).parent.mkdir(parents=True, exist_ok=True)
                with suppress(FileNotFoundError):
                    output.replace(paths.outdated(output))
            path.unlink()
    with suppress(OSError):
        paths.outdated(paths.report).parent.rmdir()  # only if it is empty
