"""Minimises many logistic losses at once, by preconditioned nonlinear conjugate gradients.

Shapes: the design is [layers, rows, features] with ones as its last feature; solutions are [layers, cs, features].
A step costs two products with the design, whatever the number of penalties.
"""

import logging
from dataclasses import dataclass, fields

import torch
from torch import Tensor
from torch.nn.functional import pad

log = logging.getLogger(__name__)

TOLERANCE = 2e-3  # about the relative error of the weights
MAX_STEPS = 5000
STRONG_DIRECTIONS = 24


@dataclass
class _Layers:
    """The state of the layers that are still being fitted."""

    number: Tensor
    design: Tensor
    basis: Tensor  # [layers, k, features]: the strongest directions of the features, then the bias
    strong: Tensor  # [layers, k, rows]: the design in that basis
    weak: Tensor  # [layers, 1, rows]: each row's typical squared size along any other direction
    solution: Tensor
    logits: Tensor
    direction: Tensor
    gradient: Tensor
    decrement: Tensor  # [layers, cs, 1]: twice the loss that is still to be gained
    active: Tensor
    inverse: Tensor  # [layers, cs, k, k]: the inverse curvature in the basis
    elsewhere: Tensor  # [layers, cs, 1]: and outside it

    def only(self, kept: Tensor) -> "_Layers":
        return _Layers(*(getattr(self, field.name)[kept] for field in fields(self)))


def minimise(design: Tensor, targets: Tensor, row_weights: Tensor, cs: Tensor) -> Tensor:
    """Return the weights [layers, cs, features] that minimise Σ row weight × cross-entropy + |w|² / 2C.

    `targets` and `row_weights` are [rows] or [cs, rows]. The last weight is the bias, which has no penalty.
    """
    penalty = pad((1 / cs)[:, None].expand(-1, design.shape[2] - 1), (0, 1))
    state = _start(design, len(cs))
    result = torch.empty_like(state.solution)
    floor = 1e-10 * design.shape[1]  # what float32 can resolve
    for step in range(MAX_STEPS):
        p, pull = state.logits.sigmoid(), penalty * state.solution
        gradient = torch.baddbmm(pull, (p - targets) * row_weights, state.design)
        if step < 3 or step % 4 == 0:
            _estimate_curvature(state, p * (1 - p) * row_weights, penalty)
        along = gradient @ state.basis.mT
        correction = (state.inverse @ along[..., None])[..., 0] - state.elsewhere * along
        descent = torch.baddbmm(state.elsewhere * gradient, correction, state.basis).neg_()

        decrement = _dot(descent, gradient).abs()
        state.active &= decrement > TOLERANCE**2 * _dot(pull, state.solution) + floor
        momentum = ((decrement + _dot(descent, state.gradient)) / state.decrement).clamp(min=0)
        state.direction = torch.addcmul(descent, momentum, state.direction).mul_(state.active)
        state.gradient, state.decrement = gradient, decrement + floor

        unfinished = state.active.flatten(1).any(1)
        if unfinished.sum() <= 0.6 * len(unfinished):
            result[state.number] = state.solution
            if not unfinished.any():
                return result
            state, pull = state.only(unfinished), pull[unfinished]
        change = state.direction @ state.design.mT
        slope, curve = _dot(pull, state.direction), _dot(penalty * state.direction, state.direction)
        length = _line_search(state.logits, change, targets, row_weights, slope, curve)
        state.solution.addcmul_(length, state.direction)
        state.logits.addcmul_(length, change)
    log.warning("%d probes have not converged. Standardize the features, or lower probe.c.", state.active.sum())
    result[state.number] = state.solution
    return result


def _start(design: Tensor, cs: int) -> _Layers:
    """The solver's first state. A random sketch finds the design's few strong directions, which would slow it down."""
    layers, rows, features = design.shape
    count = min(STRONG_DIRECTIONS, rows, features - 1)
    sketch = torch.randn(count, rows, generator=torch.Generator().manual_seed(0), device="cpu")
    sketch = sketch.to(design.device).expand(layers, -1, -1) @ design
    sketch = torch.linalg.qr((sketch @ design.mT).mT).Q.mT @ design
    basis = pad(torch.linalg.qr(sketch[..., :-1].mT).Q.mT, (0, 1, 0, 1))
    basis[:, -1, -1] = 1
    strong = basis @ design.mT
    rest = (torch.linalg.vector_norm(design, dim=2).square() - strong.square().sum(1)).clamp(min=0)
    zeros, ones = torch.zeros(layers, cs, features), torch.ones(layers, cs, 1)
    return _Layers(
        number=torch.arange(layers),
        design=design,
        basis=basis,
        strong=strong,
        weak=3 * rest[:, None] / min(rows, features),  # above the mean: the stronger of the rest set the pace
        solution=zeros.clone(),
        logits=torch.zeros(layers, cs, rows),
        direction=zeros,
        gradient=zeros,
        decrement=ones,
        active=ones.bool(),
        inverse=torch.empty(layers, 0),
        elsewhere=ones,
    )


def _estimate_curvature(state: _Layers, row_curvature: Tensor, penalty: Tensor) -> None:
    weighted = (row_curvature[:, :, None] * state.strong[:, None]).flatten(1, 2)
    hessian = (weighted @ state.strong.mT).unflatten(1, (len(penalty), -1))
    diagonal = hessian.diagonal(dim1=2, dim2=3)
    diagonal += penalty[:, -diagonal.shape[2] :] + 1e-5 * diagonal + 1e-8  # invertible in spite of rounding
    state.inverse = torch.linalg.inv(hessian)
    state.elsewhere = 1 / (penalty[:, :1] + _dot(row_curvature, state.weak))


def _line_search(
    logits: Tensor, change: Tensor, targets: Tensor, row_weights: Tensor, slope: Tensor, curve: Tensor
) -> Tensor:
    """The step that minimises the loss along a direction: Newton's method, kept inside a bracket."""
    weighted = change * row_weights
    squared = weighted * change
    step, low, high = torch.zeros_like(slope), torch.full_like(slope, -torch.inf), torch.full_like(slope, torch.inf)
    enough = None
    for _ in range(20):
        p = torch.addcmul(logits, step, change).sigmoid_()
        first = _dot(p - targets, weighted) + slope + step * curve
        enough = 0.2 * first.abs() if enough is None else enough
        low, high = torch.where(first < 0, step, low), torch.where(first > 0, step, high)
        newton = step - first / (_dot(torch.addcmul(p, p, p, value=-1), squared) + curve).clamp(min=1e-30)
        step = torch.where((low <= newton) & (newton <= high), newton, (low + high) / 2)
        if (first.abs() <= enough).all():
            break
    return step


def _dot(left: Tensor, right: Tensor) -> Tensor:
    return (left * right).sum(-1, keepdim=True)
