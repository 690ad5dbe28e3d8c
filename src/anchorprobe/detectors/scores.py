"""Checks a method's scores, and turns them into probabilities of a wrong answer by Platt's method."""

from collections.abc import Callable

import torch
from scipy.optimize import minimize
from torch import Tensor
from torch.nn.functional import softplus

from anchorprobe.detectors.inputs import Inputs
from anchorprobe.detectors.method import Method, Weights
from anchorprobe.errors import wrong_result


def scores_of(method: Method, weights: Weights, inputs: Inputs) -> Tensor:
    """[rows]: a saved method's scores, before calibration."""
    assert method.score
    return checked_scores(method.score(weights, inputs.only(method.needs)), inputs, method.score)


def checked_scores(
    scores: object, inputs: Inputs, source: Callable[..., object], among: Tensor | None = None
) -> Tensor:
    """Return `scores` if it holds a number for each row, finite in the rows `among`. Else blame `source`."""
    shaped = isinstance(scores, Tensor) and scores.shape == (len(inputs.main),)
    if isinstance(scores, Tensor) and shaped and (scores if among is None else scores[among]).isfinite().all():
        return scores.detach().cpu()
    raise wrong_result(source, f"scores in a tensor of shape [{len(inputs.main)}], with a finite number for each row")


def calibrated(scores: Tensor, calibration: Tensor) -> Tensor:
    """P(wrong) [rows], from `scores` [rows] and what `fit_calibration` returned."""
    return (calibration[0] * scores.double() + calibration[1]).sigmoid()


def fit_calibration(scores: Tensor, wrong: Tensor) -> Tensor:
    """[2]: the slope and offset that make `scores` log-odds of `wrong`.

    The slope stays positive, so that no ranking changes.
    """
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
