"""Fits a run's probes on the training rows, picks their penalty on the validation rows, and scores them."""

from collections.abc import Sequence
from functools import partial
from itertools import product

import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import softplus

from anchorprobe.activations.store import CLEAN, Activations
from anchorprobe.activations.vectors import Sent
from anchorprobe.config.probe import Fitting
from anchorprobe.probes.family import Weights, family_of
from anchorprobe.probes.fit import fit_by_recipe, fit_weights, weights_on_device
from anchorprobe.probes.logistic import class_weights
from anchorprobe.probes.probes import Probes
from anchorprobe.runtime.fitting import layer_chunks
from anchorprobe.stats.estimates import auroc

_LOGITS = ""  # the name under which the held-out logits go along with a family's tensors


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
    held_out = mask(samples.split == "validation") & (len(fitting.c) > 1)
    return [probes for probes, _ in _train([stored], samples, fitting, labels, held_out)[0]]


def train_and_score(
    views: Sequence[Activations], samples: pd.DataFrame, fitting: Fitting
) -> list[tuple[Probes, pd.DataFrame]]:
    """What `train_probes` and `score_probes` give for each of one site's views. Its shards are read once for all."""
    found = _train(views, samples, fitting, mask(~samples.correct)[None], mask(_is_held_out(samples)))
    return [(probes, _scores(probes, logits.double().sigmoid(), samples)) for ((probes, logits),) in found]


def _train(
    views: Sequence[Activations], samples: pd.DataFrame, fitting: Fitting, labels: Tensor, held_out: Tensor
) -> list[list[tuple[Probes, Tensor]]]:
    """For each view and set of labels: the probes, and their logits [layers, rows] of the rows `held_out`."""
    train, validation = mask(samples.split == "train"), mask(samples.split == "validation")[held_out]

    fit = partial(_fit_nonlinear if family_of(fitting).logits else _fit_linear, fitting)

    def choose(found: Weights, truth: Tensor) -> tuple[Probes, Tensor]:
        """From tensors that have [cs, layers] in front."""
        logits = found.pop(_LOGITS)
        scores = logits[..., validation]
        losses = softplus(torch.where(truth, -scores, scores)) * class_weights(truth, fitting.balanced)
        best = int(losses.sum((1, 2)).argmin()) if len(truth.unique()) == 2 else len(fitting.c) // 2
        weights = {name: one[best].contiguous() for name, one in found.items()}
        return Probes.of(weights, fitting.c[best], fitting), logits[best]

    parts: list[list[Weights]] = [[] for _ in views]
    for layers in layer_chunks(views[0].layers, len(samples) * views[0].width, on_host=False):
        sent: Sent = {}
        for view, own in zip(views, parts, strict=True):
            vectors = view.vectors(CLEAN, layers, sent)
            own.append(weights_on_device(fit, vectors.among(train), labels[:, train], vectors.among(held_out)))
    joined = [{name: torch.cat([part[name] for part in own]).movedim(0, 2) for name in own[0]} for own in parts]
    truths = list(enumerate(labels[:, held_out][:, validation]))
    return [[choose({name: one[at] for name, one in own.items()}, truth) for at, truth in truths] for own in joined]


def _fit_linear(fitting: Fitting, features: Tensor, labels: Tensor, unseen: Tensor) -> Weights:
    """The probes, and their logits of `unseen` [layers, rows, width]. All have [layers, sets, cs] in front."""
    readouts = fit_by_recipe(features, labels, fitting)
    logits = (readouts[..., :-1].flatten(1, 2) @ unseen.mT).unflatten(1, readouts.shape[1:3]) + readouts[..., -1:]
    return {"weight": readouts[..., :-1], "bias": readouts[..., -1], _LOGITS: logits}


def _fit_nonlinear(fitting: Fitting, features: Tensor, labels: Tensor, unseen: Tensor) -> Weights:
    weights = fit_weights(features, labels, fitting)
    logits = [
        Probes.of({name: one[:, own, at] for name, one in weights.items()}, c, fitting).logits_there(unseen)
        for own, (at, c) in product(range(len(labels)), enumerate(fitting.c))
    ]
    return weights | {_LOGITS: torch.stack(logits, 1).unflatten(1, (len(labels), -1))}


def score_probes(probes: Probes, stored: Activations, samples: pd.DataFrame) -> pd.DataFrame:
    """A row per layer, with AUROC from 0 to 100. `best` marks the best on validation, or else the middle one."""
    return _scores(probes, probes.p_wrong(stored, CLEAN, mask(_is_held_out(samples))), samples)


def _is_held_out(samples: pd.DataFrame) -> pd.Series:
    return samples.split.isin(["validation", "test"])


def _scores(probes: Probes, p_wrong: Tensor, samples: pd.DataFrame) -> pd.DataFrame:
    scores, held_out = pd.DataFrame({"layer": range(len(p_wrong)), "c": probes.c}), samples[_is_held_out(samples)]
    for split in ("validation", "test"):
        rows = (held_out.split == split).to_numpy()
        wrong = ~held_out.correct[rows]
        scores[f"{split}_auroc"] = [auroc(wrong.to_numpy(), layer) for layer in p_wrong.numpy()[:, rows]]
        scores[f"{split}_right"], scores[f"{split}_wrong"] = (~wrong).sum(), wrong.sum()
    best = scores.validation_auroc.idxmax() if scores.validation_auroc.notna().any() else len(p_wrong) // 2
    return scores.assign(best=scores.layer == best)
