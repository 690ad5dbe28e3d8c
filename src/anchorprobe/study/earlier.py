"""Keeps a study that an earlier version ran from needing its model again for what has since become a default."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from anchorprobe.config.paths import StudyPaths
from anchorprobe.config.validation import as_switch
from anchorprobe.runtime.storage import read_json, write_json


def earlier_datasets(paths: StudyPaths) -> list[str]:
    """Those that had runs in the folder before this version first wrote to it."""
    if paths.defaults.exists():
        return read_json(paths.defaults)["earlier_datasets"]
    return sorted({path.parent.name for path in paths.root.glob("runs/*/*/samples.parquet")})


def note_earlier_datasets(paths: StudyPaths) -> None:
    write_json(paths.defaults, {"earlier_datasets": earlier_datasets(paths)})


def with_earlier_defaults(config: Mapping[str, Any]) -> dict[str, Any]:
    """In such a folder, no answers are crossed and those datasets' spans are not read, unless the study says so."""
    found, folder = dict(config), config.get("results_dir", "results")
    if not (isinstance(folder, str) and (earlier := earlier_datasets(StudyPaths(Path(folder).expanduser())))):
        return found
    for section in ("experiments", "detectors"):
        found[section] = _with(found.get(section), "crossed")
    if isinstance(datasets := found.get("datasets"), dict):
        found["datasets"] = {
            name: own | {"columns": _with(own.get("columns"), "spans")}
            if name in earlier and isinstance(own, dict) and own.get("path")
            else own
            for name, own in datasets.items()
        }
    return found


def _with(section: Any, off: str) -> Any:
    section = {} if section is None or as_switch(section) is True else section
    return {off: False} | section if isinstance(section, dict) else section
