"""Runs the real workflow, and reads what its jobs logged about themselves."""

import re
import subprocess
import sys
from pathlib import Path

import pandas as pd

from benchmarks.workload import timed


def run_study(folder: Path, *arguments: str) -> tuple[float, pd.DataFrame]:
    """The wall time, and a row per job with its rule, seconds, model_seconds, threads and peak_mb."""
    command = [str(Path(sys.executable).with_name("anchorprobe")), "run", *arguments]
    seconds, done = timed(lambda: subprocess.run(command, cwd=folder, capture_output=True, text=True))
    if done.returncode:
        raise SystemExit(done.stderr[-3000:])
    return seconds, job_usage(folder / "results" / "logs")


def job_usage(logs: Path) -> pd.DataFrame:
    return pd.DataFrame(
        {"rule": log.relative_to(logs).parts[0].removesuffix(".log")}
        | {key: float(value) for key, value in re.findall(r"(\w+)=([\d.]+)", log.read_text().split("Finished:")[1])}
        for log in logs.rglob("*.log")
    )
