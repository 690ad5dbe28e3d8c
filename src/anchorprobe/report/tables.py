"""The page's tables, as text. One macro shows them all."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from anchorprobe.config.figure import FigureSettings
from anchorprobe.report.contents import Contents
from anchorprobe.tables.listing import Listing, run_cells, too_few_note
from anchorprobe.tables.results import Results
from anchorprobe.tables.wording import estimate, estimate_in, number, shorten, without_markdown

Notes = Mapping[tuple[str, str], Mapping[str, Any]]  # those of each (model, dataset)'s samples.parquet
SPLITS = {"train": "Train", "validation": "Validation", "test": "Test"}


def datasets_table(results: Sequence[Results], shown: FigureSettings) -> Listing:
    """What each dataset asks, by one of its questions, and how many it has."""
    rows = []
    for dataset, run in {run.paths.dataset: run for run in results}.items():
        counts = run.all_samples.split.value_counts()
        rows.append(
            {"Dataset": shown.datasets[dataset], "It asks, for example": shorten(run.samples.question.iloc[0], 200)}
            | {"Questions": number(counts.sum(), 0)}
            | {heading: number(counts.get(split, 0), 0) for split, heading in SPLITS.items()}
        )
    return Listing.of(rows)


def runs_table(
    runs: pd.DataFrame, results: Sequence[Results], by_dataset: pd.DataFrame, shown: FigureSettings
) -> Listing:
    """From summary.csv. The last two columns are those of the claim `knockout`, from claims_by_dataset.csv."""
    excess = by_dataset[by_dataset.claim == "knockout"][["model", "dataset", "n", "value", "ci_low", "ci_high"]]
    right = {(run.paths.model, run.paths.dataset): 100 * run.best.correct.mean() for run in results}
    return Listing.of(
        run_cells(run, shown)
        | {"Test rows": number(run.test_rows, 0), "Right, %": number(right.get((run.model, run.dataset), pd.NA))}
        | {"Best layer": number(run.best_layer, 0)}
        | {"AUROC, %": number(run.test_auroc), "Echo, %": number(run.echo_share)}
        | {"Q-Anchored, %": number(run.q_share), "Control flips, %": number(run.control_share)}
        | {"Size-matched rows": number(run.n, 0), "Difference on those, points": estimate_in(run)}
        for run in runs.merge(excess, how="left", on=["model", "dataset"]).itertuples()
    )


def breakdown_table(summary: pd.DataFrame, shown: FigureSettings) -> Listing:
    """From by/summary.csv."""
    headings = {("accuracy", "question"): "Right, %", ("auroc", "question"): "AUROC, %"}
    headings |= {("flip_rate", "question"): "Q-Anchored, %", ("flip_rate", "random"): "Control flips, %"}
    table = []
    for _, rows in summary.groupby(["model", "dataset", "by_value"], sort=False):
        found = {(row.measure, row.condition): row for row in rows.itertuples()}
        first = found["accuracy", "question"]
        table.append(
            run_cells(first, shown)
            | {"Value": first.by_value, "Test rows": number(first.n, 0)}
            | {heading: estimate_in(found[key]) for key, heading in headings.items()}
            | {"Note": too_few_note(found["auroc", "question"])}
        )
    return Listing.of(table)


def resting_table(results: Sequence[Results], shown: FigureSettings) -> Listing:
    sources = {"question": "Question, %", "passage": "Passage, %", "both": "Both, %", "answer": "Answer alone, %"}
    return Listing.of(
        run_cells(run.paths, shown)
        | {"Test rows with a passage": number(len(run.rests_on), 0)}
        | {heading: number(100 * (run.rests_on == source).mean()) for source, heading in sources.items()}
        for run in results
        if len(run.rests_on)
    )


def detectors_table(means: pd.DataFrame, contents: Contents) -> Listing:
    gains = {"gain": "the probe", "gain_best_rival": f"the best rival ({contents.methods[means.best_rival[0]][0]})"}
    gains["gain_question_only"] = "the question-only probe"
    return Listing.of(
        {"Method": contents.methods[row["method"]][0], "Passes": f"{row['passes']:g}"}
        | {"Test AUROC, %": estimate(row["auroc"], row["ci_low"], row["ci_high"])}
        | {
            f"Points over {name}": estimate(row[key], row[f"{key}_low"], row[f"{key}_high"])
            for key, name in gains.items()
        }
        | {"Calibration error, points": number(row["ece"])}
        for row in means.sort_values("auroc", ascending=False).to_dict("records")
    )


def methods_table(contents: Contents) -> Listing:
    return Listing.of(
        {"Method": title, "What it is": without_markdown(text)} for title, text in contents.methods.values()
    )


def exclusions_table(exclusions: pd.DataFrame, shown: FigureSettings) -> Listing:
    return Listing.of(
        run_cells(row, shown)
        | {"Left out": "before sampling" if row.stage == "dataset" else "after sampling"}
        | {"Reason": row.reason.replace("_", " "), "Rows": number(row.n, 0)}
        for row in exclusions.itertuples()
    )


def models_table(notes: Notes, contents: Contents) -> Listing:
    rows = [
        {"Model": contents.shown.models[model], "Id": own["model_id"], "Adapter": own.get("adapter") or ""}
        | {"Revision": own["revision"], "Type": own["dtype"], "Device": own["device"]}
        for (model, _), own in notes.items()
    ]
    return Listing.of({tuple(row.values()): row for row in rows}.values())


def sources_table(notes: Notes, contents: Contents) -> Listing:
    return Listing.of(
        {
            "Dataset": contents.datasets[dataset],
            "Source": own["source"],
            "Distinct questions": number(own["available"], 0),
        }
        for dataset, own in {dataset: own for (_, dataset), own in notes.items()}.items()
    )
