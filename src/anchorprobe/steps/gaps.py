"""How the workflow goes on past a run that cannot be probed.

Snakemake wants every job's outputs, so such a run's jobs write placeholders that hold the cause and no numbers. The
steps that gather runs leave it out.
"""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from anchorprobe.config.paths import RunPaths
from anchorprobe.errors import AnchorprobeError
from anchorprobe.labels.gaps import gap_cause
from anchorprobe.runtime.storage import read_table, write_csv, write_json, write_table, write_text
from anchorprobe.steps.step import Files, Step


class RunStep(Step):
    """A step of one run that has work only if the run can be probed. It must have the input `samples`."""

    def gap(self, inputs: Files) -> str | None:
        return gap_cause(read_table(inputs.samples))


def gaps_among(samples: Sequence[Path]) -> dict[RunPaths, str]:
    """The cause for each run that cannot be probed, given each run's samples.parquet."""
    return {RunPaths(path.parent): cause for path in samples if (cause := gap_cause(read_table(path)))}


def without_gaps(samples: Sequence[Path], required: bool = True) -> list[RunPaths]:
    """The runs that can be probed. If there is none and one is `required`, the error names each one's cause."""
    gaps = gaps_among(samples)
    if required and len(gaps) == len(samples):
        causes = (f"\n  {run.model}/{run.dataset}: {cause}" for run, cause in gaps.items())
        raise AnchorprobeError(f"No run can be probed, so there are no results. The answers are kept.{''.join(causes)}")
    return [RunPaths(path.parent) for path in samples if RunPaths(path.parent) not in gaps]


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
