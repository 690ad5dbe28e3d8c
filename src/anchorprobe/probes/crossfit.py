"""Probes refitted on parts of the training rows.

A probe is surer of the rows that it was fitted on than of new ones. So whatever learns from a probe's output on
training rows takes that output from a probe that has not seen the row.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial

import pandas as pd
import torch
from torch import Tensor

from anchorprobe.config.probe import Fitting
from anchorprobe.probes.family import family_of
from anchorprobe.probes.fit import fit_by_recipe, fit_weights, weights_on_device
from anchorprobe.probes.lbfgs import fit_plain
from anchorprobe.probes.probes import Probes
from anchorprobe.probes.train import mask
from anchorprobe.questions.groups import with_groups
from anchorprobe.runtime.fitting import on_device
from anchorprobe.runtime.storage import digest

FOLDS = 5


def folds(samples: pd.DataFrame, seed: int) -> Tensor:
    """[rows]: each training row's fold, and -1 for the others. The rows of a group share a fold."""
    names = samples.subject.where(samples.subject != "", samples.question).str.casefold()
    names = samples.context.where(samples.context != "", names) if "context" in samples else names
    groups = names.groupby(with_groups(samples).group).transform("first")
    return torch.tensor(_drawn(seed, tuple(groups))).where(mask(samples.split == "train"), -1)


@lru_cache(maxsize=16)  # every view and method asks for the same
def _drawn(seed: int, groups: tuple[str, ...]) -> list[int]:
    return [int(digest("fold", seed, group)[:8], 16) % FOLDS for group in groups]


def fit_readouts(features: Tensor, labels: Tensor, fitting: Fitting, row_weights: Tensor | None = None) -> Tensor:
    """Fit a probe on features [rows, width] for each penalty in `fitting.c`.

    Returns [cs, width + 1]: each probe's weights, followed by its bias. A probe in this form is called a readout.
    """
    weights = [] if row_weights is None else [row_weights[None]]
    return on_device(lambda x, y, *w: fit_by_recipe(x, y, fitting, *w)[0, 0], features[None], labels[None], *weights)


def fit_one(features: Tensor, labels: Tensor, c: float, options: Fitting) -> Tensor:
    """One probe for features [rows, width]: its weights, then its bias. All are zero if there is only one class."""
    if len(labels.unique()) < 2:
        return torch.zeros(features.shape[1] + 1)
    return fit_readouts(features, labels, options.but(c=[c]))[0]


def fit_drawn(features: Tensor, labels: Tensor, draws: Sequence[Tensor], c: float, options: Fitting) -> Tensor:
    """[draws, width + 1]: what `fit_one` gives for each list of rows, in which a row may come more than once."""
    if options.recipe != "plain" or any(len(labels[rows].unique()) < 2 for rows in draws):
        return torch.stack([fit_one(features[rows], labels[rows], c, options) for rows in draws])
    # The plain recipe does not standardise, so the fits differ only in the rows' weights, and share a Gram matrix.
    counts = torch.stack([rows.bincount(minlength=len(labels)) for rows in draws]).float()
    used = counts.any(0)
    return on_device(fit_plain, features[None, used], labels[used].expand(len(draws), -1), counts[:, used])[0]


def drawn_probes(
    features: Tensor, labels: Tensor, draws: Sequence[Tensor], c: float, options: Fitting
) -> list[Callable[[Tensor], Tensor]]:
    """`fit_drawn` for any family: for each list of rows, a function from features [rows, width] to logits [rows]."""
    if not family_of(options).logits:
        return [partial(apply, readout) for readout in fit_drawn(features, labels, draws, c, options)]

    def fit(rows: Tensor) -> Callable[[Tensor], Tensor]:
        if len(labels[rows].unique()) < 2:
            return partial(apply, torch.zeros(features.shape[1] + 1))
        fitting = options.but(c=[c])
        found = weights_on_device(partial(fit_weights, fitting=fitting), features[None, rows], labels[None, rows])
        return partial(Probes.of({name: one[:, 0, 0] for name, one in found.items()}, c, fitting).logits_at, 0)

    return list(map(fit, draws))


def outside_folds(fold: Tensor, count: int = FOLDS) -> list[Tensor]:
    """The numbers of the training rows outside each of the first `count` folds."""
    return [((fold >= 0) & (fold != held_out)).nonzero()[:, 0] for held_out in range(count)]


def unseen_readouts(features: Tensor, labels: Tensor, fold: Tensor, c: float, options: Fitting) -> Tensor:
    """[rows, width + 1]: for each row, a probe fitted on the training rows outside its fold."""
    return fit_drawn(features, labels, outside_folds(fold, FOLDS + 1), c, options)[fold]  # the last holds out nothing


def apply(readouts: Tensor, features: Tensor) -> Tensor:
    """The logits [rows] of features [rows, width], under one probe [width + 1] or one per row [rows, width + 1]."""
    return (readouts[..., :-1] * features).sum(-1) + readouts[..., -1]
