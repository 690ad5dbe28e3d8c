"""L2-penalised logistic regression for many layers and penalties at once. The objective is scikit-learn's."""

import logging
from collections.abc import Sequence

import torch
from torch import Tensor

log = logging.getLogger(__name__)

TOLERANCE = 1e-3  # bounds the relative error of the weights
MAX_STEPS = 5000


def class_weights(labels: Tensor, balanced: bool) -> Tensor:
    """[rows], with mean 1."""
    share = labels.float().mean()
    return torch.where(labels, 0.5 / share, 0.5 / (1 - share)) if balanced else torch.ones(len(labels))


def fit_logistic(
    features: Tensor, labels: Tensor, cs: Sequence[float], balanced: bool = True, standardize: bool = True
) -> tuple[Tensor, Tensor]:
    """features [layers, rows, width], labels [rows] -> weight [layers, cs, width] and bias [layers, cs].

    The results apply to the raw features.
    """
    layers, rows, width = features.shape
    mean = features.mean(1, keepdim=True)
    design = features.new_empty(layers, rows, width + 1)
    centred = torch.sub(features, mean, out=design[..., :width])
    spread = centred.square().mean(1, keepdim=True).sqrt()
    # A feature that varies by rounding alone must not be blown up into a signal.
    varies = spread > 1e-5 * mean.abs()
    factor = torch.where(varies, 1 / spread if standardize else torch.ones_like(spread), 0)
    centred *= factor
    # The bias is one more feature, scaled like the strongest direction so that it converges as early.
    bias_scale = (spread * factor).norm(dim=-1, keepdim=True).clamp(min=1)
    design[..., width:] = bias_scale
    penalty = torch.zeros(len(cs), width + 1)
    penalty[:, :width] = 1 / torch.tensor(list(cs))[:, None]

    solution = _minimise(design, labels.float(), class_weights(labels, balanced), penalty)
    weight = solution[..., :width] * factor
    return weight, solution[..., width] * bias_scale[..., 0] - (weight * mean).sum(-1)


def _minimise(design: Tensor, targets: Tensor, row_weights: Tensor, penalty: Tensor) -> Tensor:
    """Nonlinear conjugate gradients, [layers, cs, features]. A step costs two products with the design."""
    layers, rows, _ = design.shape
    solution = design.new_zeros(layers, *penalty.shape)
    logits = design.new_zeros(layers, len(penalty), rows)
    direction, previous = torch.zeros_like(solution), torch.ones_like(solution)
    active = torch.ones(layers, len(penalty), 1, dtype=torch.bool)
    floor = None
    for _ in range(MAX_STEPS):
        pull = penalty * solution
        gradient = torch.baddbmm(pull, (logits.sigmoid() - targets) * row_weights, design)
        size = _dot(gradient, gradient)
        floor = 1e-13 * size.clamp(min=rows**2) if floor is None else floor  # what float32 can resolve
        active &= size > (TOLERANCE**2 * _dot(pull, pull)).maximum(floor)
        if not active.any():
            break
        momentum = ((size - _dot(gradient, previous)) / _dot(previous, previous).clamp(min=1e-30)).clamp(min=0)
        direction = torch.where(active, momentum * direction - gradient, 0)
        direction = torch.where(_dot(direction, gradient) > 0, -gradient, direction)
        change = direction @ design.mT
        step = _line_search(
            logits, change, targets, row_weights, _dot(pull, direction), _dot(penalty * direction, direction)
        )
        solution.addcmul_(step, direction)
        logits.addcmul_(step, change)
        previous = gradient
    else:
        log.warning("%d probes have not converged. Standardize the features, or lower probe.c.", active.sum())
    return solution


def _line_search(
    logits: Tensor, change: Tensor, targets: Tensor, row_weights: Tensor, slope: Tensor, curve: Tensor
) -> Tensor:
    """The step that minimises the loss along a direction: Newton's method, kept inside a bracket."""
    weighted = change * row_weights
    squared = weighted * change
    step, low, high = torch.zeros_like(slope), torch.zeros_like(slope), torch.full_like(slope, torch.inf)
    enough = None
    for _ in range(20):
        p = torch.addcmul(logits, step, change).sigmoid_()
        first = _dot(p - targets, weighted) + slope + step * curve
        enough = 0.05 * first.abs() if enough is None else enough
        low, high = torch.where(first < 0, step, low), torch.where(first > 0, step, high)
        newton = step - first / (_dot(torch.addcmul(p, p, p, value=-1), squared) + curve).clamp(min=1e-30)
        step = torch.where((low <= newton) & (newton <= high), newton, (low + high) / 2)
        if (first.abs() <= enough).all():
            break
    return step


def _dot(left: Tensor, right: Tensor) -> Tensor:
    return (left * right).sum(-1, keepdim=True)
