"""Our detector: all layers at several tokens, and the model's confidence in its own tokens.

Each view, a site at a position, gets one ridge regression on all its layers together. A logistic regression then weighs
the views' out-of-fold scores and the confidence. All of it is linear, and folds into one weight per activation.
Both stages also learn from crossed pairs, where the study has them. With few rows, the result shrinks to the answer's
least likely token.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from anchorprobe.detectors.method import Fitted, Method, Weights

if TYPE_CHECKING:
    from torch import Tensor

    from anchorprobe.detectors.inputs import Inputs
    from anchorprobe.detectors.training.data import Training

STACK_CS = [0.01, 0.03, 0.1, 0.3]
LEAST_LIKELY = 1  # that token's column of the confidence
EVEN_ROWS = 10  # of the rarer class, with which the fit counts as much as that token; chosen on validation rows


def fit(training: Training, name: str) -> Fitted:
    import torch

    from anchorprobe.detectors.training.ridge import fit_views

    with_knockout, count = "knockout" in training.inputs.needs, len(training.wrong)
    crossed = None if with_knockout else training.run.crossed  # the pairs are not knocked out
    groups = [tuple(training.inputs.views), *[("knockout",)] * with_knockout]
    fits = [(view, one) for names in groups for view, own in training.once(fit_views, names).items() for one in own]
    confidence = torch.cat([training.inputs.confidence, *([crossed.confidence] if crossed else [])])
    features = torch.column_stack([*(one.scores[training.number, : len(confidence)] for _, one in fits), confidence])
    stack = training.fit_probe(features[:count], STACK_CS, also_wrong=features[count:])
    train = training.rows("train")
    stack = _shrunk(stack, features[:count][train], training.wrong[train], len(fits) + LEAST_LIKELY)
    weights = {f"{name}.confidence": stack[len(fits) :]}
    for (view, one), share in zip(fits, stack, strict=False):
        weights[f"centre.{view}"] = one.centre
        weights[f"{name}.view.{view}"] = weights.get(f"{name}.view.{view}", 0) + share * one.weight
    return Fitted(weights, features[:count] @ stack[:-1] + stack[-1])


def _shrunk(stack: Tensor, features: Tensor, wrong: Tensor, column: int) -> Tensor:
    """A weighted mean of the `stack` and of minus that column of the training rows' `features`, at equal spread."""
    rarer = min(wrong.sum(), (~wrong).sum())
    trust = rarer / (rarer + EVEN_ROWS)
    shrunk = trust * stack / (features @ stack[:-1]).std().clamp(min=1e-6)
    shrunk[column] -= (1 - trust) / features[:, column].std().clamp(min=1e-6)
    return shrunk


def score(weights: Weights, inputs: Inputs, name: str) -> Tensor:
    return score_many([weights], inputs, name)[0]


def score_many(detectors: Sequence[Weights], inputs: Inputs, name: str) -> Tensor:
    """[detectors, rows]. Each view is read once for all."""
    import torch

    from anchorprobe.runtime.fitting import layer_chunks, on_device

    def apply(features: Tensor, weight: Tensor, centre: Tensor) -> Tensor:
        """Activations can be far larger than their spread, so they are centred before any sum."""
        offset = ((centre[:, :1] - centre) * weight).sum((0, 2))
        return (weight @ (features - centre[:, :1]).mT).sum(0) + offset[:, None]

    total = torch.stack([inputs.logits(one[f"{name}.confidence"], inputs.confidence) for one in detectors]).double()
    for view in [key.removeprefix(f"{name}.view.") for key in detectors[0] if key.startswith(f"{name}.view.")]:
        weight, centre = (
            torch.stack([one[f"{part}.{view}"] for one in detectors], dim=1) for part in (f"{name}.view", "centre")
        )
        for layers in layer_chunks(inputs.layers, inputs.main.numel()):
            total += on_device(apply, inputs.stored_view(view, layers), weight[layers], centre[layers])
    return total


METHODS = [
    Method(
        name="combined",
        title="Combined",
        order=80,
        fit=partial(fit, name="combined"),
        score=partial(score, name="combined"),
        score_many=partial(score_many, name="combined"),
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
        score_many=partial(score_many, name="combined_knockout"),
        description="**Ours.** The same, with the activations under the knockout too. It costs a second pass.",
    ),
]
