"""Moves results that no longer describe the study into the folder outdated/, where they cannot pass for current."""

from contextlib import suppress

from anchorprobe.config.paths import StudyPaths
from anchorprobe.runner.stamps import Stamps
from anchorprobe.runtime.storage import replacing

# The rules whose outputs a study may stop asking for.
_OPTIONAL = {"evidence", "figure", "companion", "breakdown", "breakdown_figure", "detection", "robustness"}
_OPTIONAL |= {"long_answers", "tables", "claims"}  # the last two, if only datasets with spans are left
_BANNER = (
    b'<body><p role="alert" style="margin:0;max-width:none;padding:16px;background:#8a1f11;color:#fff">'
    b"This report is out of date. The study has changed, and no run has finished since.</p>"
)


def retire_report(paths: StudyPaths) -> None:
    """Move the report away and mark it. Jobs that start together may all call this."""
    moved = paths.outdated(paths.report)
    with suppress(FileNotFoundError):
        page = paths.report.read_bytes()
        with replacing(moved) as scratch:
            scratch.write_bytes(page.replace(b"<body>", _BANNER, 1))
        paths.report.unlink()


def tidy_after_report(paths: StudyPaths) -> None:
    """Drop the old report, and move away tables and figures that were made from other runs than today's.

    Those are of experiments, detectors and figures that the study no longer asks for, so no job brings them up to date.
    """
    paths.outdated(paths.report).unlink(missing_ok=True)
    stamps = Stamps(paths)
    for job in stamps.jobs:
        if job.partition("/")[0] in _OPTIONAL and (stamp := stamps.read(job)) and not stamps.agree(stamp["inputs"]):
            for output in (paths.root / name for name in stamp["outputs"] if ".." not in name.split("/")):
                paths.outdated(output).parent.mkdir(parents=True, exist_ok=True)
                with suppress(FileNotFoundError):
                    output.replace(paths.outdated(output))
            stamps.drop(job)
    with suppress(OSError):
        paths.outdated(paths.report).parent.rmdir()  # only if it is empty
