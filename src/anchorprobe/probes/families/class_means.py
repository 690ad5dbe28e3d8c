"""The difference of the two classes' means.

Along that direction the classes count as normal distributions with one variance, which gives the log-odds their scale.
If the classes weigh the same, the verdict is that of the nearer mean.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from anchorprobe.config.probe import Fitting
from anchorprobe.probes.family import Family, Weights

if TYPE_CHECKING:
    from torch import Tensor


def fit_many(features: Tensor, labels: Tensor, row_weights: Tensor, fitting: Fitting) -> Weights:
    import torch

    from anchorprobe.probes.features import for_raw, standardised

    design, mean, factor = standardised(features, fitting.standardize)
    classes = [row_weights * ~labels, row_weights * labels]
    right, wrong = (own / own.sum(1, keepdim=True) @ design for own in classes)  # each [layers, sets, width]
    direction = wrong - right
    gap, middle = direction.square().sum(-1), (direction * (wrong + right)).sum(-1) / 2
    residuals = direction @ design.mT - middle[..., None] - gap[..., None] * (labels.float() - 0.5)
    variance = (residuals.square() * row_weights).sum(-1) / row_weights.sum(1)
    # Classes without any spread would get infinite log-odds.
    slope = torch.where(gap > 0, gap / variance.maximum(1e-6 * gap.square()), 0)
    prior = (classes[1].sum(1) / classes[0].sum(1)).log()
    weight, bias = for_raw(slope[..., None] * direction, prior - slope * middle, mean, factor)
    return {"weight": weight[:, :, None], "bias": bias[:, :, None]}


FAMILY = Family(name="class_means", fit_many=fit_many, options={"balanced": True, "standardize": False}, cost=0.03)
