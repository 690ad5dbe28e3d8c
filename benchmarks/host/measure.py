"""Runs a thin study through the real workflow, and reads what its jobs did."""

import json
import os
import re
import resource
import shutil
from pathlib import Path
from typing import Any
from unittest.mock import patch

import pandas as pd

from benchmarks.studies import Release

COUNTS = ["copies", "copied_bytes", "sent_bytes", "launches", "layer_calls", "token_layers"]
COUNTS += ["layout", "imports", "drawing", "storing"]  # in seconds


def measured_jobs(release: Release, study: dict[str, Any], folder: Path) -> pd.DataFrame:
    """A row for each kind of job, such as `probes` or `refit/shuffled`. A `folder` that is finished is only read.

    `host` is its core-seconds outside the models' passes, and `fitting` the part of those that a GPU would take over.
    """
    if not (folder / "jobs.csv").exists():
        shutil.rmtree(folder, ignore_errors=True)
        (folder / "site").mkdir(parents=True)
        shutil.copy(Path(__file__).with_name("meter.py"), folder / "site" / "sitecustomize.py")
        (folder / "study.yaml").write_text(json.dumps(study))
        before = _children_seconds()
        with patch.dict(os.environ, HOST_METER=str(folder / "meter.jsonl")):
            release.run(folder, "--configfile", "study.yaml", "--cores", "1")
        rows = [_row(folder, json.loads(line)) for line in (folder / "meter.jsonl").read_text().splitlines()]
        # Workers are nobody's children, so this is Snakemake and the processes that it starts for the jobs.
        rows.append({"job": "snakemake", "host": _children_seconds() - before, "jobs": len(rows)})
        jobs = pd.DataFrame(rows).reindex(columns=["job", "jobs", "host", "fitting", "peak_mb", *COUNTS]).fillna(0)
        jobs.groupby("job", sort=False).agg(dict.fromkeys(jobs.columns[1:], "sum") | {"peak_mb": "max"}).to_csv(
            folder / "jobs.csv"
        )
    return pd.read_csv(folder / "jobs.csv", index_col="job")


def _row(folder: Path, counted: dict[str, Any]) -> dict[str, Any]:
    log = Path(counted["log"])
    if "plain backend" in (text := (folder / log).read_text()):
        raise SystemExit(f"The thin model ran on the plain backend, which the paper's do not. See {folder / log}.")
    usage = {key: float(value) for key, value in re.findall(r"(\w+)=([\d.]+)", text.split("Finished:")[1])}
    rule = log.with_suffix("").parts[2]
    if rule == "crossed_pairs" and not counted.get("copies"):
        raise SystemExit("The thin model gave every question the same answer, so the work on crossed pairs is missing.")
    return counted | {
        "job": f"{rule}/{log.stem}" if rule in ("intervene", "refit", "evidence") else rule,
        "jobs": 1,
        "host": counted["cpu"] - usage["model_seconds"],
        "fitting": usage.get("fitting_seconds", 0),
        "peak_mb": usage["peak_mb"],
    }


def _children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
