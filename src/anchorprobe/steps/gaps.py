"""How the workflow goes on past a run that cannot be probed.

Snakemake wants every job's outputs, so such a run's jobs write placeholders that hold the cause and no numbers. The
steps that gather runs leave it out.
"""

from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from anchorprobe.errors import AnchorprobeError
from anchorprobe.labels.gaps import gap_cause
from anchorprobe.runtime.storage import read_table, replacing, write_csv, write_json, write_table
from anchorprobe.steps.step import Place, Step

Runs = Iterable[tuple[str, str]]


class RunStep(Step):
    """A step of one run that has work only if the run can be probed. Its `needs` must include `Label`."""

    def gap(self, at: Place) -> str | None:
        return gap_cause(read_table(at.run.samples))


def gaps_among(at: Place, runs: Runs) -> dict[tuple[str, str], str]:
    """The cause for each (model, dataset) that cannot be probed."""
    return {run: cause for run in runs if (cause := gap_cause(read_table(at.paths.run(*run).samples)))}


def without_gaps(at: Place, runs: Runs, required: bool = True) -> list[tuple[str, str]]:
    """The runs that can be probed. If there is none and one is `required`, the error names each one's cause."""
    runs = list(runs)
    gaps = gaps_among(at, runs)
    if required and len(gaps) == len(runs):
        causes = (f"\n  {model}/{dataset}: {cause}" for (model, dataset), cause in gaps.items())
        raise AnchorprobeError(f"No run can be probed, so there are no results. The answers are kept.{''.join(causes)}")
    return [run for run in runs if run not in gaps]


def write_placeholder(path: Path, cause: str) -> None:
    if path.suffix == ".json":
        write_json(path, {"gap": cause})
    elif path.suffix == ".safetensors":
        from anchorprobe.runtime.tensors import save_tensors

        save_tensors(path, {}, gap=cause)
    elif path.suffix == ".md":
        with replacing(path) as scratch:
            scratch.write_text(f"There is no detector. {cause}\n", encoding="utf-8")
    elif path.suffix == ".parquet":
        write_table(path, pd.DataFrame(columns=["id"]), gap=cause)
    else:
        write_csv(path, pd.DataFrame(columns=["model", "dataset", "site", "token", "layer"]))
