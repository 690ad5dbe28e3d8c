"""Mixture of probes (MoP): an expert probe for each pathway, mixed by the gate. With its ablations."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from anchorprobe.detectors.method import Fitted, Method, Weights

if TYPE_CHECKING:
    from torch import Tensor

    from anchorprobe.detectors.inputs import Inputs
    from anchorprobe.detectors.training.data import Training


def mixture(pi: Tensor, experts: Tensor, main: Tensor) -> Tensor:
    """The logit of π·p_Q + (1 − π)·p_A, from `pi` [rows], `experts` [2, width + 1] and `main` [rows, width]."""
    import torch
    from torch.nn.functional import logsigmoid

    from anchorprobe.probes.crossfit import apply

    logits, shares = apply(experts[:, None], main).double(), torch.stack([pi, 1 - pi]).double().log()
    return (shares + logsigmoid(logits)).logsumexp(0) - (shares + logsigmoid(-logits)).logsumexp(0)


def fit_experts(training: Training, groups: Tensor, pi: Tensor) -> Tensor:
    """[2, width + 1]: a probe for the rows in `groups` and one for the rest, with the best penalties for the mixture.

    A group with too few right or wrong answers keeps the plain probe. Rows weigh what they do for the plain probe,
    since balancing each group would erase that one is more often right.
    """
    import torch

    from anchorprobe.knockout.pathways import learnable
    from anchorprobe.probes.crossfit import fit_drawn, fit_readouts
    from anchorprobe.probes.logistic import class_weights

    main, wrong, options = training.inputs.main, training.wrong, training.run.main.probe
    train, validation = training.rows("train"), training.rows("validation")
    both = [train & groups, train & ~groups]
    if options.recipe == "plain" and all(learnable(wrong[rows]) for rows in both):  # nothing to choose, so one solve
        return fit_drawn(main, wrong, [rows.nonzero()[:, 0] for rows in both], options.c[0], options)
    weights = torch.zeros(len(main))
    weights[train] = class_weights(wrong[train], options.balanced)

    def candidates(rows: Tensor) -> Tensor:
        if not learnable(wrong[rows]):
            return training.run.readout[None]
        return fit_readouts(main[rows], wrong[rows], options, weights[rows])

    def loss(pair: Tensor) -> float:
        return training.validation_loss(mixture(pi[validation], pair, main[validation]), wrong, options.balanced)

    first, second = map(candidates, both)
    return min((torch.stack([one, other]) for one in first for other in second), key=loss)


def fit(training: Training, blind: bool) -> Fitted:
    from anchorprobe.detectors.training.gates import pathway_gate

    gate = training.shared(pathway_gate, blind)
    weights = {"gate": gate.readout, "mop.experts": fit_experts(training, gate.groups, gate.pi)}
    return Fitted(weights, score(weights, training.inputs))


def score(weights: Weights, inputs: Inputs) -> Tensor:
    return mixture(inputs.logits(weights["gate"]).sigmoid(), weights["mop.experts"], inputs.main)


def fit_ablation(training: Training, random_gate: bool) -> Fitted:
    """MoP with uniform noise for π, or else with experts that are fitted on random groups."""
    import torch

    from anchorprobe.detectors.training.gates import pathway_gate

    gate, main = training.shared(pathway_gate, False), training.inputs.main
    draw = training.run.random(training.seed % 2**32)
    groups, noise = gate.groups[torch.from_numpy(draw.permutation(len(main)))], torch.from_numpy(draw.random(len(main)))
    if random_gate:
        return Fitted(scores=mixture(noise, training.shared(fit, False).weights["mop.experts"], main))
    return Fitted(scores=mixture(gate.pi, fit_experts(training, groups, gate.pi), main))


METHODS = [
    Method(
        name="mop_random_gate",
        title="MoP, random gate",
        order=60,
        fit=partial(fit_ablation, random_gate=True),
        description="**Paper.** MoP with uniform noise for π.",
    ),
    Method(
        name="mop_plain_experts",
        title="MoP, plain experts",
        order=61,
        fit=partial(fit_ablation, random_gate=False),
        description="**Paper.** MoP whose experts get random groups of the same sizes.",
    ),
    Method(
        name="mop_blind",
        title="MoP, pathway-blind",
        order=62,
        fit=partial(fit, blind=True),
        description="MoP with the probe's own verdict in the pathway's place, so it is as large and knows no knockout.",
    ),
    Method(
        name="mop",
        title="MoP",
        order=63,
        fit=lambda training: training.shared(fit, False),
        score=score,
        claim="A mixture of probes beats the plain probe",
        twin="mop_blind",
        description="**Paper.** π·p_Q + (1 − π)·p_A, with an expert probe for each pathway. **Ours:** rows keep the "
        "plain probe's weights, and a group with fewer than five of a class keeps the plain probe.",
    ),
]
