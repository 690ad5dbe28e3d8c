"""Whole studies, beside the same ones under an earlier release: one model with every default, and the demo."""

import json
import os
import re
from pathlib import Path

from anchorprobe.config.files import read_config
from benchmarks.printing import Rows
from benchmarks.studies import EARLIER, ROOT, Release
from benchmarks.workload import Workload

_SECONDS = {"s": 1, "min": 60, "h": 3600}


def measure(workload: Workload) -> Rows:
    demo = read_config(ROOT / "config" / "config.yaml")
    one_model = {"models": {"model": {"id": workload.checkpoint.id}}, "datasets": demo["datasets"]}
    releases = {EARLIER: Release.earlier(workload.folder / "earlier"), "now": Release()}
    rows: dict[str, dict[str, str]] = {}
    for title, study in [("one model, defaults", one_model), ("demo", demo)]:
        for name, release in releases.items():
            for what, value in _figures(release, study, workload.folder / f"{title} {name}").items():
                rows.setdefault(f"{title}: {what}", dict.fromkeys(releases, ""))[name] = value
    plan = ["plan", "--cluster", "--configfile", "config/paper.yaml"]
    rows["the paper's study: planned GB"] = {
        name: _planned_gb(release.command(release.tree, *plan)) for name, release in releases.items()
    }
    return [{"measure": measure} | values for measure, values in rows.items()]


def _figures(release: Release, study: dict, folder: Path) -> dict[str, str]:
    """Time outside the arithmetic is in core-seconds, so an idle core counts too."""
    folder.mkdir()
    (folder / "study.yaml").write_text(json.dumps(study))
    plan = release.command(folder, "plan", "--configfile", "study.yaml")
    ran = release.run(folder, "--configfile", "study.yaml")
    jobs, estimate = ran.jobs, re.search(r"Time: about ([\d.]+) (\w+)", plan)
    arithmetic = (jobs.model_seconds * jobs.threads).sum()
    files = [path for path in ran.results.rglob("*") if path.is_file()]
    return {
        "seconds to the first figure": f"{ran.seconds_until('figures/main.pdf'):.0f}",
        "seconds to the report": f"{ran.seconds:.0f}",
        "planned seconds": f"{float(estimate[1]) * _SECONDS[estimate[2]]:.0f}" if estimate else "",
        "most loads of one model": f"{jobs.groupby('model').loads.sum().max()}",
        "core-seconds of model arithmetic": f"{arithmetic:.0f}",
        "time outside it": f"{1 - arithmetic / (ran.seconds * (os.cpu_count() or 1)):.0%}",
        "lines printed into a pipe": f"{len(ran.output.splitlines())}",
        "GB of results": f"{sum(path.stat().st_size for path in files) / 1e9:.2f}",
        "planned GB": _planned_gb(plan),
    }


def _planned_gb(plan: str) -> str:
    return re.findall(r"cache, and ([\d.]+) GB", plan)[0]
