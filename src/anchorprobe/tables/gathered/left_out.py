"""The rows and the runs that have no part in the results."""

import pandas as pd

from anchorprobe.config.paths import FREE_FORM
from anchorprobe.runtime.storage import read_table
from anchorprobe.tables.curves import labelled
from anchorprobe.tables.table import Runs, Table


def exclusions(runs: Runs) -> pd.DataFrame:
    parts = (labelled(_exclusions(read_table(run.samples)), model=run.model, dataset=run.dataset) for run in runs.all)
    return pd.concat(parts, ignore_index=True)


def _exclusions(samples: pd.DataFrame) -> pd.DataFrame:
    """Rows of the dataset that could not be sampled, and sampled rows that could not be probed."""
    counts = [("dataset", reason, n) for reason, n in samples.attrs["dropped"].items() if n]
    counts += [("sample", reason, n) for reason, n in sorted(samples.excluded.value_counts().items())]
    return pd.DataFrame(counts, columns=["stage", "reason", "n"])


def gaps(runs: Runs) -> pd.DataFrame:
    rows = [
        (run.model, run.dataset, "free_form" if run.setup == FREE_FORM else "study", cause)
        for run, cause in runs.gaps.items()
    ]
    return pd.DataFrame(rows, columns=["model", "dataset", "answers", "cause"])


EXCLUSIONS = Table("exclusions", exclusions)
GAPS = Table("gaps", gaps, embedded=False)
