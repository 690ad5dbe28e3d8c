"""The calls that need no language model: probes, a run's files, tests, plots and audits."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from scipy.stats import bootstrap
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler
from torch import Tensor

from anchorprobe import Run, evaluate, plot, two_pathways
from anchorprobe.probes.families.mlp import STEPS, UNITS
from anchorprobe.probes.family import built_in_families
from anchorprobe.probes.fit import fit_weights
from benchmarks.matrix.cell import Cell
from benchmarks.matrix.given import Given

Scorer = Callable[[np.ndarray], np.ndarray]  # from one layer's activations to a score for each row
# By how many points the mean held-out AUROC may differ. `plain` stops early, and `mlp` starts at random.
TOLERANCE = {"tuned": 0.1, "plain": 1, "class_means": 0.1, "mlp": 5}


def probes(given: Given) -> Iterator[Cell]:
    run = given.run
    hidden, wrong = run.activations(), torch.tensor((~run.samples.correct).tolist())
    train = torch.tensor((run.samples.split == "train").tolist())
    for name in TOLERANCE:
        for layers in (1, 3 if name == "mlp" else len(hidden)):
            yield _fit(name, hidden[-layers:], wrong, train)
    weight, bias = run.probes.weight[..., None], run.probes.bias[:, None]
    for rows in (hidden[:, :1], hidden):
        theirs = partial(lambda own: (own @ weight)[..., 0] + bias, rows)
        yield Cell("`Probes.logits`", f"{rows.shape[1]} rows", partial(run.probes.logits, rows), theirs)


def results(given: Given) -> Iterator[Cell]:
    run = given.run
    yield Cell("`Run.load`, `activations`", f"{len(run.samples)} rows", lambda: Run.load(run.folder).activations())
    best = run.knockouts.query(f"condition == 'question' and layer == {run.layer}")
    yield Cell("`two_pathways`", f"{len(best)} rows", partial(two_pathways, best.logit_before, best.logit_after))
    table = pd.read_csv(given.results.root / "figures" / "main.csv")
    yield Cell("`plot`", f"{table.model.nunique()} panels", partial(_plot, table))
    for rows in (200, 2000):
        audited = labelled(rows)
        ours = partial(evaluate, audited, scores={"rival": "score"})
        yield Cell("`evaluate`", f"{rows:,} rows", ours, partial(_auroc, audited), _same_auroc)


def labelled(rows: int) -> pd.DataFrame:
    """Made-up rows with a rival's score."""
    draw = np.random.default_rng(0)
    correct, texts = draw.random(rows) < 0.5, [f"What is {row} plus one?" for row in range(rows)]
    answers = [f"It is {number}." for number in draw.integers(0, rows, rows)]
    return pd.DataFrame({"question": texts, "response": answers, "correct": correct, "score": draw.normal(~correct)})


def _fit(name: str, hidden: Tensor, wrong: Tensor, train: Tensor) -> Cell:
    family, seen, held_out = built_in_families()[name], hidden[:, train], hidden[:, ~train]
    fitting = family.fitting()

    def theirs() -> list[Scorer]:
        return [one for layer in seen.numpy() for one in _sklearn(name, layer, wrong[train].numpy(), fitting.c)]

    def agree(ours: dict[str, Tensor], scorers: list[Scorer]) -> bool:
        logits, gaps = family.logits or (lambda own, rows: rows @ own["weight"]), []
        for (layer, c), scorer in zip(np.ndindex(len(hidden), len(fitting.c)), scorers, strict=True):
            own = logits({key: one[layer, 0, c] for key, one in ours.items()}, held_out[layer])
            gaps.append(
                roc_auc_score(wrong[~train], own) - roc_auc_score(wrong[~train], scorer(held_out[layer].numpy()))
            )
        return abs(100 * np.mean(gaps)) < TOLERANCE[name]

    ours = partial(fit_weights, seen, wrong[train][None], fitting)
    return Cell(f"fitting `{name}`", f"{len(hidden)} layers", ours, theirs, agree)


def _sklearn(name: str, rows: np.ndarray, labels: np.ndarray, cs: list[float]) -> list[Scorer]:
    """One for each penalty."""
    if name == "class_means":
        return [(rows[labels].mean(0) - rows[~labels].mean(0)).__rmatmul__]
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        if name == "plain":
            return [LogisticRegression().fit(rows, labels).decision_function]
        scaler = StandardScaler()
        scaled, fitted = scaler.fit_transform(rows), list[Any]()
        for c in cs:
            network = MLPClassifier([UNITS], alpha=1 / c, batch_size=len(rows), max_iter=STEPS, random_state=0)
            linear = LogisticRegression(C=c, class_weight="balanced", max_iter=1000)
            fitted.append((network if name == "mlp" else linear).fit(scaled, labels))
    return [partial(lambda one, own: one.predict_proba(scaler.transform(own))[:, 1], one) for one in fitted]


def _plot(table: pd.DataFrame) -> None:
    plot(table, Figure().subplots(1, table.model.nunique()))


def _auroc(rows: pd.DataFrame) -> float:
    """One measure with its interval, of the many that `evaluate` gives."""
    bootstrap((~rows.correct, rows.score), roc_auc_score, paired=True, n_resamples=1000, method="percentile", rng=0)
    return 100 * roc_auc_score(~rows.correct, rows.score)


def _same_auroc(metrics: pd.DataFrame, theirs: float) -> bool:
    return (
        abs(metrics.query("method == 'rival' and subset == 'all' and measure == 'auroc'").value.item() - theirs) < 0.01
    )
