"""L2-penalised logistic regression for many layers and penalties at once. The objective is scikit-learn's."""

from collections.abc import Sequence

import torch
from torch import Tensor

from anchorprobe.probes.features import for_raw, standardised
from anchorprobe.probes.solver import minimise


def class_weights(labels: Tensor, balanced: bool) -> Tensor:
    """A weight for each row, with mean 1. If `balanced`, both classes weigh the same in all."""
    share = labels.float().mean()
    return torch.where(labels, 0.5 / share, 0.5 / (1 - share)) if balanced else torch.ones(len(labels))


def fit_logistic(
    features: Tensor,
    labels: Tensor,
    cs: Sequence[float],
    balanced: bool = True,
    standardize: bool = True,
    row_weights: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """features [layers, rows, width], labels [rows] -> weight [layers, cs, width] and bias [layers, cs].

    The results apply to the raw features. `row_weights` take the place of the classes' weights. With them, both they
    and the labels may be [cs, rows].
    """
    layers, rows, width = features.shape
    design = features.new_empty(layers, rows, width + 1)
    _, mean, factor = standardised(features, standardize, out=design[..., :width])
    design[..., width] = 1

    row_weights = class_weights(labels, balanced) if row_weights is None else row_weights
    solution = minimise(design, labels.float(), row_weights, torch.tensor(list(cs)))
    return for_raw(solution[..., :width], solution[..., width], mean, factor)
