"""One ridge regression on all layers of a view together.

There are far more features than rows, so it is solved through the rows' Gram matrix.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from anchorprobe.detectors.training.data import Training
from anchorprobe.probes.crossfit import FOLDS, folds
from anchorprobe.runtime.fitting import layer_chunks, on_device

RIDGE = 3.0  # in units of a row's mean squared length; chosen on the small study's validation rows
MOST_ROWS = 8000  # of the training rows; the Gram matrix grows with their square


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
    chunks = layer_chunks(inputs.layers, inputs.main.numel())
    gram, centres, factors = torch.zeros(len(fitted), len(fitted)), [], []
    for layers in chunks:
        part, centre, factor = on_device(_gram, inputs.stored_view(name, layers), fitted)
        gram += part
        centres.append(centre)
        factors.append(factor)
    size = gram.diagonal().mean().clamp(min=1)
    targets = training.wrong[fitted].float() - training.wrong[fitted].float().mean()
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(gram / size + RIDGE * torch.eye(len(gram))))
    dual = inverse @ targets

    spread_out = torch.zeros(len(inputs.main)).index_copy(0, fitted, dual / size)
    weights, full = [], torch.zeros(len(inputs.main))
    for layers, centre, factor in zip(chunks, centres, factors, strict=True):
        weight, part = on_device(_solution, inputs.stored_view(name, layers), spread_out, centre, factor)
        weights.append(weight)
        full += part
    scores = full.repeat(len(fold), 1)
    for slot, numbers in enumerate(fold):
        for number in range(FOLDS):  # what a fit without these rows would predict, with no need to fit again
            out = numbers == number
            scores[slot, fitted[out]] = targets[out] - torch.linalg.solve(inverse[out][:, out], dual[out])
    return FittedView(torch.cat(weights), torch.cat(centres), scores)


def _gram(features: Tensor, fitted: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Of a few layers' fitted rows: the Gram matrix once they are standardised, and the centre and factor for that."""
    own = features.index_select(1, fitted)
    centre = own.mean(1)
    own -= centre[:, None]
    spread = (own.new_ones(len(own), 1, len(fitted)) @ own.square() / len(fitted)).sqrt()[:, 0]
    factor = torch.where(spread > 1e-5 * centre.abs() + 1e-12, 1 / spread, 0)  # rounding is no signal
    own *= factor[:, None]
    return torch.addbmm(own.new_zeros(()), own, own.mT, beta=0), centre, factor


def _solution(features: Tensor, dual: Tensor, centre: Tensor, factor: Tensor) -> tuple[Tensor, Tensor]:
    """Those layers' weights [layers, width] for centred activations, and their part of each row's score."""
    centred = features - centre[:, None]
    weight = (dual.expand(len(centred), 1, -1) @ centred)[:, 0] * factor.square()
    return weight, (weight[:, None] @ centred.mT).sum((0, 1))
