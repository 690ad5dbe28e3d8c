"""An experiment and a detector method. docs/plugins.md explains each part."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from pydantic import PositiveInt

from anchorprobe.plugin import (
    Claim,
    Criterion,
    Experiment,
    Fitted,
    Layout,
    Method,
    Options,
    Panel,
    conditions,
    paired_shares,
    row,
    share,
)

if TYPE_CHECKING:  # only for the annotations; importing torch would slow every command down
    from pandas import DataFrame
    from torch import Tensor

    from anchorprobe.plugin import Inputs, Results, Row, Run, Training, Weights


class EdgeOptions(Options):
    edge_tokens: PositiveInt = 1


def measure(run: Run) -> DataFrame:
    """Cut only the first tokens of the key words, or only the last ones."""
    count = run.options.edge_tokens
    return run.compare(
        [
            (sample.id, edge, run.trace(sample, cut))
            for sample in run.test.itertuples()
            for edge, cut in [("first", sample.question_tokens[:count]), ("last", sample.question_tokens[-count:])]
        ]
    )


def estimates(results: Results) -> Iterator[Row]:
    for layer, rows in results.measured.groupby("layer"):
        first, last = (rows.flipped[rows.condition == edge] for edge in ("first", "last"))
        yield row("flip_rate", share(first), condition="first", layer=layer)
        yield row("flip_rate", share(last), condition="last", layer=layer)
        yield row("last_minus_first", paired_shares(last, first), layer=layer)


EDGES = Experiment(
    name="edges",
    needs=["model"],
    options=EdgeOptions,
    measure=measure,
    estimates=estimates,
    figure=Layout(
        "The edges of the key words",
        "How many verdicts flip when only the first or only the last tokens of the key words are cut.",
        [Panel("by layer", "Verdicts flipped (%)", {"measure": "flip_rate"})],
        conditions(last="Last tokens", first="First tokens"),
    ),
    claims=[
        Claim(
            "edges",
            "The end of the key words matters more than their start",
            Criterion("flips, last minus first, points", {"measure": "last_minus_first"}),
        )
    ],
)


def lengths(inputs: Inputs) -> Tensor:
    """[rows, layers]: the length of each layer's activation at the answer's last token."""
    return inputs.view(f"{inputs.site}.answer_last").norm(dim=-1).T


def fit(training: Training) -> Fitted:
    return Fitted({"readout": training.fit_probe(lengths(training.inputs))})


def score(weights: Weights, inputs: Inputs) -> Tensor:
    return inputs.logits(weights["readout"], lengths(inputs))


NORMS = Method(name="norms", title="Activation norms", fit=fit, score=score)
