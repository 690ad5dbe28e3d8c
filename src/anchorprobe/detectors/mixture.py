"""Mixture of probes: a gate that predicts a sample's group, and an expert probe for each group."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import softplus

from anchorprobe.detectors.heads import mixture
from anchorprobe.s5_probes.crossfit import apply, fit_readouts, folds, unseen_readouts
from anchorprobe.s5_probes.logistic import class_weights
from anchorprobe.s6_interventions.awareness import learnable
from anchorprobe.s6_interventions.run import Run


@dataclass(frozen=True)
class Gate:
    readout: Tensor  # [width + 1]
    pi: Tensor  # [rows]; for a training row, from a gate that has not seen it


def validation_loss(run: Run, logits: Tensor, labels: Tensor, balanced: bool) -> float:
    """Of the validation rows' `logits`. Zero without such rows, so that the first candidate is taken."""
    truth = labels[run.rows("validation")]
    return float((softplus(torch.where(truth, -logits, logits)) * class_weights(truth, balanced)).sum())


def fit_gate(run: Run, features: Tensor, groups: Tensor, seed: int) -> Gate:
    """Its classes are not balanced, since π must be a probability. With too few of a group, it is their share."""
    train, options = run.rows("train"), run.probe_options.model_copy(update={"balanced": False})
    if not learnable(groups[train]):
        readout = torch.zeros(features.shape[1] + 1)
        readout[-1] = ((groups[train].sum() + 0.5) / (train.sum() + 1)).logit()
        return Gate(readout, apply(readout, features).sigmoid())
    candidates = _fit(run, features[train], groups[train], torch.ones(int(train.sum())))
    losses = [validation_loss(run, apply(one, features[run.rows("validation")]), groups, False) for one in candidates]
    best = losses.index(min(losses))
    readouts = unseen_readouts(features, groups, folds(run.samples, seed), options.c[best], options)
    readouts[~train] = candidates[best]
    return Gate(candidates[best], apply(readouts, features).sigmoid())


def fit_experts(run: Run, features: Tensor, groups: Tensor, pi: Tensor, plain: Tensor) -> Tensor:
    """[2, width + 1], each with the penalty under which the mixture does best. A one-sided group keeps `plain`.

    Rows weigh what they do for the plain probe. Balancing each group would erase that one is more often right.
    """
    train, validation, balanced = run.rows("train"), run.rows("validation"), run.probe_options.balanced
    weights = torch.zeros(len(features))
    weights[train] = class_weights(run.wrong[train], balanced)
    first, second = (
        _fit(run, features[rows], run.wrong[rows], weights[rows]) if learnable(run.wrong[rows]) else plain[None]
        for rows in (train & groups, train & ~groups)
    )
    return min(
        (torch.stack([one, other]) for one in first for other in second),
        key=lambda pair: validation_loss(run, mixture(pi[validation], pair, features[validation]), run.wrong, balanced),
    )


def _fit(run: Run, features: Tensor, labels: Tensor, row_weights: Tensor) -> Tensor:
    """[penalties, width + 1]."""
    options = run.probe_options
    return fit_readouts(features, labels, options.c, False, options.standardize, row_weights)
