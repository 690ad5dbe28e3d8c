"""How two models differ in the main figures, on the questions that they share, and what else differs between them."""

from collections.abc import Iterator

import pandas as pd

from anchorprobe.config.figure import FigureSettings
from anchorprobe.runtime.progress import counted
from anchorprobe.tables.confounds import also_differs, settings
from anchorprobe.tables.latex import INTERVALS, MEASURES, by_dataset, longtable, remark
from anchorprobe.tables.listing import Listing, too_few_note
from anchorprobe.tables.paired import HEADINGS
from anchorprobe.tables.paired import differences as paired
from anchorprobe.tables.results import Results
from anchorprobe.tables.rows import Row, study_table
from anchorprobe.tables.table import Runs, Section, Table
from anchorprobe.tables.wording import estimate_in, number

COLUMNS = ["dataset", "model", "other_model", "measure", "n", "value", "ci_low", "ci_high", "too_few"]
COLUMNS += ["also_differs", "smallest", "more_questions", "probe_too_few"]


def rows(runs: Runs) -> pd.DataFrame:
    return differences_table([Results(run, *runs.probed[0]) for run in runs.without_gaps], runs)


def differences_table(results: list[Results], runs: Runs) -> pd.DataFrame:
    """A row per dataset, pair of models and measure: `model` minus `other_model`."""
    known = {
        (run.paths, of_probe): settings(run, runs.answer_budgets, of_probe)
        for run in counted(results, "run")
        for of_probe in (False, True)
    }

    def minus_later_models(run: Results) -> Iterator[Row]:
        for other in results[results.index(run) + 1 :]:
            for found in paired(run, other) if other.paths.dataset == run.paths.dataset else ():
                both = (known[one.paths, bool(found["uses_probe"])] for one in (run, other))
                yield found | {"other_model": other.paths.model, "also_differs": also_differs(*both)}

    return study_table(minus_later_models, results, runs.fewest).reindex(columns=COLUMNS)


def _remarks(rows: pd.DataFrame) -> tuple[str, str]:
    """Of one pair's rows on one dataset: all else that differs, and what the weakest figure lacks."""
    return max(rows.also_differs.dropna(), key=len, default=""), too_few_note(rows.loc[rows.smallest.idxmin()])


def latex(differences: pd.DataFrame, options: FigureSettings) -> str:
    measures = {name: title for name, title in MEASURES.items() if name in set(differences.measure)}

    def lines(rows: pd.DataFrame) -> Iterator[list[str]]:
        for dataset, cells in zip(options.datasets, by_dataset(rows, "measure", measures, options), strict=True):
            yield cells
            if len(own := rows[rows.dataset == dataset]):
                others, lacking = _remarks(own)
                said = [f"Also differs: {others}."] * bool(others) + [f"Dagger: {lacking}."] * bool(lacking)
                yield from (remark(text, len(cells)) for text in said)

    blocks = (
        (f"{options.models[model]} minus {options.models[other]}", lines(rows))
        for (model, other), rows in differences.groupby(["model", "other_model"], sort=False)
    )
    return longtable(f"Paired on the shared questions. {INTERVALS}", ["Dataset", *measures.values()], blocks)


def listing(differences: pd.DataFrame, shown: FigureSettings) -> Listing:
    pairs = differences.groupby(["dataset", "model", "other_model"], sort=False)
    return Listing.of(
        {"Dataset": shown.datasets[dataset], "Models": f"{shown.models[model]} minus {shown.models[other]}"}
        | {"Shared test rows": number(rows.n.max(), 0)}
        | {
            f"{HEADINGS[row.measure]}, points": estimate_in(row) + ", too few samples" * bool(row.too_few)
            for row in rows.itertuples()
        }
        | dict(zip(["Also differs", "Note"], _remarks(rows), strict=True))
        for (dataset, model, other), rows in pairs
    )


TABLE = Table(
    "differences",
    rows,
    latex,
    Section(
        "Differences between the models, on their shared test rows",
        listing,
        "What also differs between two runs may be the cause of a difference. The intervals do not allow for that.",
    ),
)
