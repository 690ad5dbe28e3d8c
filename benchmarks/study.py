"""Whole studies, beside the estimates of `plan`: one model with every default, and the demo."""

import os
import re
import time
from pathlib import Path
from typing import Any

from anchorprobe.config.files import read_config
from benchmarks.printing import Rows
from benchmarks.studies import ROOT, anchorprobe, finished_jobs, planned_time
from benchmarks.workload import Workload


def measure(workload: Workload) -> Rows:
    demo = read_config(ROOT / "config" / "config.yaml")
    studies = {"one model": {"models": {"model": {"id": workload.checkpoint.id}}, "datasets": demo["datasets"]}}
    found = {title: _figures(study, workload.folder / title) for title, study in (studies | {"demo": demo}).items()}
    return [{"measure": what} | {title: own[what] for title, own in found.items()} for what in found["demo"]]


def _figures(study: dict[str, Any], folder: Path) -> dict[str, str]:
    """Time outside the arithmetic is in core-seconds, so an idle core counts too."""
    plan, results, began = anchorprobe(folder, study, "plan"), folder / "results", time.time()
    output = anchorprobe(folder, study, "run")
    seconds, jobs = time.time() - began, finished_jobs(results)
    arithmetic = (jobs.model_seconds * jobs.threads).sum()
    first = results / "figures" / ("preview.pdf" if "preview" in study.get("figures", ()) else "main.pdf")
    return {
        "seconds to the first figure": f"{first.stat().st_mtime - began:.0f}",
        "seconds to the report": f"{seconds:.0f}",
        "planned time": planned_time(plan),
        "most loads of one model": f"{jobs.groupby('model').loads.sum().max()}",
        "core-seconds of model arithmetic": f"{arithmetic:.0f}",
        "time outside it": f"{1 - arithmetic / (seconds * (os.cpu_count() or 1)):.0%}",
        "lines printed into a pipe": f"{len(output.splitlines())}",
        "GB of results": f"{sum(path.stat().st_size for path in results.rglob('*') if path.is_file()) / 1e9:.2f}",
        "planned GB": re.findall(r"cache, and ([\d.]+) GB", plan)[0],
    }
