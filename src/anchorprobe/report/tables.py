"""The page's tables, as text. One macro shows them all."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import pandas as pd

from anchorprobe.config.options import FigureSettings
from anchorprobe.report.contents import Contents
from anchorprobe.report.wording import estimate, estimate_in, number, shorten, without_markdown
from anchorprobe.tables.crossed import TITLES
from anchorprobe.tables.describe import in_words
from anchorprobe.tables.results import Results

Notes = Mapping[tuple[str, str], Mapping[str, Any]]  # those of each (model, dataset)'s samples.parquet
SPLITS = {"train": "Train", "validation": "Validation", "test": "Test"}
DOUBTFUL = 60  # labels that are shown, over all runs


@dataclass(frozen=True)
class Table:
    headings: list[str]
    rows: list[list[str]]

    @classmethod
    def of(cls, rows: Iterable[dict[str, str]]) -> Self:
        """From rows that all have the same headings. A column without any value is left out."""
        found = list(rows)
        headings = [name for name in (found[0] if found else []) if any(row[name] not in ("", "–") for row in found)]
        return cls(headings, [[row[name] for name in headings] for row in found])


def datasets_table(results: Sequence[Results], shown: FigureSettings) -> Table:
    """What each dataset asks, by one of its questions, and how many it has."""
    rows = []
    for dataset, run in {run.paths.dataset: run for run in results}.items():
        counts = run.all_samples.split.value_counts()
        rows.append(
            {"Dataset": shown.datasets[dataset], "It asks, for example": shorten(run.samples.question.iloc[0], 200)}
            | {"Questions": number(counts.sum(), 0)}
            | {heading: number(counts.get(split, 0), 0) for split, heading in SPLITS.items()}
        )
    return Table.of(rows)


def runs_table(
    runs: pd.DataFrame, results: Sequence[Results], by_dataset: pd.DataFrame, shown: FigureSettings
) -> Table:
    """From summary.csv. The last two columns are those of the claim `knockout`, from claims_by_dataset.csv."""
    excess = by_dataset[by_dataset.claim == "knockout"][["model", "dataset", "n", "value", "ci_low", "ci_high"]]
    right = {(run.paths.model, run.paths.dataset): 100 * run.best.correct.mean() for run in results}
    return Table.of(
        _run(run, shown)
        | {"Test rows": number(run.test_rows, 0), "Right, %": number(right.get((run.model, run.dataset), pd.NA))}
        | {"Best layer": number(run.best_layer, 0)}
        | {"AUROC, %": number(run.test_auroc), "Echo, %": number(run.echo_share)}
        | {"Q-Anchored, %": number(run.q_share), "Control flips, %": number(run.control_share)}
        | {"Size-matched rows": number(run.n, 0), "Difference on those, points": estimate_in(run)}
        for run in runs.merge(excess, how="left", on=["model", "dataset"]).itertuples()
    )


def crossed_table(crossed: pd.DataFrame, shown: FigureSettings) -> Table:
    best = crossed[crossed.best & (crossed.measure == "share")]
    runs = [{row.group: row for row in rows.itertuples()} for _, rows in best.groupby(["model", "dataset"], sort=False)]
    return Table.of(
        _run(run["match"], shown)
        | {"Test rows that were crossed": number(run["match"].n, 0)}
        | {f"{title.capitalize()}, %": estimate_in(run[name]) for name, title in TITLES.items()}
        | {"Note": _too_few(run["match"]) or "the gap may be zero" * bool(pd.isna(run["match"].ci_low))}
        for run in runs
    )


def differences_table(differences: pd.DataFrame, shown: FigureSettings) -> Table:
    headings = {"accuracy": "Right", "auroc": "AUROC", "q_share": "Q-Anchored", "excess": "Flips over the control"}
    pairs = differences.groupby(["dataset", "model", "other_model"], sort=False)
    return Table.of(
        {"Dataset": shown.datasets[dataset], "Models": f"{shown.models[model]} minus {shown.models[other]}"}
        | {"Shared test rows": number(rows.n.max(), 0)}
        | {
            f"{headings[row.measure]}, points": estimate_in(row) + ", too few samples" * bool(row.too_few)
            for row in rows.itertuples()
        }
        for (dataset, model, other), rows in pairs
    )


def _too_few(row: Any) -> str:
    return f"too few samples; needs {in_words(row.more_questions)}" * bool(row.too_few)


def breakdown_table(summary: pd.DataFrame, shown: FigureSettings) -> Table:
    """From by/summary.csv."""
    headings = {("accuracy", "question"): "Right, %", ("auroc", "question"): "AUROC, %"}
    headings |= {("flip_rate", "question"): "Q-Anchored, %", ("flip_rate", "random"): "Control flips, %"}
    table = []
    for _, rows in summary.groupby(["model", "dataset", "by_value"], sort=False):
        found = {(row.measure, row.condition): row for row in rows.itertuples()}
        first = found["accuracy", "question"]
        table.append(
            _run(first, shown)
            | {"Value": first.by_value, "Test rows": number(first.n, 0)}
            | {heading: estimate_in(found[key]) for key, heading in headings.items()}
            | {"Note": _too_few(found["auroc", "question"])}
        )
    return Table.of(table)


def resting_table(results: Sequence[Results], shown: FigureSettings) -> Table:
    sources = {"question": "Question, %", "passage": "Passage, %", "both": "Both, %", "answer": "Answer alone, %"}
    return Table.of(
        _run(run.paths, shown)
        | {"Test rows with a passage": number(len(run.rests_on), 0)}
        | {heading: number(100 * (run.rests_on == source).mean()) for source, heading in sources.items()}
        for run in results
        if len(run.rests_on)
    )


def heads_table(heads: pd.DataFrame, shown: FigureSettings) -> Table:
    """The rows of heads.csv that sum up each run."""
    sums = heads.query("measure in ['rank_agreement', 'heads_for_half']").groupby(["model", "dataset"], sort=False)
    runs = [{row.condition: row for row in rows.itertuples()} for _, rows in sums]
    return Table.of(
        _run(run["top"], shown)
        | {"Gradient against real cut, Spearman": estimate_in(run["question"])}
        | {"Top heads for half the effect": estimate_in(run["top"]), "Random heads": estimate_in(run["random"])}
        | {"Heads up to the probe": number(run["top"].heads, 0)}
        for run in runs
    )


def agreement_table(verdicts: pd.DataFrame, shown: FigureSettings) -> Table:
    verdict, label = (verdicts[verdicts.measure == f"kappa_with_{name}"].itertuples() for name in ("verdict", "label"))
    return Table.of(
        _run(first, shown)
        | {"κ of pathway and the probe's verdict": estimate_in(first), "κ of pathway and label": estimate_in(second)}
        | {"Note": _too_few(first)}
        for first, second in zip(verdict, label, strict=True)
    )


def detectors_table(means: pd.DataFrame, contents: Contents) -> Table:
    gains = {"gain": "the probe", "gain_best_rival": f"the best rival ({contents.methods[means.best_rival[0]][0]})"}
    gains["gain_question_only"] = "the question-only probe"
    return Table.of(
        {"Method": contents.methods[row["method"]][0], "Passes": f"{row['passes']:g}"}
        | {"Test AUROC, %": estimate(row["auroc"], row["ci_low"], row["ci_high"])}
        | {
            f"Points over {name}": estimate(row[key], row[f"{key}_low"], row[f"{key}_high"])
            for key, name in gains.items()
        }
        | {"Calibration error, points": number(row["ece"])}
        for row in means.sort_values("auroc", ascending=False).to_dict("records")
    )


def methods_table(contents: Contents) -> Table:
    return Table.of(
        {"Method": title, "What it is": without_markdown(text)} for title, text in contents.methods.values()
    )


def exclusions_table(exclusions: pd.DataFrame, shown: FigureSettings) -> Table:
    return Table.of(
        _run(row, shown)
        | {"Left out": "before sampling" if row.stage == "dataset" else "after sampling"}
        | {"Reason": row.reason.replace("_", " "), "Rows": number(row.n, 0)}
        for row in exclusions.itertuples()
    )


def doubtful_table(doubtful: pd.DataFrame, shown: FigureSettings) -> Table:
    """The first rows of each run in doubtful_labels.csv."""
    rank = doubtful.groupby(["model", "dataset"]).cumcount().sort_values(kind="stable")
    return Table.of(
        _run(row, shown)
        | {"Question": row.question, "Answer": row.response, "Gold": row.gold}
        | {"Label": "right" if row.correct else "wrong", "Rule": row.label_rule.replace("_", " ")}
        for row in doubtful.loc[sorted(rank.index[:DOUBTFUL])].itertuples()
    )


def models_table(notes: Notes, contents: Contents) -> Table:
    rows = [
        {"Model": contents.shown.models[model], "Id": own["model_id"], "Adapter": own.get("adapter") or ""}
        | {"Revision": own["revision"], "Type": own["dtype"], "Device": own["device"]}
        for (model, _), own in notes.items()
    ]
    return Table.of({tuple(row.values()): row for row in rows}.values())


def sources_table(notes: Notes, contents: Contents) -> Table:
    return Table.of(
        {
            "Dataset": contents.datasets[dataset],
            "Source": own["source"],
            "Distinct questions": number(own["available"], 0),
        }
        for dataset, own in {dataset: own for (_, dataset), own in notes.items()}.items()
    )


def _run(row: Any, shown: FigureSettings) -> dict[str, str]:
    return {"Model": shown.models[row.model], "Dataset": shown.datasets[row.dataset]}
