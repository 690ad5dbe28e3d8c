"""One ridge regression on all layers of a view together.

There are far more features than rows, so it is solved through the rows' Gram matrix.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from anchorprobe.detectors.inputs import Inputs
from anchorprobe.detectors.training.data import Training
from anchorprobe.probes.crossfit import FOLDS, folds

RIDGE = 3.0  # in units of a row's mean squared length; chosen on the small study's validation rows
MOST_ROWS = 8000  # of the training rows; the Gram matrix grows with their square
CHUNK_BYTES = 2**27


@dataclass(frozen=True)
class FittedView:
    weight: Tensor  # [layers, width], for centred activations
    centre: Tensor  # [layers, width]
    scores: Tensor  # [seeds, rows]; a row that was fitted has the score of a fit without its fold


def fit_view(training: Training, name: str) -> FittedView:
    """Fit the view `name` to whether the answer is wrong. Only the folds differ between seeds, so all are done."""
    inputs, train = training.inputs, training.rows("train").nonzero()[:, 0]
    fitted = train[torch.linspace(0, len(train) - 1, min(len(train), MOST_ROWS)).round().long()]
    seeds = [training.under(number).seed for number in range(training.seeds)]
    fold = torch.stack([folds(training.run.samples, seed)[fitted] for seed in seeds])
    gram = torch.zeros(len(fitted), len(fitted))
    for standard, _, _ in _standardised(inputs, name, fitted):
        flat = standard[:, fitted].transpose(0, 1).flatten(1)
        gram.addmm_(flat, flat.T)
    size = gram.diagonal().mean().clamp(min=1)
    targets = training.wrong[fitted].float() - training.wrong[fitted].float().mean()
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(gram / size + RIDGE * torch.eye(len(gram))))
    dual = inverse @ targets

    weights, centres, full = [], [], torch.zeros(len(inputs.main))
    for standard, centre, factor in _standardised(inputs, name, fitted):
        weight = dual @ standard[:, fitted] / size
        full += (standard @ weight[:, :, None]).sum((0, 2))
        weights.append(weight * factor)
        centres.append(centre)
    scores = full.repeat(len(fold), 1)
    for slot, numbers in enumerate(fold):
        for number in range(FOLDS):  # what a fit without these rows would predict, with no need to fit again
            out = numbers == number
            scores[slot, fitted[out]] = targets[out] - torch.linalg.solve(inverse[out][:, out], dual[out])
    return FittedView(torch.cat(weights), torch.cat(centres), scores)


def _standardised(inputs: Inputs, name: str, fitted: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """A few layers at a time: the features, and the centre and factor that standardise them on the fitted rows."""
    step = max(1, CHUNK_BYTES // (4 * inputs.main.numel()))
    for first in range(0, inputs.layers, step):
        features = inputs.view(name, slice(first, min(first + step, inputs.layers)))
        centre = features[:, fitted].mean(1, keepdim=True)
        spread = features.sub_(centre)[:, fitted].square().mean(1, keepdim=True).sqrt()
        factor = torch.where(spread > 1e-5 * centre.abs() + 1e-12, 1 / spread, 0)  # rounding is no signal
        yield features.mul_(factor), centre[:, 0], factor[:, 0]
