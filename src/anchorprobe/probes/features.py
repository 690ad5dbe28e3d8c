"""Centres and scales the features for a fit, and turns its weights into those for raw features."""

import torch
from torch import Tensor


def standardised(features: Tensor, scale: bool, out: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
    """(features - mean) · factor, from features [layers, rows, width]; then that mean and factor, [layers, 1, width].

    Without `scale`, the features are only centred.
    """
    layers, rows, _ = features.shape
    mean = features.mean(1, keepdim=True)
    centred = torch.sub(features, mean, out=out)
    spread = (torch.ones(layers, 1, rows) @ centred.square() / rows).sqrt()
    # A feature that varies by rounding alone must not be blown up into a signal.
    factor = torch.where(spread > 1e-5 * mean.abs(), 1 / spread if scale else torch.ones_like(spread), 0)
    return centred.mul_(factor), mean, factor


def for_raw(weight: Tensor, bias: Tensor, mean: Tensor, factor: Tensor) -> tuple[Tensor, Tensor]:
    """The weight [layers, n, width] and bias [layers, n] that do to raw features what these do to standardised ones."""
    weight = weight * factor
    return weight, bias - (weight * mean).sum(-1)
