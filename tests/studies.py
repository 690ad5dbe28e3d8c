"""Runs studies in a temporary folder, as a user would."""

import os
import re
import subprocess
import sys
from pathlib import Path

import yaml
from tiny import made_up_questions, save_model, write_jsonl
from warm import request

from anchorprobe.study.registry import load_registry

ROOT = Path(__file__).parents[1]
SCRIPTS = Path(sys.executable).parent
ENV = {"PATH": f"{SCRIPTS}{os.pathsep}{os.environ['PATH']}", "HF_HUB_OFFLINE": "1", "CUDA_VISIBLE_DEVICES": ""}
ENV["OMP_WAIT_POLICY"] = "passive"  # an idle thread would spin on the core of another test


def tiny_study(folder, samples=80):
    """One model, one dataset. The paths hold spaces on purpose."""
    return {
        "results_dir": "my results",
        "samples": samples,
        "models": {"one": {"id": save_model(folder / "model one")}},
        "datasets": {"mine": {"path": write_jsonl(folder / "my questions.jsonl", made_up_questions(samples + 20))}},
        "prompt": {"max_new_tokens": 2},
        "spans": {"answer": "whole"},
        "experiments": False,
        "detectors": False,
        "compute": {"device": "cpu"},
    }


class Project:
    """A working folder with a study file. With `warm`, the address of warm.py's server, all starts at once."""

    def __init__(self, folder, config, warm=None):
        self.folder, self.config, self.warm = folder, config, warm

    @property
    def results(self):
        return self.folder / self.config["results_dir"]

    def command(self, *arguments):
        (self.folder / "study.yaml").write_text(yaml.safe_dump(self.config, sort_keys=False))
        return [SCRIPTS / "anchorprobe", "run", "--configfile", "study.yaml", *arguments]

    def run(self, *arguments, succeeds=True, env=None, draw=False):
        """Return the jobs that ran, as in "generate/one/mine". What was printed is kept in `output`.

        With `warm`, figures are saved as blanks unless `draw`.
        """
        before, command, env = self.logs(), self.command(*arguments), os.environ | ENV | (env or {})
        if self.warm:
            usual = ["--cores", "2", "--snakefile", ROOT / "Snakefile"]
            given = list(map(str, ["--configfile", "study.yaml", *usual, *arguments]))
            env["WARM_BLANK_FIGURES"] = "" if draw else "1"
            status, self.output = request(self.warm, self.folder, env, arguments=given)
        else:
            merged = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
            done = subprocess.run(command, cwd=self.folder, env=env, timeout=900, **merged)
            status, self.output = done.returncode, done.stdout
        assert (status == 0) == succeeds, self.output[-6000:]
        return {job for job, stamp in self.logs().items() if before.get(job) != stamp}

    def tables(self):
        """The text of each table, by its name."""
        return {path.name: path.read_text() for path in (self.results / "tables").iterdir()}

    def loaded_a_model(self, jobs):
        return any("Loaded " in (self.results / "logs" / f"{job}.log").read_text() for job in jobs)

    def logs(self):
        logs = self.results / "logs"
        return {str(path.relative_to(logs))[:-4]: path.stat().st_mtime_ns for path in logs.rglob("*.log")}


def only(*names):
    """The section `experiments`, with all others switched off."""
    return {name: name in names for name in load_registry().experiments}


def rules_of(jobs):
    return {job.split("/")[0] for job in jobs}


def blocks(page, language):
    """The code blocks of that language in a page of the manual."""
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)
