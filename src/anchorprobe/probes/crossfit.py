"""Probes refitted on parts of the training rows.

A probe is surer of the rows that it was fitted on than of new ones. So whatever learns from a probe's output on
training rows takes that output from a probe that has not seen the row.
"""

from collections.abc import Sequence
from functools import lru_cache

import pandas as pd
import torch
from torch import Tensor

from anchorprobe.config.probe import Fitting
from anchorprobe.probes.lbfgs import fit_plain
from anchorprobe.probes.logistic import fit_by_recipe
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


def unseen_readouts(features: Tensor, labels: Tensor, fold: Tensor, c: float, options: Fitting) -> Tensor:
    """[rows, width + 1]: for each row, a probe fitted on the training rows outside its fold."""
    subsets = [(fold >= 0) & (fold != held_out) for held_out in range(FOLDS + 1)]  # the last holds out nothing
    return fit_drawn(features, labels, [rows.nonzero()[:, 0] for rows in subsets], c, options)[fold]


def apply(readouts: Tensor, features: Tensor) -> Tensor:
    """The logits [rows] of features [rows, width], under one probe [width + 1] or one per row [rows, width + 1]."""
    return (readouts[..., :-1] * features).sum(-1) + readouts[..., -1]
