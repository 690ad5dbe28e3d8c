"""Asks Snakemake which jobs a study or some of its targets take, so that `plan` can sum their costs."""

import json
import os
import pkgutil
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from anchorprobe.cli.snakemake_command import snakemake_command
from anchorprobe.config.paths import Wildcards
from anchorprobe.errors import AnchorprobeError
from anchorprobe.runner.workflow import JOBS_VARIABLE
from anchorprobe.steps.step import Step
from anchorprobe.study.study import Study

Jobs = list[tuple[type[Step], Wildcards]]


def jobs_of(config: Mapping[str, object], study: Study, targets: Sequence[str]) -> Jobs:
    """From a dry run into an empty folder, so finished jobs count too, and the study's results are not touched."""
    root = study.paths.root.resolve()
    with tempfile.TemporaryDirectory() as scratch:
        results, file, listing = (Path(scratch, name) for name in ("results", "study.json", "jobs.json"))
        inside = {name: Path(name).resolve().relative_to(root) for name in targets if _is_in(name, root)}
        moved = [str(results / inside[name]) if name in inside else os.path.normpath(name) for name in targets]
        file.write_text(json.dumps({**config, "results_dir": str(results)}, default=str))
        for model in filter(Path.exists, map(study.paths.checkpoint, study.checkpoints)):  # whose folder may be gone
            (copy := results / model.relative_to(study.paths.root)).parent.mkdir(parents=True)
            shutil.copyfile(model, copy)
        command, environment = snakemake_command([file], ["--dry-run"])
        listing.write_text(json.dumps(moved))
        done = subprocess.run(command, env=environment | {JOBS_VARIABLE: os.fspath(listing)}, capture_output=True)
        if done.returncode:
            said = (
                (done.stdout + done.stderr)
                .decode(errors="replace")
                .replace(str(results), study.results_dir)
                .strip()
                .splitlines()
            )
            if not targets:
                raise AnchorprobeError("\n".join(said).rpartition("Error: ")[2])
            example = study.paths.figure(next(iter(study.figures), "main")).pdf
            raise AnchorprobeError(
                f"Cannot plan for {' '.join(targets)}. Give a file that the study makes, such as {example}, or a "
                f"rule such as tables. {said[-1].removeprefix('Error: ') if said else ''}"
            )
        return [(pkgutil.resolve_name(step), Wildcards(*values)) for step, values in json.loads(listing.read_bytes())]


def _is_in(name: str, root: Path) -> bool:
    return Path(name).resolve().is_relative_to(root) and Path(name).parent != Path()
