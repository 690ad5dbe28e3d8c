"""Runs the real workflow, of this checkout or of an earlier release, and reads what its jobs logged."""

import os
import re
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

ROOT = Path(__file__).parents[1]
EARLIER = "5e030f2"  # the release that the benchmarks compare with


@dataclass(frozen=True)
class Ran:
    results: Path
    began: float
    seconds: float
    output: str

    @property
    def jobs(self) -> pd.DataFrame:
        """A row per job with its rule, model, loads, seconds, model_seconds, threads and peak_mb."""
        logs, rows = self.results / "logs", []
        for log in logs.rglob("*.log"):
            text, (rule, model, *_) = log.read_text(), [*log.relative_to(logs).with_suffix("").parts, ""]
            usage = {key: float(value) for key, value in re.findall(r"(\w+)=([\d.]+)", text.split("Finished:")[1])}
            rows.append(
                {"rule": rule, "model": model, "loads": len(re.findall(r"Loaded \w+ForCausalLM", text))} | usage
            )
        return pd.DataFrame(rows)

    def seconds_until(self, result: str) -> float:
        return (self.results / result).stat().st_mtime - self.began


@dataclass(frozen=True)
class Release:
    tree: Path = ROOT

    @classmethod
    def earlier(cls, folder: Path) -> "Release":
        """Unpack it from git into `folder`."""
        if not folder.exists():
            folder.mkdir()
            archive = subprocess.run(["git", "archive", EARLIER], cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout
            subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
        return cls(folder)

    def python(self, folder: Path, *arguments: str) -> str:
        """All that Python prints when it runs in `folder` with this release, and any modules in `folder`/site."""
        env = os.environ | {"PYTHONPATH": os.pathsep.join([str(folder / "site"), str(self.tree / "src")])}
        merged = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        done = subprocess.run([sys.executable, *arguments], cwd=folder, env=env, **merged)
        if done.returncode:
            raise SystemExit(done.stdout[-3000:])
        return done.stdout

    def command(self, folder: Path, *arguments: str) -> str:
        return self.python(folder, "-c", "from anchorprobe.cli import main; main()", *arguments)

    def run(self, folder: Path, *arguments: str) -> Ran:
        began = time.time()
        output = self.command(folder, "run", *arguments)
        return Ran(folder / "results", began, time.time() - began, output)
