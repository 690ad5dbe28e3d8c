"""Runs this checkout's `anchorprobe` command on a study, and reads what it printed and what its jobs logged."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from anchorprobe.errors import AnchorprobeError

ROOT = Path(__file__).parents[1]
COMMAND = [sys.executable, "-c", "from anchorprobe.cli import main; main()"]  # it need not be installed


def anchorprobe(
    folder: Path,
    study: dict[str, Any],
    *arguments: str,
    follow: Callable[[str], object] = lambda line: None,
    imports: Sequence[Path] = (),
) -> str:
    """Run a subcommand in `folder`, and return all that it printed. `follow` gets each line as it comes.

    `imports` are folders that all of its processes search for modules first.
    """
    folder.mkdir(exist_ok=True)
    (folder / "study.yaml").write_text(json.dumps(study), encoding="utf-8")
    paths = [*imports, ROOT / "src", *map(Path, filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)))]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(str(path.absolute()) for path in paths), "PYTHONUNBUFFERED": "1"}
    command, printed = [*COMMAND, *arguments, "--configfile", "study.yaml"], ""
    merged = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, cwd=folder, env=env, **merged) as process:
        for line in process.stdout:
            follow(line.rstrip())
            printed += line
    if process.returncode:
        raise AnchorprobeError(f"`anchorprobe {arguments[0]}` ended with {process.returncode}:\n{printed[-3000:]}")
    return printed


def finished_jobs(results: Path) -> pd.DataFrame:
    """A row per job, with its rule, model and loads, and the figures of its log's last line, such as `seconds`."""
    logs, rows = results / "logs", []
    for log in logs.rglob("*.log"):
        rule, model, *_ = *log.relative_to(logs).with_suffix("").parts, ""
        text, finished, usage = log.read_text(encoding="utf-8").rpartition("Finished:")
        if finished:
            figures = {key: float(value) for key, value in re.findall(r"(\w+)=(-?[\d.]+)", usage)}
            rows.append({"rule": rule, "model": model, "loads": len(devices_loaded_on(text))} | figures)
    return pd.DataFrame(rows)


def devices_loaded_on(log: str) -> list[str]:
    """One for each time that the job loaded a language model."""
    return re.findall(r"Loaded \w+ForCausalLM in \w+ on (\w+)", log)


def planned_time(plan: str) -> str:
    """The line of `plan` that has its estimate of the time, and the rates that it assumes."""
    return re.findall(r"^Time: (.*)", plan, re.MULTILINE)[0]
