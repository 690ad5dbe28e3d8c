"""How long a large study takes to start: its first dry run, in which nothing is downloaded or loaded."""

import json
import re
import resource
from pathlib import Path
from typing import TYPE_CHECKING, Any

from anchorprobe.config.files import read_config
from benchmarks.printing import Rows
from benchmarks.studies import ROOT, anchorprobe

if TYPE_CHECKING:
    from benchmarks.workload import Workload

GRIDS = [(1, 1), (4, 10), (10, 40)]  # models and datasets


def measure(workload: "Workload") -> Rows:
    rows = []
    for models, datasets in GRIDS:
        taken, jobs = first_dry_run(workload.folder / f"grid of {models * datasets}", models, datasets)
        rows.append({"command": f"dry run of {models} × {datasets}", "jobs": jobs, "core-seconds": f"{taken:.1f}"})
    taken, _ = _timed(workload.folder / "paper", read_config(ROOT / "config" / "paper.yaml"), "plan")
    return [*rows, {"command": "plan of config/paper.yaml", "jobs": "", "core-seconds": f"{taken:.1f}"}]


def seconds(folder: Path, models: int = 10, datasets: int = 40) -> float:
    return first_dry_run(folder, models, datasets)[0]


def first_dry_run(folder: Path, models: int, datasets: int) -> tuple[float, int]:
    """The core-seconds and the jobs of a study with every default, in a new `folder`."""
    folder.mkdir(exist_ok=True)
    for number in range(datasets):
        rows = (json.dumps({"question": f"What is {one} plus {number}?", "answer": one + number}) for one in range(200))
        (folder / f"sums-{number}.jsonl").write_text("\n".join(rows), encoding="utf-8")
    size = {"billions": 1, "layers": 16, "width": 2048}
    study = {
        "models": {f"model-{number}": {"id": f"made-up/model-{number}", "size": size} for number in range(models)},
        "datasets": {f"sums-{number}": {"path": f"sums-{number}.jsonl"} for number in range(datasets)},
    }
    taken, printed = _timed(folder, study, "run", "--dry-run")
    return taken, int(re.findall(r"^total +(\d+)$", printed, re.MULTILINE)[0])


def _timed(folder: Path, study: dict[str, Any], *arguments: str) -> tuple[float, str]:
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    printed = anchorprobe(folder, study, *arguments)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before, printed
