"""Saliency: how much the probe's loss depends on the attention paid to E_Q, as |A ⊙ ∂L/∂A|."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from anchorprobe.experiments.base import Experiment
from anchorprobe.figures.layout import Layout, Panel, conditions
from anchorprobe.runtime.storage import digest
from anchorprobe.runtime.timing import arithmetic
from anchorprobe.spans.positions import probed_position
from anchorprobe.stats.estimates import mean
from anchorprobe.tables.claims import Claim, Criterion
from anchorprobe.tables.results import Results
from anchorprobe.tables.rows import Row, by_pathway, density, dip

if TYPE_CHECKING:
    from anchorprobe.knockout.run import ExperimentRun

SALIENCY_BINS = 20


def measure(run: "ExperimentRun") -> pd.DataFrame:
    """A row per test sample and target (`answer` or `later` tokens), for the probe at the best layer.

    For cross-entropy, ∂L/∂A = (p − label) · ∂logit/∂A. `sensitivity` leaves out the first factor, and so the label.
    """
    from anchorprobe.activations.store import CLEAN
    from anchorprobe.engine.trace import Flow
    from anchorprobe.knockout.gradients import replays
    from anchorprobe.knockout.sweeps import probe_identity

    session = run.session(gradients=True)

    def compute(block: list[dict[str, Any]]) -> list[list[float]]:
        flows = [Flow(r["ids"], r["read"], r["keys"], range(min(r["keys"]) + 1, r["read"] + 1)) for r in block]
        with arithmetic():
            by_position = [
                one for replay, slopes in replays(run, session.engine, flows) for one in replay.saliency(slopes)
            ]
        return [
            [
                sum(float(value) for at, value in enumerate(values, flow.fork) if at in row["answer"]),
                sum(float(value) for at, value in enumerate(values, flow.fork) if at not in row["keys"]),
            ]
            for row, flow, values in zip(block, flows, by_position, strict=True)
        ]

    rows = [
        {
            "ids": sample.input_ids.tolist(),
            "read": probed_position(sample, run.token),
            "keys": sample.question_tokens.tolist(),
            "answer": sample.answer_tokens.tolist(),
        }
        for sample in run.test.itertuples()
    ]
    given = probe_identity(run)
    if run.probes.linear:  # its bias changes no gradient
        given = [session.identity, run.site, run.layer, digest(run.probes.weight[run.layer].tolist())]
    found = pd.DataFrame(run.shards.map(rows, compute, given), columns=["answer", "later"])
    error = (run.probes.p_wrong(run.stored, CLEAN)[run.layer] - run.wrong.double()).abs()[run.rows("test")]
    table = found.assign(id=run.test.id.to_numpy(), error=error.numpy())
    table = table.melt(["id", "error"], var_name="target", value_name="sensitivity")
    return table.assign(layer=run.layer, saliency=table.error * table.sensitivity).drop(columns="error")


def estimates(results: Results) -> Iterator[Row]:
    """The mean in each pathway, the dip test and the histogram, of saliency and of sensitivity."""
    for target, rows in results.measured.groupby("target"):
        for measure in ("saliency", "sensitivity"):
            values = rows[measure]
            edges = np.linspace(0, values.quantile(0.99) or 1, SALIENCY_BINS + 1)  # the far tail would squeeze the rest
            yield from by_pathway(measure, values, results.best, mean, condition=target)
            yield dip(f"{measure}_dip", values, condition=target)
            yield from density(f"{measure}_density", values, edges, condition=target)


EXPERIMENT = Experiment(
    name="saliency",
    order=20,
    needs=["model"],
    passes=2.6,
    measure=measure,
    estimates=estimates,
    description="**Paper.** |A ⊙ ∂L/∂A| of the probe's loss, for attention to E_Q. **Ours:** it is summed over heads, "
    "layers up to the best one, and pairs of tokens; from E_A (`answer`) and from all later tokens outside E_Q "
    "(`later`). The loss uses the true label, so its gradient carries the factor p − label; `sensitivity` leaves that "
    "out. Under the token `answer_before`, E_A comes after the probe and its saliency is zero.",
    figure=Layout(
        "Saliency",
        "The distribution of |A ⊙ ∂L/∂A| for attention to the key words, up to its 99th percentile. The loss's "
        "gradient carries the probe's error, which could make a second peak by itself; sensitivity leaves it out.",
        [
            Panel("loss", "Density (% per unit)", {"measure": "saliency_density"}, "bins", "Saliency"),
            Panel("logit", "Density (% per unit)", {"measure": "sensitivity_density"}, "bins", "Sensitivity"),
        ],
        conditions(answer="From the answer", later="From later tokens"),
    ),
    claims=[
        Claim(
            "saliency",
            "The saliency of the key words has two peaks",
            Criterion("dip of saliency", {"measure": "saliency_dip", "condition": "later"}, None),
            Criterion("dip without the label's factor", {"measure": "sensitivity_dip", "condition": "later"}, None),
            "the test rows, with one from each group of related questions",
        ).in_unit("%")
    ],
)
