"""Fits a run's probes on the training rows, picks their penalty on the validation rows, and scores them."""

import time

import pandas as pd
import torch
from torch import Tensor

from anchorprobe.activations.store import CLEAN, Activations
from anchorprobe.config.options import Fitting
from anchorprobe.probes.logistic import class_weights, fit_by_recipe
from anchorprobe.probes.probes import Probes
from anchorprobe.runtime.fitting import layer_chunks, on_device
from anchorprobe.runtime.progress import progress
from anchorprobe.stats.estimates import auroc


def mask(condition: pd.Series) -> Tensor:
    return torch.tensor(condition.tolist(), dtype=torch.bool)


def train_probes(stored: Activations, samples: pd.DataFrame, fitting: Fitting, labels: Tensor | None = None) -> Probes:
    """Fit a probe per layer on the training rows, with the penalty in `fitting.c` that has the lowest validation loss.

    One penalty serves all layers: ΔP's size follows the penalty, so a curve must not mix several.
    Validation rows that are all right or all wrong cannot choose, and the middle penalty is taken. `labels`
    has the probes predict something else than a wrong answer.
    """
    return train_many(stored, samples, fitting, (mask(~samples.correct) if labels is None else labels)[None])[0]


def train_many(stored: Activations, samples: pd.DataFrame, fitting: Fitting, labels: Tensor) -> list[Probes]:
    """What `train_probes` gives for each set of `labels` [sets, rows]. The activations are read once for all."""
    train, validation, cs = mask(samples.split == "train"), mask(samples.split == "validation"), fitting.c
    held_out = validation if len(cs) > 1 else torch.zeros_like(validation)

    def fit(features: Tensor, targets: Tensor, unseen: Tensor) -> tuple[Tensor, Tensor]:
        readouts = fit_by_recipe(features, targets, fitting)
        return readouts, readouts[..., :-1] @ unseen[:, None].mT + readouts[..., -1:]

    parts, reported = [], time.monotonic()
    for layers in layer_chunks(stored.layers, len(samples) * stored.width):
        features = stored.read(CLEAN, layers, train)
        unseen = stored.read(CLEAN, layers, held_out) if held_out.any() else features[:, :0]
        parts.append(on_device(fit, features, labels[:, train], unseen))
        if time.monotonic() - reported > 10:
            reported = time.monotonic()
            progress.info("%d of %d layers fitted", layers.stop, stored.layers)
    readouts, logits = (torch.cat(part).movedim(0, 2) for part in zip(*parts, strict=True))  # [sets, cs, layers, …]
    found = []
    for own, scores, truth in zip(readouts, logits, labels[:, held_out], strict=True):
        losses = torch.nn.functional.softplus(torch.where(truth, -scores, scores)) * class_weights(
            truth, fitting.balanced
        )
        best = int(losses.sum((1, 2)).argmin()) if len(truth.unique()) == 2 else len(cs) // 2
        found.append(Probes(own[best, :, :-1].contiguous(), own[best, :, -1].contiguous(), cs[best]))
    return found


def score_probes(probes: Probes, stored: Activations, samples: pd.DataFrame) -> pd.DataFrame:
    """A row per layer, with AUROC from 0 to 100. `best` marks the best on validation, or else the middle one."""
    scores = pd.DataFrame({"layer": range(stored.layers), "c": probes.c})
    is_held_out = samples.split.isin(["validation", "test"])
    held_out, p_wrong = samples[is_held_out], probes.p_wrong(stored, CLEAN, mask(is_held_out)).numpy()
    for split in ("validation", "test"):
        rows = (held_out.split == split).to_numpy()
        wrong = ~held_out.correct[rows]
        scores[f"{split}_auroc"] = [auroc(wrong.to_numpy(), layer) for layer in p_wrong[:, rows]]
        scores[f"{split}_right"], scores[f"{split}_wrong"] = (~wrong).sum(), wrong.sum()
    best = scores.validation_auroc.idxmax() if scores.validation_auroc.notna().any() else stored.layers // 2
    return scores.assign(best=scores.layer == best)
