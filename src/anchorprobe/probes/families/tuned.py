"""The default: logistic regression on standardised features, with a penalty that the validation rows choose."""

from __future__ import annotations

from typing import TYPE_CHECKING

from anchorprobe.config.probe import Fitting, Recipe
from anchorprobe.probes.family import Family, Weights

if TYPE_CHECKING:
    from torch import Tensor


def fit_many(features: Tensor, labels: Tensor, row_weights: Tensor, fitting: Fitting) -> Weights:
    from anchorprobe.probes.logistic import fit_logistic

    cs = fitting.c * len(labels)
    labels, row_weights = (one.repeat_interleave(len(fitting.c), 0) for one in (labels, row_weights))
    weight, bias = fit_logistic(features, labels, cs, standardize=fitting.standardize, row_weights=row_weights)
    return {"weight": weight.unflatten(1, (-1, len(fitting.c))), "bias": bias.unflatten(1, (-1, len(fitting.c)))}


FAMILY = Family(
    name="tuned",
    fit_many=fit_many,
    options=Recipe().model_dump(exclude={"recipe"}),
    logistic=True,
)
