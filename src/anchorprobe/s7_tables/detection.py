"""How well each detector finds the wrong answers among the test rows. A figure is the mean over the seeds."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from anchorprobe.s7_tables.estimates import Estimate, by_score, combine, mean, ranking, weighted_auroc, wilson_interval
from anchorprobe.s7_tables.results import Results, Row, row
from anchorprobe.storage import read_table

METHODS = {
    "shuffled": "Shuffled labels",
    "length": "Answer length",
    "p_true": "P(True)",
    "token_mean": "Token score, mean",
    "token_min": "Token score, min",
    "token_max": "Token score, max",
    "text_only": "Text only",
    "question_only": "Question-only probe",
    "probe": "Probe",
    "mop_random_gate": "MoP, random gate",
    "mop_plain_experts": "MoP, plain experts",
    "mop_blind": "MoP, pathway-blind",
    "mop": "MoP",
    "pr_blind": "PR, pathway-blind",
    "pr": "PR",
    "combined": "Combined",
    "combined_knockout": "Combined, with knockout",
}
CALIBRATION_BINS = 10
COVERAGES = np.arange(5, 101, 5)


def scores_of(results: Results) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Whether each test row is wrong, and each method's probabilities [seeds, rows]."""
    table = read_table(results.folder / "detection.parquet").query("split == 'test'")
    wide = table.pivot(index="id", columns=["method", "seed"], values="p_hallucination").loc[results.best.index]
    return ~results.best.correct.to_numpy(), {name: wide[name].to_numpy().T for name in METHODS if name in wide}


def average_precision(labels: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    positives, negatives = (side[:, ::-1] for side in by_score(labels, scores, weights))
    precision = positives.cumsum(1) / np.maximum(1, (positives + negatives).cumsum(1))
    with np.errstate(invalid="ignore"):
        return 100 * (positives * precision).sum(1) / positives.sum(1)


def calibration_error(labels: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The mean gap between probability and frequency, in bins of equal width."""
    bins = np.minimum(scores * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int)
    gaps = weights @ (np.eye(CALIBRATION_BINS)[bins] * (scores - labels)[:, None])
    return 100 * np.abs(gaps).sum(1) / weights.sum(1)


def detection_table(runs: Path, settings: dict[str, Any]) -> pd.DataFrame:
    rows, shown = [], settings["figure"]
    for model, dataset in settings["runs"]:
        wrong, methods = scores_of(Results(runs / model / dataset, shown["site"], shown["token"], settings))
        for method, p in methods.items():
            auroc, by_seed = ranking(wrong, p), [weighted_auroc(wrong, seed, np.ones((1, len(wrong))))[0] for seed in p]
            rows.append(
                {
                    **{"model": model, "dataset": dataset, "method": method},
                    **{"auroc": auroc.value, "ci_low": auroc.ci_low, "ci_high": auroc.ci_high},
                    **_columns("gain", ranking(wrong, p, minus=methods["probe"])),
                    **_columns("auprc", ranking(wrong, p, statistic=average_precision)),
                    **_columns("ece", ranking(wrong, p, statistic=calibration_error)),
                    **{"seeds": len(p), "auroc_sd": pd.Series(by_seed).std(), "n": len(wrong), "wrong": wrong.sum()},
                    "too_few": auroc.smallest < settings["fewest"],
                }
            )
    return pd.DataFrame(rows)


def mean_over_runs(detection: pd.DataFrame) -> pd.DataFrame:
    """A row per method. The intervals treat the runs as independent."""
    rows = []
    for method, runs in detection.groupby("method", sort=False):
        runs = runs.dropna(subset="auroc")
        means: dict[str, Any] = {"method": method, "runs": len(runs)}
        for columns in (["auroc", "ci_low", "ci_high"], ["gain", "gain_low", "gain_high"]):
            parts = [Estimate(1, 1, *values) for values in runs[columns].to_numpy()]
            pooled = combine(parts, [1 / len(parts)] * len(parts)) if parts else mean([])
            means |= dict(zip(columns, pooled[2:], strict=True))
        rows.append(means | {"auprc": runs.auprc.mean(), "ece": runs.ece.mean()})
    return pd.DataFrame(rows)


def pathways(results: Results) -> Iterator[Row]:
    """AUROC within each pathway, and what the paper's detectors gain from knowing it."""
    wrong, methods = scores_of(results)
    for method, p in methods.items():
        for anchor in "QA":
            among = (results.best.anchor == anchor).to_numpy()
            yield row("auroc", ranking(wrong[among], p[:, among]), condition=method, group=anchor)
        if f"{method}_blind" in methods:
            yield row("auroc_minus_probe", ranking(wrong, p, minus=methods["probe"]), condition=method)
            yield row("auroc_minus_blind", ranking(wrong, p, minus=methods[f"{method}_blind"]), condition=method)


def coverage(results: Results) -> Iterator[Row]:
    """Accuracy on the answers that are kept when the most doubtful ones are withheld. Ties share their place."""
    wrong, methods = scores_of(results)
    kept = np.maximum(1, np.round(COVERAGES / 100 * len(wrong))).astype(int)
    for method, p in methods.items():
        ordered = [pd.Series(~wrong).groupby(seed).transform("mean").to_numpy()[seed.argsort()] for seed in p]
        right = np.mean(ordered, axis=0).cumsum()[kept - 1].clip(max=kept)
        for percent, n, hits, low, high in zip(COVERAGES, kept, right, *wilson_interval(right, kept), strict=True):
            yield row(
                "accuracy", Estimate(n, n, 100 * hits / n, 100 * low, 100 * high), condition=method, coverage=percent
            )


def transfer_table(runs: Path, settings: dict[str, Any]) -> pd.DataFrame:
    rows = []
    for model in dict(settings["figure"]["models"]):
        scores = read_table(runs / model / "_transfer.parquet")
        for (method, trained_on, dataset), test in scores.groupby(["method", "trained_on", "dataset"], sort=False):
            n, smallest, *auroc = ranking(~test.correct, test.p_hallucination)
            ece = ranking(~test.correct, test.p_hallucination, statistic=calibration_error).value
            rows.append((model, method, trained_on, dataset, n, *auroc, ece, smallest < settings["fewest"]))
    keys = ["model", "method", "trained_on", "dataset"]
    return pd.DataFrame(rows, columns=[*keys, "n", "auroc", "ci_low", "ci_high", "ece", "too_few"])


def _columns(name: str, estimate: Estimate) -> dict[str, float]:
    return {name: estimate.value, f"{name}_low": estimate.ci_low, f"{name}_high": estimate.ci_high}
