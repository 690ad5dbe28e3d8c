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


def run_numbers(runs: pd.DataFrame, by_dataset: pd.DataFrame) -> pd.DataFrame:
    """From summary.csv, and the claim `knockout` in claims_by_dataset.csv. Each column says which rows it counts."""
    keys, shares = ["model", "dataset"], ["echo_share", "q_share", "control_share"]
    own = runs[[*keys, "site", "token", "test_rows", "test_accuracy", "best_layer", "test_auroc", *shares]]
    matched = {"n": "rows", "value": "excess", "ci_low": "excess_low", "ci_high": "excess_high"}
    excess = by_dataset[by_dataset.claim == "knockout"][[*keys, *matched]]
    names = {name: f"test_{name}" for name in shares} | {old: f"matched_test_{new}" for old, new in matched.items()}
    return own.merge(excess, how="left", on=keys).rename(columns=names)


def runs_table(numbers: pd.DataFrame, shown: FigureSettings) -> Listing:
    """From `run_numbers`."""
    return Listing.of(
        run_cells(run, shown)
        | {"Test rows": number(run.test_rows, 0), "Right, %": number(run.test_accuracy)}
        | {"Best layer": number(run.best_layer, 0)}
        | {"AUROC, %": number(run.test_auroc), "Echo, %": number(run.test_echo_share)}
        | {"Q-Anchored, %": number(run.test_q_share), "Control flips, %": number(run.test_control_share)}
        | {"Size-matched rows": number(run.matched_test_rows, 0), "Difference on those, points": estimate(*run[-3:])}
        for run in numbers.itertuples()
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
    rival = means.best_rival[0]
    over = {"probe": ("gain", "the probe"), "question_only": ("gain_question_only", "the question-only probe")}
    over[rival] = "gain_best_rival", f"the best rival ({contents.methods[rival][0]})"  # which may be one of those
    return Listing.of(
        {"Method": contents.methods[row["method"]][0], "Passes": f"{row['passes']:g}"}
        | {"Test AUROC, %": estimate(row["auroc"], row["ci_low"], row["ci_high"])}
        | {
            f"Points over {name}": estimate(row[key], row[f"{key}_low"], row[f"{key}_high"])
            for key, name in over.values()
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
