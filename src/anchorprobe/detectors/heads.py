"""Applies a detector's weights. The workflow and `Detector` both score through these functions."""

import torch
from scipy.optimize import minimize
from torch import Tensor
from torch.nn.functional import logsigmoid, softplus

from anchorprobe.detectors.inputs import Inputs
from anchorprobe.s5_probes.crossfit import apply

Weights = dict[str, Tensor]
SAVED_METHODS = ("combined", "combined_knockout", "probe", "mop", "pr")


def p_q_anchored(weights: Weights, main: Tensor) -> Tensor:
    return apply(weights["gate"], main).sigmoid()


def mixture(pi: Tensor, experts: Tensor, main: Tensor) -> Tensor:
    """The logit of π·p_Q + (1 − π)·p_A. `experts` is [2, width + 1]."""
    logits, shares = apply(experts[:, None], main).double(), torch.stack([pi, 1 - pi]).double().log()
    return (shares + logsigmoid(logits)).logsumexp(0) - (shares + logsigmoid(-logits)).logsumexp(0)


def scales(pi: Tensor, scalars: Tensor) -> Tensor:
    """1 + π·α_Q − (1 − π)·α_A as [rows, layers], from `scalars` [2, layers]."""
    return 1 + pi[:, None] * scalars[0] - (1 - pi[:, None]) * scalars[1]


def views_of(weights: Weights, method: str) -> list[str]:
    return [name.removeprefix(f"{method}.view.") for name in weights if name.startswith(f"{method}.view.")]


def logits(method: str, weights: Weights, inputs: Inputs) -> Tensor:
    """Before calibration. Not for `pr`, which needs the model."""
    if method == "probe":
        return apply(weights["probe"], inputs.main)
    if method == "mop":
        return mixture(p_q_anchored(weights, inputs.main), weights["mop.experts"], inputs.main)
    total = apply(weights[f"{method}.confidence"], inputs.confidence).double()
    for name in views_of(weights, method):
        weight, centre = weights[f"{method}.view.{name}"], weights[f"centre.{name}"]
        blocks = inputs.view(name, slice(None))
        total += torch.cat([((block - centre[:, None]) @ weight[:, :, None]).sum((0, 2)) for block in blocks])
    return total


def calibrated(scores: Tensor, calibration: Tensor) -> Tensor:
    return (calibration[0] * scores.double() + calibration[1]).sigmoid()


def fit_calibration(scores: Tensor, wrong: Tensor) -> Tensor:
    """Platt's slope and offset. The slope stays positive, so that no ranking changes."""
    if len(scores) < 2 or not scores.double().std() > 0:
        return torch.tensor([1.0, 0.0], dtype=torch.float64)
    centre, spread = scores.double().mean(), scores.double().std()
    standard = (scores.double() - centre) / spread
    targets = torch.where(wrong, (wrong.sum() + 1) / (wrong.sum() + 2), 1 / ((~wrong).sum() + 2)).double()

    def loss(line: list[float]) -> tuple[float, list[float]]:
        z = line[0] * standard + line[1]
        error = z.sigmoid() - targets
        return float((softplus(z) - targets * z).mean()), [float((error * standard).mean()), float(error.mean())]

    slope, offset = minimize(loss, [1, 0], jac=True, bounds=[(1e-3, None), (None, None)]).x
    return torch.stack([slope / spread, offset - slope * centre / spread])
