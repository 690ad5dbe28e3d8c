"""The labels that a person should look at first."""

import pandas as pd

from anchorprobe.config.figure import FigureSettings
from anchorprobe.labels.corrections import doubtful_labels
from anchorprobe.runtime.storage import read_table
from anchorprobe.tables.curves import labelled
from anchorprobe.tables.listing import Listing, run_cells
from anchorprobe.tables.table import Runs, Section, Table

SHOWN = 60  # in the report, over all runs


def rows(runs: Runs) -> pd.DataFrame:
    parts = (
        labelled(doubtful_labels(read_table(run.samples)), model=run.model, dataset=run.dataset) for run in runs.all
    )
    return pd.concat(parts, ignore_index=True)


def listing(doubtful: pd.DataFrame, shown: FigureSettings) -> Listing:
    """The first rows of each run."""
    rank = doubtful.groupby(["model", "dataset"]).cumcount().sort_values(kind="stable")
    return Listing.of(
        run_cells(row, shown)
        | {"Question": row.question, "Answer": row.response, "Gold": row.gold}
        | {"Label": "right" if row.correct else "wrong", "Rule": row.label_rule.replace("_", " ")}
        for row in doubtful.loc[sorted(rank.index[:SHOWN])].itertuples()
    )


TABLE = Table(
    "doubtful_labels",
    rows,
    section=Section(
        "The least certain labels",
        listing,
        f"Up to {SHOWN} rows of the file below, of any split. Each names the rule that gave its label. To overrule "
        "one, correct the column “correct” in a copy of that file, and name the copy in labels.corrections.",
    ),
)
