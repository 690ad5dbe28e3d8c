"""Keeps results from going stale when Snakemake's own records of them are elsewhere or lost.

Snakemake keeps each job's params in `.snakemake` under the working folder, and without them takes any existing
output for current. So each job also leaves a stamp beside the results.
"""

from pathlib import Path
from typing import Any

from anchorprobe.experiments import CATALOGUE
from anchorprobe.settings import READER, stage_settings
from anchorprobe.storage import digest, read_json, write_json
from anchorprobe.study import Study


def write_stamp(results: Path, rule: str, wildcards: dict[str, str], settings: dict[str, Any]) -> None:
    stamp = {"rule": rule, "wildcards": wildcards, "stage": settings["stage"], "settings": digest(settings)}
    write_json(results / ".stamps" / f"{digest(rule, wildcards)[:24]}.json", stamp)


def stale_jobs(study: Study) -> list[tuple[str, dict[str, str]]]:
    """The rule and wildcards of each of the study's jobs that last ran under other settings."""
    names = {
        "model": [*study.models, READER],
        "dataset": [*study.training_sets, *(dataset for _, dataset in study.free_form_runs)],
        "experiment": list(CATALOGUE),
        "figure": list(study.figures),
        "anchor": ["Q", "A"],
    }
    return [
        (stamp["rule"], stamp["wildcards"])
        for stamp in map(read_json, Path(study.results_dir, ".stamps").glob("*.json"))
        if all(value in names[key] for key, value in stamp["wildcards"].items())
        and (stamp["stage"] == "detector" or stamp["wildcards"].get("dataset") not in study.pools)
        and digest(stage_settings(study, stamp["stage"], **stamp["wildcards"])) != stamp["settings"]
    ]
