"""L2-penalised logistic regression for many layers and penalties at once. The objective is scikit-learn's."""

from collections.abc import Sequence

import torch
from torch import Tensor

from anchorprobe.config.probe import Fitting
from anchorprobe.probes.lbfgs import fit_plain
from anchorprobe.probes.solver import minimise


def class_weights(labels: Tensor, balanced: bool) -> Tensor:
    """A weight for each row, with mean 1. If `balanced`, both classes weigh the same in all."""
    share = labels.float().mean()
    return torch.where(labels, 0.5 / share, 0.5 / (1 - share)) if balanced else torch.ones(len(labels))


def fit_by_recipe(features: Tensor, labels: Tensor, fitting: Fitting, row_weights: Tensor | None = None) -> Tensor:
    """Fit features [layers, rows, width] to each set of labels [sets, rows], with each penalty in `fitting.c`.

    Returns [layers, sets, cs, width + 1]: the weights for raw features, and then the bias. `row_weights` [sets, rows]
    take the place of the classes' weights.
    """
    if row_weights is None:
        row_weights = torch.stack([class_weights(own, fitting.balanced) for own in labels])
    if fitting.recipe == "plain":
        return fit_plain(features, labels, row_weights)[:, :, None]
    cs, (labels, row_weights) = (
        fitting.c * len(labels),
        (one.repeat_interleave(len(fitting.c), 0) for one in (labels, row_weights)),
    )
    weight, bias = fit_logistic(features, labels, cs, standardize=fitting.standardize, row_weights=row_weights)
    return torch.cat([weight, bias[..., None]], dim=2).unflatten(1, (-1, len(fitting.c)))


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
    mean = features.mean(1, keepdim=True)
    design = features.new_empty(layers, rows, width + 1)
    centred = torch.sub(features, mean, out=design[..., :width])
    spread = (torch.ones(layers, 1, rows) @ centred.square() / rows).sqrt()
    # A feature that varies by rounding alone must not be blown up into a signal.
    factor = torch.where(spread > 1e-5 * mean.abs(), 1 / spread if standardize else torch.ones_like(spread), 0)
    centred *= factor
    design[..., width] = 1

    row_weights = class_weights(labels, balanced) if row_weights is None else row_weights
    solution = minimise(design, labels.float(), row_weights, torch.tensor(list(cs)))
    weight = solution[..., :width] * factor
    return weight, solution[..., width] - (weight * mean).sum(-1)
