"""How well each detector finds the wrong answers among the test rows. A figure is the mean over the seeds."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from anchorprobe.config.paths import RunPaths
from anchorprobe.labels.gaps import usable
from anchorprobe.labels.overlap import seen_elsewhere
from anchorprobe.runtime.progress import counted
from anchorprobe.runtime.storage import read_table
from anchorprobe.stats.estimates import Estimate, bootstrapped, ranking, resamples, weighted_auroc, wilson_interval
from anchorprobe.stats.estimates import auroc as plain_auroc
from anchorprobe.stats.groups import group_numbers, grouped_by, jackknife
from anchorprobe.stats.measures import average_precision, calibration_error
from anchorprobe.tables.results import Results
from anchorprobe.tables.rows import Row, row

# The columns of a mean gain, and the method that it is over.
RIVALS = {"gain": "probe", "gain_token_min": "token_min", "gain_question_only": "question_only"}
# The best of all other methods on the test rows is the `best_rival`, which can only flatter it.
OURS = ["combined", "combined_knockout"]
COVERAGES = np.arange(5, 101, 5)


@dataclass(frozen=True)
class ComparedMethod:
    """What the tables know of a detector method."""

    name: str
    title: str
    plugin: bool = False  # its scores are in a file of their own
    claimed: bool = False  # a claim rests on its gain over the plain probe
    twin: str | None = None  # the method that is its control
    passes: float = 1


@dataclass(frozen=True)
class Scores(Results):
    """A run's results, with the detectors' scores of its test rows."""

    methods: Sequence[ComparedMethod] = ()

    @cached_property
    def wrong(self) -> pd.Series:
        return ~self.best.correct

    @cached_property
    def by_method(self) -> dict[str, np.ndarray]:
        """Each method's probabilities of a wrong answer, as [seeds, rows]."""
        names = ["detection", *(f"methods/{one.name}" for one in self.methods if one.plugin)]
        table = pd.concat(read_table(self.paths.file(f"{name}.parquet")) for name in names).query("split == 'test'")
        wide = table.pivot(index="id", columns=["method", "seed"], values="p_hallucination").loc[self.best.index]
        return {method.name: wide[method.name].to_numpy().T for method in self.methods}


def detection_table(runs: Iterable[Scores], fewest: int) -> pd.DataFrame:
    """A row per run and method: AUROC, its gain over the plain probe, AUPRC and calibration error."""
    return pd.DataFrame(one for run in runs for one in _detection_rows(run, fewest))


def _detection_rows(run: Scores, fewest: int) -> list[Row]:
    rows: list[Row] = []
    with grouped_by(run.groups):
        wrong, methods = run.wrong, run.by_method
        for method, p in methods.items():
            auroc = ranking(wrong, p)
            by_seed = [plain_auroc(wrong.to_numpy(), seed) for seed in p]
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
    return rows


def mean_over_runs(runs: Sequence[Scores], detection: pd.DataFrame) -> pd.DataFrame:
    """A row per method, with its means over the runs that have right and wrong test rows.

    Runs share questions, so their errors go together. A resample therefore draws their groups, and each counts as
    often in every run that has it.
    """
    scored = [run for run in runs if 0 < run.wrong.sum() < len(run.wrong)]
    asked = [run.samples.group for run in scored]
    questions = pd.Index(sorted({question for own in asked for question in own}))
    drawn = resamples(np.arange(len(questions)))
    auroc = {method: np.full(len(drawn), 0.0 if scored else np.nan) for method in detection.method}
    for run, own in zip(counted(scored, "run"), asked, strict=True):
        wrong, weights = run.wrong.to_numpy(), drawn.T[questions.get_indexer(own)].T
        for method, p in run.by_method.items():
            seeds = p[:1] if (p == p[0]).all() else p
            auroc[method] += np.mean([weighted_auroc(wrong, seed, weights) for seed in seeds], axis=0) / len(scored)
    best = max((name for name in auroc if name not in OURS), key=lambda name: auroc[name][0])
    rows = []
    for method, own in detection.groupby("method", sort=False):
        value, low, high = bootstrapped(auroc[method], 0, 0)[2:]
        means: Row = {"method": method, "runs": len(scored), "auroc": value, "ci_low": low, "ci_high": high}
        gains = [_columns(name, bootstrapped(auroc[method] - auroc[rival], 0, 0)) for name, rival in RIVALS.items()]
        own = own.dropna(subset="auroc")
        means |= gains[0] | {"auprc": own.auprc.mean(), "ece": own.ece.mean()} | gains[1] | gains[2]
        over_best = bootstrapped(auroc[method] - auroc[best], 0, 0)
        rows.append(means | {"best_rival": best} | _columns("gain_best_rival", over_best))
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
    wrong, methods, groups = results.wrong.to_numpy(), results.by_method, group_numbers(results.wrong)
    kept = np.maximum(1, np.round(COVERAGES / 100 * len(wrong))).astype(int)
    for method, p in methods.items():
        ordered = [pd.Series(~wrong).groupby(seed).transform("mean").to_numpy()[seed.argsort()] for seed in p]
        right = np.mean(ordered, axis=0).cumsum()[kept - 1].clip(max=kept)
        for percent, n, hits in zip(COVERAGES, kept, right, strict=True):
            surest = p.mean(0).argsort(kind="stable")[:n]
            found = jackknife(wrong[surest], groups[surest])
            low, high = wilson_interval(hits / n * found.effective[0], found.effective[0])
            estimate = Estimate(n, found.groups[0], 100 * hits / n, 100 * low, 100 * high)
            yield row("accuracy", estimate, condition=method, coverage=percent)


def transfer_table(
    runs: Sequence[RunPaths], transfers: Mapping[str, Path], training_sets: Mapping[str, Sequence[str]], fewest: int
) -> pd.DataFrame:
    """A row per model, method, training set and dataset, from the scores in each model's file of `transfers`.

    A test row is left out, and counted in `overlap`, if the detector met its question in another dataset's training or
    validation rows.
    """
    rows = []
    for model in counted(dict.fromkeys(run.model for run in runs), "model"):
        own = {run.dataset: usable(read_table(run.samples)) for run in runs if run.model == model}
        samples = pd.concat([part.assign(dataset=dataset) for dataset, part in own.items()], ignore_index=True)
        test, fitted = (
            samples[samples.split == "test"].set_index(["dataset", "id"], drop=False),
            samples.split != "test",
        )
        seen = {
            name: seen_elsewhere(test, samples[fitted & samples.dataset.isin(members)])
            for name, members in training_sets.items()
        }
        scores = read_table(transfers[model])
        for (method, trained_on, dataset), part in scores.groupby(["method", "trained_on", "dataset"], sort=False):
            kept = part[~seen[trained_on][dataset][part.id].to_numpy()].set_index("id")
            with grouped_by(own[dataset].set_index("id").group):
                n, smallest, *auroc = ranking(~kept.correct, kept.p_hallucination)
            ece = ranking(~kept.correct, kept.p_hallucination, statistic=calibration_error).value
            rows.append((model, method, trained_on, dataset, n, *auroc, ece, smallest < fewest, len(part) - n))
    keys = ["model", "method", "trained_on", "dataset"]
    return pd.DataFrame(rows, columns=[*keys, "n", "auroc", "ci_low", "ci_high", "ece", "too_few", "overlap"])


def _columns(name: str, estimate: Estimate) -> dict[str, float]:
    return {name: estimate.value, f"{name}_low": estimate.ci_low, f"{name}_high": estimate.ci_high}
