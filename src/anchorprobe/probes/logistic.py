"""L2-penalised logistic regression for many layers and penalties at once. The objective is scikit-learn's."""

import warnings
from collections.abc import Sequence

import torch
from torch import Tensor

from anchorprobe.config.options import Fitting
from anchorprobe.probes.solver import minimise


def class_weights(labels: Tensor, balanced: bool) -> Tensor:
    """A weight for each row, with mean 1. If `balanced`, both classes weigh the same in all."""
    share = labels.float().mean()
    return torch.where(labels, 0.5 / share, 0.5 / (1 - share)) if balanced else torch.ones(len(labels))


def fit_by_recipe(
    features: Tensor, labels: Tensor, fitting: Fitting, row_weights: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """What `fit_logistic` returns for each of `fitting.c`.

    The plain recipe calls scikit-learn itself. On raw activations that often stops before the optimum, so its result
    depends on its solver as well as on its objective.
    """
    if fitting.recipe == "tuned":
        return fit_logistic(features, labels, fitting.c, fitting.balanced, fitting.standardize, row_weights)
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    weights = None if row_weights is None else row_weights.numpy()
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        fits = [LogisticRegression().fit(layer.numpy(), labels.numpy(), weights) for layer in features]
    weight = torch.stack([torch.from_numpy(fit.coef_) for fit in fits])
    return weight.float(), torch.stack([torch.from_numpy(fit.intercept_) for fit in fits]).float()


def fit_logistic(
    features: Tensor,
    labels: Tensor,
    cs: Sequence[float],
    balanced: bool = True,
    standardize: bool = True,
    row_weights: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """features [layers, rows, width], labels [rows] -> weight [layers, cs, width] and bias [layers, cs].

    The results apply to the raw features. `row_weights` take the place of the classes' weights.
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
