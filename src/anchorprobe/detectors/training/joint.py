"""Trains pathway reweighting's scalars through the model, together with the probe that reads the result.

A round runs the training rows forward and backward at the current scalars. The logits are then linear in the probe and,
to first order, in a change of the scalars. One logistic regression solves for both, with the change held near zero by
a penalty: a damped Gauss-Newton step. It does in one pass what many passes of gradient descent would.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import softplus

from anchorprobe.config.probe import Fitting
from anchorprobe.detectors.replays import Replays, scales
from anchorprobe.probes.crossfit import apply, fit_readouts
from anchorprobe.probes.logistic import class_weights

STEP = 0.3  # the standard deviation of the prior on a scalar's change in one round; it halves after a bad step


@dataclass(frozen=True)
class Reweighted:
    scalars: Tensor  # [2, layers]: α_Q and α_A
    probe: Tensor  # [width + 1]


def slopes_in_scalars(pi: Tensor, slope: Tensor) -> Tensor:
    """[rows, 2 · layers], from the slopes [rows, layers] of the logits in the scales."""
    return torch.cat([pi[:, None] * slope, (pi[:, None] - 1) * slope], dim=1)


def descend(
    replays: Replays, pi: Tensor, wrong: Tensor, start: Reweighted, fitting: Fitting
) -> Iterator[tuple[Reweighted, float]]:
    """Round after round: the scalars, the best probe for the activations that they give, and its penalised loss.

    `pi` and `wrong` are of the rows of `replays`, and `fitting` has one penalty. The first round is at the scalars of
    `start`.
    """
    (c,), row_weights = fitting.c, class_weights(wrong, fitting.balanced)
    trial, step, lowest = start, STEP, torch.inf
    while True:
        readouts = trial.probe[:-1].expand(1, len(pi), -1)
        hidden, (slope,) = replays.gradients(scales(pi, trial.scalars), readouts)
        spread = hidden.std(0, correction=0) if fitting.standardize else torch.ones(hidden.shape[1])
        probe = fit_readouts(hidden, wrong, fitting)[0]
        errors = softplus(torch.where(wrong, -1, 1) * apply(probe, hidden))
        loss = float(errors @ row_weights + (probe[:-1] * spread).square().sum() / (2 * c))
        yield Reweighted(trial.scalars, probe), loss

        if loss < lowest:
            lowest, origin = loss, trial.scalars
            shrink = torch.where(spread > 1e-5 * hidden.mean(0).abs(), 1 / spread, 0)
            features, along = hidden * shrink, slopes_in_scalars(pi, slope)
        else:
            step /= 2
        unit = step / c**0.5  # in which the probe's penalty is the prior on the change
        both = Fitting(c=fitting.c, balanced=fitting.balanced, standardize=False)
        solved = fit_readouts(torch.cat([features, unit * along], dim=1), wrong, both)[0]
        weight, change, bias = solved.split([features.shape[1], along.shape[1], 1])
        trial = Reweighted(origin + unit * change.view(2, -1), torch.cat([weight * shrink, bias]))
