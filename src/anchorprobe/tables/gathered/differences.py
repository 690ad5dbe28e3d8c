"""How two models differ in the main figures, on the questions that they share."""

from itertools import combinations

import pandas as pd

from anchorprobe.config.figure import FigureSettings
from anchorprobe.tables.latex import INTERVALS, MEASURES, by_dataset, longtable
from anchorprobe.tables.listing import Listing
from anchorprobe.tables.paired import differences as paired
from anchorprobe.tables.results import Results
from anchorprobe.tables.table import Runs, Section, Table
from anchorprobe.tables.wording import estimate_in, number

COLUMNS = ["dataset", "model", "other_model", "measure", "n", "value", "ci_low", "ci_high", "too_few"]


def rows(runs: Runs) -> pd.DataFrame:
    """A row per dataset, pair of models and measure: `model` minus `other_model`."""
    table = [
        (run.paths.dataset, run.paths.model, other.paths.model, name, one.n, *one[2:], one.smallest < runs.fewest)
        for run, other in combinations([Results(run, *runs.probed[0]) for run in runs.without_gaps], 2)
        if run.paths.dataset == other.paths.dataset
        for name, one in paired(run, other).items()
    ]
    return pd.DataFrame(table, columns=COLUMNS)


def latex(differences: pd.DataFrame, options: FigureSettings) -> str:
    measures = {name: title for name, title in MEASURES.items() if name in set(differences.measure)}
    blocks = (
        (f"{options.models[model]} minus {options.models[other]}", by_dataset(rows, "measure", measures, options))
        for (model, other), rows in differences.groupby(["model", "other_model"], sort=False)
    )
    return longtable(f"Paired on the shared questions. {INTERVALS}", ["Dataset", *measures.values()], blocks)


def listing(differences: pd.DataFrame, shown: FigureSettings) -> Listing:
    headings = {"accuracy": "Right", "auroc": "AUROC", "q_share": "Q-Anchored", "excess": "Flips over the control"}
    pairs = differences.groupby(["dataset", "model", "other_model"], sort=False)
    return Listing.of(
        {"Dataset": shown.datasets[dataset], "Models": f"{shown.models[model]} minus {shown.models[other]}"}
        | {"Shared test rows": number(rows.n.max(), 0)}
        | {
            f"{headings[row.measure]}, points": estimate_in(row) + ", too few samples" * bool(row.too_few)
            for row in rows.itertuples()
        }
        for (dataset, model, other), rows in pairs
    )


TABLE = Table("differences", rows, latex, Section("Differences between the models, on their shared test rows", listing))
