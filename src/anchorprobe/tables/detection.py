"""How well each detector finds the wrong answers among the test rows. A figure is the mean over the seeds."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from anchorprobe.runtime.storage import read_table
from anchorprobe.stats.estimates import Estimate, by_score, combine, mean, ranking, weighted_auroc, wilson_interval
from anchorprobe.tables.results import Results
from anchorprobe.tables.rows import Row, row

CALIBRATION_BINS = 10
COVERAGES = np.arange(5, 101, 5)


@dataclass(frozen=True)
class Listed:
    """What the tables know of a detector method."""

    name: str
    title: str
    plugin: bool = False  # its scores are in a file of their own
    claimed: bool = False  # a claim rests on its gain over the plain probe
    twin: str | None = None  # the method that is its control


@dataclass(frozen=True)
class Scores(Results):
    """A run's results, with the detectors' scores of its test rows."""

    methods: Sequence[Listed] = ()

    @property
    def wrong(self) -> np.ndarray:
        return ~self.best.correct.to_numpy()

    @cached_property
    def by_method(self) -> dict[str, np.ndarray]:
        """Each method's probabilities of a wrong answer, as [seeds, rows]."""
        files = [self.paths.detection, *(self.paths.plugin_scores(one.name) for one in self.methods if one.plugin)]
        table = pd.concat(map(read_table, files)).query("split == 'test'")
        wide = table.pivot(index="id", columns=["method", "seed"], values="p_hallucination").loc[self.best.index]
        return {method.name: wide[method.name].to_numpy().T for method in self.methods}


def average_precision(labels: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The area under the precision-recall curve, in percent, for each row of `weights` [resamples, rows]."""
    positives, negatives = (side[:, ::-1] for side in by_score(labels, scores, weights))
    precision = positives.cumsum(1) / np.maximum(1, (positives + negatives).cumsum(1))
    with np.errstate(invalid="ignore"):
        return 100 * (positives * precision).sum(1) / positives.sum(1)


def calibration_error(labels: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The mean gap between probability and frequency, in bins of equal width."""
    bins = np.minimum(scores * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int)
    gaps = weights @ (np.eye(CALIBRATION_BINS)[bins] * (scores - labels)[:, None])
    return 100 * np.abs(gaps).sum(1) / weights.sum(1)


def detection_table(runs: Iterable[Scores], fewest: int) -> pd.DataFrame:
    """A row per run and method: AUROC, its gain over the plain probe, AUPRC and calibration error."""
    rows = []
    for run in runs:
        wrong, methods = run.wrong, run.by_method
        for method, p in methods.items():
            auroc, by_seed = ranking(wrong, p), [weighted_auroc(wrong, seed, np.ones((1, len(wrong))))[0] for seed in p]
            rows.append(
                {
                    **{"model": run.paths.model, "dataset": run.paths.dataset, "method": method},
                    **{"auroc": auroc.value, "ci_low": auroc.ci_low, "ci_high": auroc.ci_high},
                    **_columns("gain", ranking(wrong, p, minus=methods["probe"])),
                    **_columns("auprc", ranking(wrong, p, statistic=average_precision)),
                    **_columns("ece", ranking(wrong, p, statistic=calibration_error)),
                    **{"seeds": len(p), "auroc_sd": pd.Series(by_seed).std(), "n": len(wrong), "wrong": wrong.sum()},
                    "too_few": auroc.smallest < fewest,
                }
            )
    return pd.DataFrame(rows)


def mean_over_runs(detection: pd.DataFrame) -> pd.DataFrame:
    """A row per method, with its means over the runs in `detection`. The intervals treat the runs as independent."""
    rows = []
    for method, runs in detection.groupby("method", sort=False):
        runs = runs.dropna(subset="auroc")
        means: Row = {"method": method, "runs": len(runs)}
        for columns in (["auroc", "ci_low", "ci_high"], ["gain", "gain_low", "gain_high"]):
            parts = [Estimate(1, 1, *values) for values in runs[columns].to_numpy()]
            pooled = combine(parts, [1 / len(parts)] * len(parts)) if parts else mean([])
            means |= dict(zip(columns, pooled[2:], strict=True))
        rows.append(means | {"auprc": runs.auprc.mean(), "ece": runs.ece.mean()})
    return pd.DataFrame(rows)


def pathways(results: Scores) -> Iterator[Row]:
    """AUROC within each pathway, and the gains on which the methods' claims are judged."""
    wrong, methods = results.wrong, results.by_method
    for listed, (method, p) in zip(results.methods, methods.items(), strict=True):
        for anchor in "QA":
            among = (results.best.anchor == anchor).to_numpy()
            yield row("auroc", ranking(wrong[among], p[:, among]), condition=method, group=anchor)
        if listed.claimed:
            yield row("auroc_minus_probe", ranking(wrong, p, minus=methods["probe"]), condition=method)
        if listed.twin in methods:
            yield row("auroc_minus_blind", ranking(wrong, p, minus=methods[str(listed.twin)]), condition=method)


def coverage(results: Scores) -> Iterator[Row]:
    """Accuracy on the answers that are kept when the most doubtful ones are withheld. Ties share their place."""
    wrong, methods = results.wrong, results.by_method
    kept = np.maximum(1, np.round(COVERAGES / 100 * len(wrong))).astype(int)
    for method, p in methods.items():
        ordered = [pd.Series(~wrong).groupby(seed).transform("mean").to_numpy()[seed.argsort()] for seed in p]
        right = np.mean(ordered, axis=0).cumsum()[kept - 1].clip(max=kept)
        for percent, n, hits, low, high in zip(COVERAGES, kept, right, *wilson_interval(right, kept), strict=True):
            yield row(
                "accuracy", Estimate(n, n, 100 * hits / n, 100 * low, 100 * high), condition=method, coverage=percent
            )


def transfer_table(scores_by_model: Mapping[str, pd.DataFrame], fewest: int) -> pd.DataFrame:
    """A row per model, method, training set and dataset, from the scores that the step `transfer` stored."""
    rows = []
    for model, scores in scores_by_model.items():
        for (method, trained_on, dataset), test in scores.groupby(["method", "trained_on", "dataset"], sort=False):
            n, smallest, *auroc = ranking(~test.correct, test.p_hallucination)
            ece = ranking(~test.correct, test.p_hallucination, statistic=calibration_error).value
            rows.append((model, method, trained_on, dataset, n, *auroc, ece, smallest < fewest))
    keys = ["model", "method", "trained_on", "dataset"]
    return pd.DataFrame(rows, columns=[*keys, "n", "auroc", "ci_low", "ci_high", "ece", "too_few"])


def _columns(name: str, estimate: Estimate) -> dict[str, float]:
    return {name: estimate.value, f"{name}_low": estimate.ci_low, f"{name}_high": estimate.ci_high}
