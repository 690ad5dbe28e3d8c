"""scikit-learn's default `LogisticRegression`, on raw and unweighted activations."""

from __future__ import annotations

from typing import TYPE_CHECKING

from anchorprobe.config.probe import Fitting
from anchorprobe.probes.family import Family, Weights

if TYPE_CHECKING:
    from torch import Tensor


def fit_many(features: Tensor, labels: Tensor, row_weights: Tensor, fitting: Fitting) -> Weights:
    from anchorprobe.probes.lbfgs import fit_plain

    readouts = fit_plain(features, labels, row_weights)[:, :, None]
    return {"weight": readouts[..., :-1], "bias": readouts[..., -1]}


FAMILY = Family(name="plain", fit_many=fit_many, logistic=True)
