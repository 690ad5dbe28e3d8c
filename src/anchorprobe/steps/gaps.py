"""How the workflow goes on past a run that cannot be probed.

Snakemake wants every job's outputs, so such a run's jobs write placeholders that hold the cause and no numbers. The
steps that gather runs leave it out.
"""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from anchorprobe.config.paths import INDEX, RunPaths
from anchorprobe.errors import AnchorprobeError
from anchorprobe.labels.gaps import gap_cause
from anchorprobe.runtime.storage import (
    read_json,
    read_notes,
    read_table,
    write_csv,
    write_json,
    write_table,
    write_text,
)
from anchorprobe.steps.step import Files, Step


class RunStep(Step):
    """A step of one run that has work only if the run can be probed. It must have the input `samples`."""

    def gap(self, inputs: Files) -> str | None:
        return _cause(inputs.run())


def _cause(run: RunPaths) -> str | None:
    """Under a set-up, the job that cuts may find a cause too, which its placeholder and those after it hand on."""
    if (cause := gap_cause(read_table(run.samples))) or not (run.setup and run.inputs):
        return cause
    for named, path in run.inputs.items():
        if named.parent.parent == run.folder and (
            named.name == "knockout.parquet" or named.parent.name == "activations"
        ):
            return (read_json if named.name == INDEX else read_notes)(path).get("gap")
    return None


def gaps_among(runs: Sequence[RunPaths]) -> dict[RunPaths, str]:
    """The cause for each run that cannot be probed."""
    return {run: cause for run in runs if (cause := _cause(run))}


def without_gaps(runs: Sequence[RunPaths], required: bool = True) -> list[RunPaths]:
    """The runs that can be probed. If the study's own has none, and one is `required`, the error says why."""
    gaps = gaps_among(runs)
    if required and len(gaps) == len(runs) and not all(run.setup for run in runs):
        causes = (f"\n  {run.model}/{run.folder.name}: {cause}" for run, cause in gaps.items())
        raise AnchorprobeError(f"No run can be probed, so there are no results. The answers are kept.{''.join(causes)}")
    return [run for run in runs if run not in gaps]


def write_placeholder(path: Path, cause: str) -> None:
    if path.suffix == ".json":
        write_json(path, {"gap": cause})
    elif path.suffix == ".safetensors":
        from anchorprobe.runtime.tensors import save_tensors

        save_tensors(path, {}, gap=cause)
    elif path.suffix == ".md":
        write_text(path, f"There is no detector. {cause}\n")
    elif path.suffix == ".parquet":
        write_table(path, pd.DataFrame(columns=["id"]), gap=cause)
    else:
        write_csv(path, pd.DataFrame(columns=["model", "dataset", "site", "token", "layer"]))
