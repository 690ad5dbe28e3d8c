"""Whole studies, beside the same ones under an earlier release: one model with every default, and the demo."""

import json
import os
import re
from pathlib import Path

from anchorprobe.config.files import read_config
from benchmarks.printing import Rows
from benchmarks.studies import EARLIER, Release
from benchmarks.workload import Workload

_SECONDS = {"s": 1, "min": 60, "h": 3600}


def measure(workload: Workload) -> Rows:
    earlier, now = Release.earlier(workload.folder / "earlier"), Release()
    demos = {one: read_config(one.tree / "config" / "config.yaml") for one in (earlier, now)}
    one_model = {"models": {"model": {"id": workload.checkpoint.id}}, "datasets": demos[now]["datasets"]}
    studies = {
        f"one model, {EARLIER}": (earlier, one_model),
        "one model, now": (now, one_model),
        f"demo, {EARLIER}": (earlier, demos[earlier]),
        "demo, now": (now, demos[now]),
    }
    rows: dict[str, dict[str, str]] = {}
    for title, (release, study) in studies.items():
        for what, value in _figures(release, study, workload.folder / title).items():
            rows.setdefault(what, {})[title] = value
    plan = ["plan", "--cluster", "--configfile", "config/paper.yaml"]
    paper = {one: _planned_gb(one.command(one.tree, *plan)) for one in (earlier, now)}
    rows["planned GB of the paper's study"] = {title: paper[release] for title, (release, _) in studies.items()}
    return [{"measure": measure} | values for measure, values in rows.items()]


def _figures(release: Release, study: dict, folder: Path) -> dict[str, str]:
    """Time outside the arithmetic is in core-seconds, so an idle core counts too."""
    folder.mkdir()
    (folder / "study.yaml").write_text(json.dumps(study))
    plan = release.command(folder, "plan", "--configfile", "study.yaml")
    ran = release.run(folder, "--configfile", "study.yaml")
    jobs, estimate = ran.jobs, re.search(r"Time: about ([\d.]+) (\w+)", plan)
    arithmetic = (jobs.model_seconds * jobs.threads).sum()
    first = "preview" if "preview" in study.get("figures", ()) else "main"
    files = [path for path in ran.results.rglob("*") if path.is_file()]
    return {
        "seconds to the first figure": f"{ran.seconds_until(f'figures/{first}.pdf'):.0f}",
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
