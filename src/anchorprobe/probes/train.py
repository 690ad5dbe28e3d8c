"""Fits a run's probes on the training rows, picks their penalty on the validation rows, and scores them."""

import math
import time

import pandas as pd
import torch
from torch import Tensor

from anchorprobe.activations.store import CLEAN, Activations
from anchorprobe.config.options import Fitting
from anchorprobe.probes.logistic import class_weights, fit_by_recipe
from anchorprobe.probes.probes import Probes
from anchorprobe.runtime.progress import progress

CHUNK_BYTES = 2**25  # layers are fitted together up to this size, so memory hardly grows with the samples


def mask(condition: pd.Series) -> Tensor:
    return torch.tensor(condition.tolist(), dtype=torch.bool)


def train_probes(stored: Activations, samples: pd.DataFrame, fitting: Fitting, labels: Tensor | None = None) -> Probes:
    """Fit a probe per layer on the training rows, with the penalty in `fitting.c` that has the lowest validation loss.

    One penalty serves all layers: ΔP's size follows the penalty, so a curve must not mix several.
    Validation rows that are all right or all wrong cannot choose, and the middle penalty is taken. `labels`
    has the probes predict something else than a wrong answer.
    """
    wrong = mask(~samples.correct) if labels is None else labels
    train, validation = mask(samples.split == "train"), mask(samples.split == "validation")
    chunk = max(1, CHUNK_BYTES // (4 * len(samples) * stored.width))
    cs = fitting.c
    weights, biases, loss = [], [], torch.zeros(len(cs))
    reported = time.monotonic()
    for first in range(0, stored.layers, chunk):
        features = torch.cat(list(stored.blocks(CLEAN, slice(first, min(first + chunk, stored.layers)))), dim=1)
        weight, bias = fit_by_recipe(features[:, train], wrong[train], fitting)
        logits = weight @ features[:, validation].mT + bias[..., None]  # [layers, cs, rows]
        losses = torch.nn.functional.softplus(torch.where(wrong[validation], -logits, logits))
        loss += (losses * class_weights(wrong[validation], fitting.balanced)).sum((0, 2))
        weights.append(weight)
        biases.append(bias)
        if time.monotonic() - reported > 10:
            reported = time.monotonic()
            progress.info("%d of %d layers fitted", first + len(weight), stored.layers)
    best = int(loss.argmin()) if len(wrong[validation].unique()) == 2 else len(cs) // 2
    return Probes(torch.cat(weights)[:, best], torch.cat(biases)[:, best], cs[best])


def score_probes(probes: Probes, stored: Activations, samples: pd.DataFrame) -> pd.DataFrame:
    """A row per layer, with AUROC from 0 to 100. `best` marks the best on validation, or else the middle one."""
    from sklearn.metrics import roc_auc_score  # slow to import, and a saved detector does without it

    p_wrong = probes.p_wrong(stored, CLEAN).numpy()
    scores = pd.DataFrame({"layer": range(stored.layers), "c": probes.c})
    for split in ("validation", "test"):
        rows = (samples.split == split).to_numpy()
        wrong = ~samples.correct[rows]
        scores[f"{split}_auroc"] = [
            100 * roc_auc_score(wrong, layer[rows]) if wrong.nunique() == 2 else math.nan for layer in p_wrong
        ]
        scores[f"{split}_right"], scores[f"{split}_wrong"] = (~wrong).sum(), wrong.sum()
    best = scores.validation_auroc.idxmax() if scores.validation_auroc.notna().any() else stored.layers // 2
    return scores.assign(best=scores.layer == best)
