"""Our detector: all layers at several tokens, and the model's confidence in its own tokens.

Each view, a site at a position, gets one ridge regression on all its layers together. There are far more features than
rows, so it is solved through the rows' Gram matrix. A logistic regression then weighs the views' out-of-fold scores
and the confidence. All of it is linear, and folds into one weight per activation.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from anchorprobe.detectors.heads import Weights
from anchorprobe.detectors.inputs import KNOCKOUT, Inputs
from anchorprobe.detectors.mixture import validation_loss
from anchorprobe.detectors.passes import POSITIONS
from anchorprobe.detectors.pool import Pool
from anchorprobe.s5_probes.crossfit import FOLDS, fit_readouts, folds

RIDGE = 3.0  # in units of a row's mean squared length; chosen on the small study's validation rows
STACK_CS = [0.01, 0.03, 0.1, 0.3]
MOST_ROWS = 8000  # of the training rows; the Gram matrix grows with their square
CHUNK_BYTES = 2**27


@dataclass(frozen=True)
class _View:
    weight: Tensor  # [layers, width], for centred activations
    centre: Tensor
    scores: Tensor  # [seeds, rows]; out of fold on the rows that were fitted


def fit_combined(pool: Pool, inputs: Inputs, seeds: Sequence[int]) -> list[tuple[Weights, dict[str, Tensor]]]:
    """For each seed, the weights and the scores of both variants."""
    train = pool.rows("train").nonzero()[:, 0]
    fitted = train[torch.linspace(0, len(train) - 1, min(len(train), MOST_ROWS)).round().long()]
    fold = torch.stack([folds(pool.samples, seed)[fitted] for seed in seeds])
    plain = [f"{site}.{position}" for site in pool.settings["sites"] for position in POSITIONS]
    views = {name: _fit_view(pool, inputs, name, fitted, fold) for name in [*plain, KNOCKOUT]}
    results = []
    for slot in range(len(seeds)):
        weights, scores = {f"centre.{name}": view.centre for name, view in views.items()}, {}
        for method, names in [("combined", plain), ("combined_knockout", list(views))]:
            features = torch.column_stack([*(views[name].scores[slot] for name in names), inputs.confidence])
            stack = _fit_stack(pool, features, train)
            weights |= {f"{method}.view.{name}": stack[i] * views[name].weight for i, name in enumerate(names)}
            weights[f"{method}.confidence"] = stack[len(names) :]
            scores[method] = features @ stack[:-1] + stack[-1]
        results.append((weights if slot == 0 else {}, scores))
    return results


def _fit_view(pool: Pool, inputs: Inputs, name: str, fitted: Tensor, fold: Tensor) -> _View:
    gram = torch.zeros(len(fitted), len(fitted))
    for standard, _, _ in _standardised(pool, inputs, name, fitted):
        flat = standard[:, fitted].transpose(0, 1).flatten(1)
        gram.addmm_(flat, flat.T)
    size = gram.diagonal().mean().clamp(min=1)
    targets = pool.wrong[fitted].float() - pool.wrong[fitted].float().mean()
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(gram / size + RIDGE * torch.eye(len(gram))))
    dual = inverse @ targets

    weights, centres, full = [], [], torch.zeros(len(inputs.main))
    for standard, centre, factor in _standardised(pool, inputs, name, fitted):
        weight = dual @ standard[:, fitted] / size
        full += (standard @ weight[:, :, None]).sum((0, 2))
        weights.append(weight * factor)
        centres.append(centre)
    scores = full.repeat(len(fold), 1)
    for slot, numbers in enumerate(fold):
        for number in range(FOLDS):  # what a fit without these rows would predict, with no need to fit again
            out = numbers == number
            scores[slot, fitted[out]] = targets[out] - torch.linalg.solve(inverse[out][:, out], dual[out])
    return _View(torch.cat(weights), torch.cat(centres), scores)


def _standardised(pool: Pool, inputs: Inputs, name: str, fitted: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """A few layers at a time: the features, and the centre and factor that standardise them on the fitted rows."""
    step = max(1, CHUNK_BYTES // (4 * inputs.main.numel()))
    for first in range(0, pool.stored.layers, step):
        features = torch.cat(list(inputs.view(name, slice(first, min(first + step, pool.stored.layers)))), dim=1)
        centre = features[:, fitted].mean(1, keepdim=True)
        spread = features.sub_(centre)[:, fitted].square().mean(1, keepdim=True).sqrt()
        factor = torch.where(spread > 1e-5 * centre.abs() + 1e-12, 1 / spread, 0)  # rounding is no signal
        yield features.mul_(factor), centre[:, 0], factor[:, 0]


def _fit_stack(pool: Pool, features: Tensor, train: Tensor) -> Tensor:
    held_out = features[pool.rows("validation")]
    return min(
        fit_readouts(features[train], pool.wrong[train], STACK_CS),
        key=lambda stack: validation_loss(pool, held_out @ stack[:-1] + stack[-1], pool.wrong, True),
    )
