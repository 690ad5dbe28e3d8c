"""A small MLP: one hidden layer of ReLUs.

It minimises Σ row weight × cross-entropy + |weights|² / 2C, as scikit-learn's `MLPClassifier` does with alpha = 1 / C.
Adam takes a fixed number of steps on all rows, from the same start in every fit.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from anchorprobe.config.probe import Fitting
from anchorprobe.probes.family import Family, Weights

if TYPE_CHECKING:
    from torch import Tensor

UNITS, STEPS, RATE = 32, 200, 0.3


def fit_many(features: Tensor, labels: Tensor, row_weights: Tensor, fitting: Fitting) -> Weights:
    import torch

    from anchorprobe.probes.features import for_raw, standardised

    design, mean, factor = standardised(features, True)
    fits = [_descend(design, *rows, c) for rows in zip(labels, row_weights, strict=True) for c in fitting.c]
    for one in fits:
        one["hidden.weight"], one["hidden.bias"] = for_raw(one["hidden.weight"], one["hidden.bias"], mean, factor)
    return {name: torch.stack([one[name] for one in fits], 1).unflatten(1, (len(labels), -1)) for name in fits[0]}


def logits(weights: Weights, features: Tensor) -> Tensor:
    """For one layer, or for several at once."""
    hidden = (features @ weights["hidden.weight"].mT + weights["hidden.bias"][..., None, :]).relu()
    return (hidden * weights["output.weight"][..., None, :]).sum(-1) + weights["output.bias"][..., None]


def _descend(design: Tensor, labels: Tensor, row_weights: Tensor, c: float) -> Weights:
    """A network for each layer of the design [layers, rows, width]."""
    import torch
    from torch.nn.functional import softplus

    (layers, _, width), draw = design.shape, torch.Generator().manual_seed(0)
    start = {
        "hidden.weight": torch.randn(UNITS, width, generator=draw, device="cpu") / width**0.5,
        "hidden.bias": torch.zeros(UNITS),
        "output.weight": (1 - 2 * (torch.arange(UNITS) % 2)) / UNITS**0.5,  # as many units for each class
        "output.bias": torch.zeros(()),
    }
    weights = {name: torch.stack([one.to(design.device)] * layers).requires_grad_() for name, one in start.items()}
    # Adam moves every weight by about its rate, so that has to follow the weights' size.
    rates = [RATE / (width if name == "hidden.weight" else UNITS) ** 0.5 for name in weights]
    groups = [{"params": [one], "lr": rate} for one, rate in zip(weights.values(), rates, strict=True)]
    adam = torch.optim.Adam(groups, betas=(0.9, 0.9))
    schedule, signs = torch.optim.lr_scheduler.CosineAnnealingLR(adam, STEPS), 1 - 2 * labels.float()
    with torch.enable_grad():
        for _ in range(STEPS):
            adam.zero_grad()
            penalty = weights["hidden.weight"].square().sum() + weights["output.weight"].square().sum()
            ((softplus(signs * logits(weights, design)) * row_weights).sum() + penalty / (2 * c)).backward()
            adam.step()
            schedule.step()
    return {name: one.detach() for name, one in weights.items()}


FAMILY = Family(
    name="mlp", fit_many=fit_many, logits=logits, options={"c": [0.01, 0.03, 0.1, 0.3, 1.0], "balanced": True}, cost=40
)
