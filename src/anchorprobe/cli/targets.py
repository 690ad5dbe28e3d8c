"""Asks Snakemake which jobs some targets take, so that `plan` counts those alone."""

import json
import os
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from anchorprobe.cli.snakemake_command import snakemake_command
from anchorprobe.config.paths import FREE_FORM, Wildcards
from anchorprobe.errors import AnchorprobeError
from anchorprobe.runner.workflow import JOBS_VARIABLE
from anchorprobe.study.study import Study

Jobs = list[tuple[str, Wildcards]]  # each with its rule


def jobs_of(config: Mapping[str, object], study: Study, targets: Sequence[str]) -> Jobs:
    """From a dry run into an empty folder, so finished jobs count too, and the study's results are not touched."""
    root = study.paths.root.resolve()
    with tempfile.TemporaryDirectory() as scratch:
        results, file, listing = (Path(scratch, name) for name in ("results", "study.json", "jobs.json"))
        inside = {name: Path(name).resolve().relative_to(root) for name in targets if _is_in(name, root)}
        moved = [str(results / inside[name]) if name in inside else name for name in targets]
        file.write_text(json.dumps({**config, "results_dir": str(results)}, default=str))
        command, environment = snakemake_command([file], ["--dry-run", "--", *moved])
        done = subprocess.run(command, env=environment | {JOBS_VARIABLE: os.fspath(listing)}, capture_output=True)
        if done.returncode or not listing.exists():
            said = done.stderr.decode(errors="replace").replace(str(results), study.results_dir).strip().splitlines()
            example = study.paths.figure(next(iter(study.figures), "main")).pdf
            raise AnchorprobeError(
                f"Cannot plan for {' '.join(targets)}. Give a file that the study makes, such as {example}, or a "
                f"rule such as tables. Snakemake says: {said[-1] if said else 'nothing'}"
            )
        return [(rule, Wildcards(*values)) for rule, values in json.loads(listing.read_bytes())]


def narrowed(study: Study, jobs: Jobs) -> Study:
    """The part of the study that has these jobs, as far as its models and its disk go."""
    rules, (models, datasets, experiments) = {rule for rule, _ in jobs}, (set[str]() for _ in range(3))
    for _, job in jobs:
        models.add(job.model)
        datasets.add(job.dataset.removesuffix(FREE_FORM))
        experiments.add(job.experiment)
    off = {name: False for name in study.registry.experiments if name not in experiments}
    return study.model_copy(
        update={
            "models": {name: one for name, one in study.models.items() if name in models},
            "datasets": {name: one for name, one in study.datasets.items() if name in datasets},
            "experiments": study.experiments.model_copy(update=off),
            "detectors": study.detector_options if "detector" in rules else None,
            "robustness": study.robustness if "variants" in rules else None,
        }
    )


def _is_in(name: str, root: Path) -> bool:
    return Path(name).resolve().is_relative_to(root) and Path(name).parent != Path()
