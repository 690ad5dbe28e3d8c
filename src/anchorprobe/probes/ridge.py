"""Ridge regression where there are far more features than rows, which is solved through the rows' Gram matrix."""

import torch
from torch import Tensor

from anchorprobe.probes.crossfit import FOLDS
from anchorprobe.runtime.fitting import gram_of

RIDGE = 3.0  # in units of a row's mean squared length; chosen on the small study's validation rows
MOST_ROWS = 8000  # of the training rows; the Gram matrix grows with their square


def dual_ridge(gram: Tensor, wrong: Tensor, fold: Tensor) -> tuple[Tensor, Tensor]:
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


def standard_gram(rows: Tensor, own: int) -> tuple[Tensor, Tensor, Tensor]:
    """Of a few layers' rows, which it changes: the Gram matrix, and what standardises the first `own`."""
    centre = rows[:, :own].mean(1)
    rows -= centre[:, None]
    spread = (rows.new_ones(len(rows), 1, own) @ rows[:, :own].square() / own).sqrt()[:, 0]
    factor = torch.where(spread > 1e-5 * centre.abs() + 1e-12, 1 / spread, 0)  # rounding is no signal
    rows *= factor[:, None]
    return gram_of(rows).sum(0), centre, factor


def primal(features: Tensor, duals: Tensor, centre: Tensor, factor: Tensor) -> tuple[Tensor, Tensor]:
    """Those layers' weights [layers, fits, width] for centred activations, and their part of the scores."""
    centred = features - centre[:, None]
    weight = (duals.expand(len(centred), -1, -1) @ centred) * factor.square()[:, None]
    return weight, (weight @ centred.mT).sum(0)
