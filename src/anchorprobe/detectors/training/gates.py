"""The gate: a probe that predicts a sample's pathway from its untouched activations. Its output is π."""

from dataclasses import dataclass

import torch
from torch import Tensor

from anchorprobe.detectors.training.data import Training
from anchorprobe.knockout.pathways import Pathways, learnable, pathways
from anchorprobe.probes.crossfit import apply, fit_readouts, folds, unseen_readouts


@dataclass(frozen=True)
class Gate:
    groups: Tensor  # [rows]: what it learns to predict
    readout: Tensor  # [width + 1]
    pi: Tensor  # [rows]; for a training row, from a gate that has not seen it


def seeded_pathways(training: Training) -> Pathways:
    return pathways(training.run, training.seed)


def pathway_gate(training: Training, blind: bool) -> Gate:
    """The gate for the pathway. A `blind` one predicts the probe's own verdict instead, and so knows no knockout."""
    found = training.shared(seeded_pathways)
    return fit_gate(training, found.logits <= 0 if blind else found.q_anchored)


def fit_gate(training: Training, groups: Tensor) -> Gate:
    """Fit a gate for `groups` [rows]. With too few training rows in a group, it always gives that group's share."""
    features, train = training.inputs.main, training.rows("train")
    if not learnable(groups[train]):
        readout = torch.zeros(features.shape[1] + 1)
        readout[-1] = ((groups[train].sum() + 0.5) / (train.sum() + 1)).logit()
        return Gate(groups, readout, apply(readout, features).sigmoid())
    options = training.run.main.probe.but(balanced=False)  # since π must be a probability
    fold = folds(training.run.samples, training.seed)
    if len(options.c) == 1:  # the rows of no fold get the gate of all training rows, from the same solve
        readouts = unseen_readouts(features, groups, fold, options.c[0], options)
    else:
        candidates = fit_readouts(features[train], groups[train], options)
        held_out = features[training.rows("validation")]
        losses = [training.validation_loss(apply(one, held_out), groups, False) for one in candidates]
        best = losses.index(min(losses))
        readouts = unseen_readouts(features, groups, fold, options.c[best], options)
        readouts[~train] = candidates[best]
    return Gate(groups, readouts[~train][0].clone(), apply(readouts, features).sigmoid())
