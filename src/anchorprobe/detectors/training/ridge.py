"""One ridge regression on all layers of a view together, from activations that are read a few layers at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import groupby
from typing import Self

import torch
from torch import Tensor

from anchorprobe.activations.store import CLEAN
from anchorprobe.activations.vectors import Sent, Vectors
from anchorprobe.detectors.inputs import KNOCKOUT
from anchorprobe.detectors.training.crossed import CrossedPairs
from anchorprobe.detectors.training.data import Training
from anchorprobe.detectors.training.pool import PooledActivations
from anchorprobe.probes.crossfit import folds
from anchorprobe.probes.ridge import MOST_ROWS, dual_ridge, primal, standard_gram
from anchorprobe.runtime.fitting import layer_chunks, on_device
from anchorprobe.runtime.shards import in_blocks

GRAM_BYTES = 2**26  # views are fitted together as long as their Gram matrices take no more
ENDS = (".answer_last", ".final")  # the views that have seen the answer


@dataclass(frozen=True)
class FittedView:
    weight: Tensor  # [layers, width], for centred activations
    centre: Tensor  # [layers, width]
    scores: Tensor  # [seeds, rows and then crossed pairs]; one of a training question is by a fit without its fold


def fit_views(training: Training, names: tuple[str, ...]) -> dict[str, list[FittedView]]:
    """Fit each view to whether the answer is wrong. Only the folds differ between seeds, so all are done.

    `names` are untouched views, or else the knockout's alone. A view's first fit is of the training rows. One at the
    end of the answer gets a second, with the crossed pairs too.
    """
    rows = _Rows.of(training, None if KNOCKOUT in names else training.run.crossed)
    most = max(1, GRAM_BYTES // (4 * len(rows.fitted) ** 2))
    sites = [list(views) for _, views in groupby(names, lambda name: name.partition(".")[0])]
    groups = [some for views in sites for some in in_blocks(views, most)]
    return {name: fits for views in groups for name, fits in _fit_together(training, rows, views).items()}


@dataclass(frozen=True)
class _Rows:
    """Of the run's rows and then its crossed pairs, those that are fitted."""

    crossed: CrossedPairs | None
    is_fitted: Tensor
    fitted: Tensor  # their places
    own: int  # how many of them are no crossed pair
    wrong: Tensor  # [fitted]
    fold: Tensor  # [seeds, fitted]

    @classmethod
    def of(cls, training: Training, crossed: CrossedPairs | None) -> Self:
        train, count = training.rows("train").nonzero()[:, 0], len(training.wrong)
        questions = crossed.rows if crossed else train[:0]
        own = train[torch.linspace(0, len(train) - 1, min(len(train), MOST_ROWS)).round().long()]
        fitted = torch.cat([own, count + torch.arange(len(questions))])
        is_fitted = torch.zeros(count + len(questions), dtype=torch.bool).index_fill(0, fitted, True)
        wrong = torch.cat([training.wrong[own].float(), torch.ones(len(questions))])
        seeds = [training.under(number).seed for number in range(training.seeds)]
        fold = torch.stack([folds(training.run.samples, seed)[torch.cat([own, questions])] for seed in seeds])
        return cls(crossed, is_fitted, fitted, len(own), wrong, fold)

    def solve(self, name: str, gram: Tensor) -> tuple[Tensor, Sequence[Tensor]]:
        """The dual weights [fits, all rows], and each fit's out-of-fold scores."""
        size = gram.diagonal()[: self.own].mean().clamp(min=1)
        sizes = [self.own, *[len(self.fitted)] * bool(self.crossed and name.endswith(ENDS))]
        duals, unseen = zip(
            *(on_device(dual_ridge, gram / size, self.wrong[:n], self.fold) for n in sizes), strict=True
        )
        spread_out = torch.zeros(len(sizes), len(self.is_fitted))
        for target, dual in zip(spread_out, duals, strict=True):
            target[self.fitted[: len(dual)]] = dual / size
        return spread_out, unseen


def _fit_together(training: Training, rows: _Rows, names: Sequence[str]) -> dict[str, list[FittedView]]:
    """Fit views of one site in two sweeps over its layers: for the Gram matrices, and then for the weights."""
    run = training.run
    shape = training.inputs.layers, (run.stored if KNOCKOUT in names else run.features(names[0])).width

    @cache
    def stored(name: str) -> PooledActivations:
        pairs = rows.crossed.stored(*name.split(".")) if rows.crossed else []
        return PooledActivations([run.features(name), *pairs])

    def sweep() -> Iterator[tuple[str, slice, Vectors]]:
        for layers in layer_chunks(shape[0], len(rows.is_fitted) * shape[1], on_host=False):
            sent: Sent = {}
            for name in names:
                if name == KNOCKOUT:
                    yield name, layers, run.stored_knockouts(layers)
                else:
                    yield name, layers, stored(name).vectors(CLEAN, layers, sent)

    grams = {name: torch.zeros(len(rows.fitted), len(rows.fitted)) for name in names}
    centres, factors = ({name: torch.empty(shape) for name in names} for _ in range(2))
    for name, layers, vectors in sweep():
        found = on_device(partial(standard_gram, own=rows.own), vectors.among(rows.is_fitted))
        gram, centres[name][layers], factors[name][layers] = found
        grams[name] += gram
    solved = {name: rows.solve(name, grams.pop(name)) for name in names}

    weights = {name: torch.empty(len(duals), *shape) for name, (duals, _) in solved.items()}
    scores = {name: torch.zeros_like(duals) for name, (duals, _) in solved.items()}
    for name, layers, vectors in sweep():
        weight, part = on_device(primal, vectors, solved[name][0], centres[name][layers], factors[name][layers])
        weights[name][:, layers] = weight.transpose(0, 1)
        scores[name] += part
    return {
        name: [
            FittedView(weight, centres[name], full.repeat(len(rows.fold), 1).index_copy(1, rows.fitted, unseen))
            for weight, full, unseen in zip(weights[name], scores[name], solved[name][1], strict=True)
        ]
        for name in names
    }
