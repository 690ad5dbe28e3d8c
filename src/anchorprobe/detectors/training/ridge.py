"""One ridge regression on all layers of a view together.

There are far more features than rows, so it is solved through the rows' Gram matrix.
"""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from anchorprobe.activations.store import CLEAN
from anchorprobe.detectors.inputs import KNOCKOUT
from anchorprobe.detectors.training.data import Training
from anchorprobe.detectors.training.pool import PooledActivations
from anchorprobe.probes.crossfit import FOLDS, folds
from anchorprobe.runtime.fitting import gram_of, layer_chunks, on_device

RIDGE = 3.0  # in units of a row's mean squared length; chosen on the small study's validation rows
MOST_ROWS = 8000  # of the training rows; the Gram matrix grows with their square
ENDS = (".answer_last", ".final")  # the views that have seen the answer


@dataclass(frozen=True)
class FittedView:
    weight: Tensor  # [layers, width], for centred activations
    centre: Tensor  # [layers, width]
    scores: Tensor  # [seeds, rows and then crossed pairs]; one of a training question is by a fit without its fold


def fit_view(training: Training, name: str) -> list[FittedView]:
    """Fit the view `name` to whether the answer is wrong. Only the folds differ between seeds, so all are done.

    The first fit is of the training rows. A view at the end of the answer gets a second, with the crossed pairs too.
    """
    inputs, train = training.inputs, training.rows("train").nonzero()[:, 0]
    crossed, count = None if name == KNOCKOUT else training.run.crossed, len(inputs.main)
    questions = crossed.rows if crossed else train[:0]
    own = train[torch.linspace(0, len(train) - 1, min(len(train), MOST_ROWS)).round().long()]
    fitted = torch.cat([own, count + torch.arange(len(questions))])
    seeds = [training.under(number).seed for number in range(training.seeds)]
    fold = torch.stack([folds(training.run.samples, seed)[torch.cat([own, questions])] for seed in seeds])
    wrong = torch.cat([training.wrong[own].float(), torch.ones(len(questions))])

    is_fitted = torch.zeros(count + len(questions), dtype=torch.bool).index_fill(0, fitted, True)
    pooled = crossed and PooledActivations([training.run.features(name), *crossed.stored(*name.split("."))])

    def read(layers: slice, rows: Tensor | None = None) -> Tensor:
        if pooled:
            return pooled.read(CLEAN, layers, rows)
        stored = inputs.stored_view(name, layers)
        return stored if rows is None else stored.index_select(1, fitted)

    chunks = layer_chunks(inputs.layers, (count + len(questions)) * inputs.main.shape[1])
    gram, centres, factors = torch.zeros(len(fitted), len(fitted)), [], []
    for layers in chunks:
        part, centre, factor = on_device(partial(_gram, own=len(own)), read(layers, is_fitted))
        gram += part
        centres.append(centre)
        factors.append(factor)
    size = gram.diagonal()[: len(own)].mean().clamp(min=1)
    sizes = [len(own), *[len(fitted)] * bool(crossed and name.endswith(ENDS))]
    duals, unseen = zip(*(on_device(_ridge, gram / size, wrong[:rows], fold) for rows in sizes), strict=True)

    spread_out = torch.zeros(len(sizes), count + len(questions))
    for target, dual in zip(spread_out, duals, strict=True):
        target[fitted[: len(dual)]] = dual / size
    weights, full = [], torch.zeros_like(spread_out)
    for layers, centre, factor in zip(chunks, centres, factors, strict=True):
        weight, part = on_device(_solution, read(layers), spread_out, centre, factor)
        weights.append(weight)
        full += part
    return [
        FittedView(weight, torch.cat(centres), scores.repeat(len(fold), 1).index_copy(1, fitted, out_of_fold))
        for weight, scores, out_of_fold in zip(torch.cat(weights).unbind(1), full, unseen, strict=True)
    ]


def _ridge(gram: Tensor, wrong: Tensor, fold: Tensor) -> tuple[Tensor, Tensor]:
    """Fit the first rows of the Gram matrix. Return their dual weights, and out-of-fold scores [seeds, rows]."""
    rows = len(wrong)
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(gram[:rows, :rows] + RIDGE * torch.eye(rows)))
    dual, scores = inverse @ (wrong - wrong.mean()), torch.zeros(fold.shape)
    for own, numbers in zip(scores, fold, strict=True):
        for number in range(FOLDS):  # the weights of a fit without these rows, with no need to fit again
            out = (numbers == number)[:rows]
            without = dual - inverse[:, out] @ torch.linalg.solve(inverse[out][:, out], dual[out])
            own[numbers == number] = gram[numbers == number, :rows] @ without
    return dual, scores


def _gram(rows: Tensor, own: int) -> tuple[Tensor, Tensor, Tensor]:
    """Of a few layers' rows, which it changes: the Gram matrix, and what standardises the first `own`."""
    centre = rows[:, :own].mean(1)
    rows -= centre[:, None]
    spread = (rows.new_ones(len(rows), 1, own) @ rows[:, :own].square() / own).sqrt()[:, 0]
    factor = torch.where(spread > 1e-5 * centre.abs() + 1e-12, 1 / spread, 0)  # rounding is no signal
    rows *= factor[:, None]
    return gram_of(rows).sum(0), centre, factor


def _solution(features: Tensor, duals: Tensor, centre: Tensor, factor: Tensor) -> tuple[Tensor, Tensor]:
    """Those layers' weights [layers, fits, width] for centred activations, and their part of the scores."""
    centred = features - centre[:, None]
    weight = (duals.expand(len(centred), -1, -1) @ centred) * factor.square()[:, None]
    return weight, (weight @ centred.mT).sum(0)
