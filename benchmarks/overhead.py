"""Where the default study's time goes, in core-seconds: wall time times cores, so an idle core counts too."""

import os

from benchmarks.studies import run_study
from benchmarks.workload import Rows, Workload


def measure(workload: Workload) -> Rows:
    folder = workload.folder / "default"
    folder.mkdir()
    wall, jobs = run_study(folder)
    total = wall * (os.cpu_count() or 1)
    models, busy = ((jobs[column] * jobs.threads).sum() for column in ("model_seconds", "seconds"))
    parts = {
        "model arithmetic": models,
        "the rest of the jobs: start-up, loading, probes, tables, drawing": busy - models,
        "scheduling and idle cores": total - busy,
        f"all, in {wall:.0f} s of wall time": total,
    }
    return [
        {"part": name, "core-seconds": f"{part:.0f}", "share": f"{part / total:.0%}"} for name, part in parts.items()
    ]
