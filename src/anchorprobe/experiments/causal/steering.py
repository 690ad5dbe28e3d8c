"""Steering: whether adding the probe's direction changes what the model says, and how surely."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import pandas as pd
from pydantic import Field

from anchorprobe.config.validation import Count, Options
from anchorprobe.experiments.base import Experiment
from anchorprobe.figures.layout import Layout, Panel, conditions
from anchorprobe.stats.estimates import Estimate, difference, mean, paired_excess, share
from anchorprobe.stats.groups import grouped_by
from anchorprobe.tables.claims import Claim, Criterion
from anchorprobe.tables.results import Results
from anchorprobe.tables.rows import Row, row

if TYPE_CHECKING:
    from torch import Tensor

    from anchorprobe.knockout.run import ExperimentRun

RANDOM_DIRECTIONS = 10  # the samples take turns with them
MEASURES = {"confidence": "confidence", "accuracy": "correct", "refusal_rate": "refused"}  # each with its column


class SteeringOptions(Options):
    steering_doses: list[Annotated[float, Field(gt=0, allow_inf_nan=False)]] = Field(default=[0.5, 2], min_length=1)
    steering_samples: Count = 200


def directions(run: "ExperimentRun") -> "dict[str, Tensor]":
    """[directions, width] for each condition, from the training rows. The first two point towards wrong answers.

    All are as long as the root mean square distance of those rows from their mean. The direction of a probe that
    is not linear is its mean gradient.
    """
    import torch

    from anchorprobe.activations.store import CLEAN

    train = run.rows("train")
    hidden, wrong = run.stored.read(CLEAN, slice(run.layer, run.layer + 1), train)[0].float(), run.wrong[train]
    found = {
        "probe": run.readout[None, :-1] if run.probes.linear else run.probes.slopes(run.layer, hidden).mean(0)[None],
        "class_means": (hidden[wrong].mean(0) - hidden[~wrong].mean(0))[None],
        "random": torch.from_numpy(run.random(0).normal(size=(RANDOM_DIRECTIONS, hidden.shape[1]))).float(),
    }
    length = hidden.var(0, correction=0).sum().sqrt()
    return {name: length * torch.nn.functional.normalize(own, dim=1) for name, own in found.items()}


def measure(run: "ExperimentRun") -> pd.DataFrame:
    """Answer with each `dose` of each direction added where the probe reads, from the prompt's last token on."""
    from anchorprobe.engine.edit import Edit
    from anchorprobe.knockout.answering import answers_under

    vectors, samples = directions(run), run.test[: run.options.steering_samples]
    doses = sorted({sign * dose for dose in run.options.steering_doses for sign in (-1, 1)})
    turns = {name: turn for turn, name in enumerate(samples.id)}

    def edits(sample: Any) -> list[tuple[dict[str, object], dict[str, Any]]]:
        where = run.site, run.layer, slice(int(sample.prompt_length) - 1, None)
        return [
            ({"condition": name, "direction": number, "dose": dose}, {"edits": [Edit(*where, add=dose * own[number])]})
            for name, own in vectors.items()
            for number in [turns[sample.id] % len(own)]
            for dose in doses
        ]

    return answers_under(run, samples, edits, rated=True)


def estimates(results: Results) -> Iterator[Row]:
    """Each measure by dose, and its `contrast`: at the largest dose, towards wrong minus towards right.

    Damage that any large vector does is the same on both sides, and so cancels in the contrast.
    """
    table = results.measured
    untouched, most = table[table.condition == "untouched"], table.dose.max()
    for name, column in MEASURES.items():
        contrasts = {}
        for condition, rows in table[table.condition != "untouched"].groupby("condition", sort=False):
            by_dose = {dose: own[column] for dose, own in pd.concat([rows, untouched.assign(dose=0)]).groupby("dose")}
            for dose, values in by_dose.items():
                level = mean(values) if name == "confidence" else share(values.dropna().astype(bool))
                yield row(name, level, condition=condition, dose=f"{dose:g}")
            contrast = by_dose[most].astype(float) - by_dose[-most].astype(float)
            contrasts[condition] = contrast * (1 if name == "confidence" else 100)
        numbers = table.direction[(table.condition == "random") & (table.dose == most)]
        estimator = mean if name == "confidence" else lambda values: paired_excess(values.dropna())
        found = {condition: estimator(values) for condition, values in contrasts.items()}
        found["random"] = _any_direction(contrasts["random"], numbers)
        yield from (row(f"{name}_contrast", one, condition=condition) for condition, one in found.items())
        beyond = difference(found["probe"], found["random"])._replace(n=found["probe"].n)
        yield row(f"{name}_contrast_minus_random", beyond, condition="probe")
        yield row(
            f"{name}_contrast_minus_class_means", mean(contrasts["probe"] - contrasts["class_means"]), condition="probe"
        )


def _any_direction(contrasts: pd.Series, numbers: pd.Series) -> Estimate:
    """The range in which one more random direction would fall. Their mean alone is zero by symmetry, and no control."""
    each = contrasts.groupby(numbers).mean().dropna()
    with grouped_by(None):  # these values are directions, and not samples
        found = mean(each)
    margin, n = (found.ci_high - found.value) * math.sqrt(len(each) + 1), int(np.isfinite(contrasts).sum())
    return Estimate(n, n, found.value, found.value - margin, found.value + margin)


def _claim(name: str, text: str, side: Any) -> Claim:
    own, control = ({"measure": f"{name}_contrast{end}", "condition": "probe"} for end in ("", "_minus_random"))
    return Claim(
        f"steering_{name}",
        f"Adding the probe's direction {text}",
        Criterion(f"{name.replace('_', ' ')}, towards wrong minus towards right", dict(own), side=side),
        Criterion("the same, beyond a random direction", dict(control), side=side),
        "at most `steering_samples` test rows",
    ).in_unit("points")


EXPERIMENT = Experiment(
    name="steering",
    order=97,
    default=False,
    needs=["model", "labels"],
    options=SteeringOptions,
    passes=8,
    most_rows="steering_samples",
    measure=measure,
    estimates=estimates,
    description="**Ours.** Does [adding the probe's direction](experiments.md#steering) change the model's confidence, "
    "accuracy or refusals?",
    figure=Layout(
        "Steering",
        "The answers when a direction is added while the model writes. A positive dose points towards wrong answers. "
        "The last panel has the change in confidence from the lowest dose to the highest.",
        [
            Panel("confidence", "Token probability (%)", {"measure": "confidence"}, "dose", "Dose"),
            Panel("accuracy", "Right (%)", {"measure": "accuracy"}, "dose", "Dose"),
            Panel("refusals", "Refused (%)", {"measure": "refusal_rate"}, "dose", "Dose"),
            Panel("by direction", "Points", {"measure": "confidence_contrast"}, "condition", paired=False, reference=0),
        ],
        conditions(probe="The probe's direction", random="Random directions"),
    ),
    claims=[
        _claim("confidence", "makes the model less sure", -1),
        _claim("accuracy", "makes answers wrong", -1),
        _claim("refusal_rate", "makes the model refuse", 1),
    ],
)
