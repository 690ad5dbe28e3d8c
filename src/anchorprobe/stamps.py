"""Keeps results from going stale when Snakemake's own records of them are elsewhere or lost.

Snakemake keeps each job's params in `.snakemake` under the working folder, and without them takes any existing
output for current. So each job also leaves a stamp beside the results.
"""

import uuid
from pathlib import Path
from typing import Any

from anchorprobe.settings import READER, stage_settings
from anchorprobe.storage import digest, read_json, write_json
from anchorprobe.study import Study

_ORIGIN = Path(".snakemake", "anchorprobe-origin.json")


def mark_origin() -> None:
    """Give this folder's `.snakemake` an identity."""
    if not _ORIGIN.exists():
        write_json(_ORIGIN, {"origin": uuid.uuid4().hex})


def write_stamp(results: Path, rule: str, wildcards: dict[str, str], settings: dict[str, Any]) -> None:
    stamp = {"rule": rule, "wildcards": wildcards, "stage": settings["stage"], "settings": digest(settings)}
    write_json(results / ".stamps" / f"{digest(rule, wildcards)[:24]}.json", stamp | {"origin": _origin()})


def unnoticed_changes(study: Study) -> list[tuple[str, dict[str, str]]]:
    """The rule and wildcards of each job that last ran under other settings, and from another working folder."""
    names = {
        "model": [*study.models, *([READER] if study.spans.answer == "reader" else [])],
        "dataset": list(study.datasets),
        "figure": list(study.figures),
        "anchor": ["Q", "A"],
    }
    here = _origin()
    return [
        (stamp["rule"], stamp["wildcards"])
        for stamp in map(read_json, Path(study.results_dir, ".stamps").glob("*.json"))
        if (here is None or stamp["origin"] != here)
        and all(value in names[key] for key, value in stamp["wildcards"].items())
        and digest(stage_settings(study, stamp["stage"], **stamp["wildcards"])) != stamp["settings"]
    ]


def _origin() -> str | None:
    return read_json(_ORIGIN)["origin"] if _ORIGIN.exists() else None
