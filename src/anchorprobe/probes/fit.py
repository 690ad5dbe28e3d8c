"""Fits the probes of any family, and checks what the family returns."""

from collections.abc import Callable
from itertools import product

import torch
from torch import Tensor

from anchorprobe.config.probe import Fitting
from anchorprobe.errors import AnchorprobeError, wrong_result
from anchorprobe.probes.family import Examples, Family, Weights, family_of
from anchorprobe.probes.logistic import class_weights
from anchorprobe.runtime.fitting import Movable, on_device


def fit_weights(features: Tensor, labels: Tensor, fitting: Fitting, row_weights: Tensor | None = None) -> Weights:
    """Fit features [layers, rows, width] to each set of labels [sets, rows], with each penalty in `fitting.c`.

    Returns the family's tensors on the features' device, each with [layers, sets, cs] in front. `row_weights`
    [sets, rows] take the place of the classes' weights.
    """
    family = family_of(fitting)
    if row_weights is None:
        row_weights = torch.stack([class_weights(own, fitting.balanced) for own in labels])
    if family.fit_many:
        return family.fit_many(features, labels, row_weights, fitting)
    with torch.device("cpu"):
        rows = list(zip(labels.cpu(), row_weights.cpu(), strict=True))
        fits = [
            _fit_one(family, Examples(layer.clone(), own.clone(), weights.clone(), c, fitting.standardize))
            for layer, (own, weights), c in product(features.cpu(), rows, fitting.c)
        ]
    if len({tuple((name, one.shape) for name, one in sorted(weights.items())) for weights in fits}) > 1:
        assert family.fit
        raise wrong_result(family.fit, "tensors of the same names and shapes in every layer")
    shape = len(features), len(labels), len(fitting.c)
    return {name: torch.stack([one[name] for one in fits]).unflatten(0, shape).to(features.device) for name in fits[0]}


def fit_by_recipe(features: Tensor, labels: Tensor, fitting: Fitting, row_weights: Tensor | None = None) -> Tensor:
    """The same for a linear family, as [layers, sets, cs, width + 1]: the weights, and then the bias."""
    if family_of(fitting).logits:
        raise AnchorprobeError(
            f"This needs a linear probe, which {fitting.recipe} is not. Choose another probe.recipe."
        )
    weights = fit_weights(features, labels, fitting, row_weights)
    return torch.cat([weights["weight"], weights["bias"][..., None]], dim=-1)


def weights_on_device(work: Callable[..., Weights], *tensors: Movable) -> Weights:
    """`on_device`, for work that returns tensors by name."""
    names: list[str] = []

    def unnamed(*moved: Tensor) -> tuple[Tensor, ...]:
        names[:] = found = work(*moved)
        return tuple(found.values())

    return dict(zip(names, on_device(unnamed, *tensors), strict=True))


def _fit_one(family: Family, examples: Examples) -> Weights:
    assert family.fit
    torch.manual_seed(0)
    found, width = family.fit(examples), examples.features.shape[1]
    if not (isinstance(found, dict) and found and all(isinstance(one, Tensor) for one in found.values())):
        raise wrong_result(family.fit, "a dict of tensors")
    weights = {name: (one.float() if one.is_floating_point() else one).detach() for name, one in found.items()}
    if not all(one.isfinite().all() for one in weights.values()):
        raise wrong_result(family.fit, "finite numbers, also for a feature that does not vary")
    if family.logits:
        return weights
    if {name: one.numel() for name, one in weights.items()} != {"weight": width, "bias": 1}:
        raise wrong_result(family.fit, f"only `weight` [{width}] and one `bias`, since the family has no `logits`")
    return {"weight": weights["weight"].float().reshape(width), "bias": weights["bias"].float().reshape(())}
