"""Our detector: all layers at several tokens, and the model's confidence in its own tokens.

Each view, a site at a position, gets one ridge regression on all its layers together. A logistic regression then weighs
the views' out-of-fold scores and the confidence. All of it is linear, and folds into one weight per activation.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from anchorprobe.detectors.method import Fitted, Method, Weights

if TYPE_CHECKING:
    from torch import Tensor

    from anchorprobe.detectors.inputs import Inputs
    from anchorprobe.detectors.training.data import Training

STACK_CS = [0.01, 0.03, 0.1, 0.3]


def fit(training: Training, name: str) -> Fitted:
    import torch

    from anchorprobe.detectors.training.ridge import fit_view

    names = training.inputs.views + ["knockout"] * ("knockout" in training.inputs.needs)
    views = [training.once(fit_view, view) for view in names]
    features = torch.column_stack([*(view.scores[training.number] for view in views), training.inputs.confidence])
    stack = training.fit_probe(features, STACK_CS)
    weights = {f"{name}.confidence": stack[len(views) :]}
    for view_name, view, share in zip(names, views, stack, strict=False):
        weights |= {f"centre.{view_name}": view.centre, f"{name}.view.{view_name}": share * view.weight}
    return Fitted(weights, features @ stack[:-1] + stack[-1])


def score(weights: Weights, inputs: Inputs, name: str) -> Tensor:
    import torch

    total = inputs.logits(weights[f"{name}.confidence"], inputs.confidence).double()
    for view in [key.removeprefix(f"{name}.view.") for key in weights if key.startswith(f"{name}.view.")]:
        weight, centre = weights[f"{name}.view.{view}"][:, :, None], weights[f"centre.{view}"][:, None]
        total += torch.cat([((block - centre) @ weight).sum((0, 2)) for block in inputs.blocks(view)])
    return total


METHODS = [
    Method(
        name="combined",
        title="Combined",
        order=80,
        fit=partial(fit, name="combined"),
        score=partial(score, name="combined"),
        description="**Ours.** All layers at four positions, and the model's confidence in its tokens.",
    ),
    Method(
        name="combined_knockout",
        title="Combined, with knockout",
        order=81,
        needs=["knockout"],
        passes=2,
        fit=partial(fit, name="combined_knockout"),
        score=partial(score, name="combined_knockout"),
        description="**Ours.** The same, with the activations under the knockout too. It costs a second pass.",
    ),
]
