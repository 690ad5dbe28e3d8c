"""Self-awareness: whether the untouched activations tell which pathway a sample takes."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from anchorprobe.experiments.base import Experiment
from anchorprobe.figures.layout import Layout, Panel, conditions
from anchorprobe.stats.estimates import ranking
from anchorprobe.tables.claims import Claim, Criterion
from anchorprobe.tables.results import Results
from anchorprobe.tables.rows import Row, row

if TYPE_CHECKING:
    from anchorprobe.knockout.run import ExperimentRun


def measure(run: "ExperimentRun") -> pd.DataFrame:
    """Fit a gate per layer, and return its `p_q_anchored` of each test sample.

    There are no rows if the training samples have too few of a pathway.
    """
    from anchorprobe.activations.store import CLEAN
    from anchorprobe.knockout.pathways import learnable, pathways
    from anchorprobe.probes.train import train_probes

    labels = pathways(run, run.main.seed).q_anchored
    table = pd.DataFrame({"layer": range(run.stored.layers)}).merge(run.test[["id"]], how="cross")
    if not learnable(labels[run.rows("train")]):
        return table.assign(p_q_anchored=np.nan).iloc[:0]
    gates = train_probes(run.stored, run.samples, run.main.probe, labels)
    return table.assign(p_q_anchored=gates.p_wrong(run.stored, CLEAN, run.rows("test")).numpy().ravel())


def estimates(results: Results) -> Iterator[Row]:
    """The gate's AUROC by layer, beside that of the first probe's own confidence, which needs no gate."""
    gates, best = results.measured, results.best
    for layer in results.by_layer:
        gate = gates.p_q_anchored[gates.layer == layer]
        for subset in ("all", "probe_said_right") if layer == results.layer else ("all",):
            rows = best.loc[gate.index]
            rows = rows if subset == "all" else rows[rows.said_right]
            keys = {"subset": subset, "layer": layer}
            yield row("auroc", ranking(rows.flipped, gate[rows.index]), condition="gate", **keys)
            yield row("auroc", ranking(rows.flipped, -rows.p_before), condition="probe_logit", **keys)
            if layer == results.layer:
                gain = ranking(rows.flipped, gate[rows.index], minus=-rows.p_before)
                yield row("auroc_minus_probe_logit", gain, condition="gate", **keys)


EXPERIMENT = Experiment(
    name="self_awareness",
    order=60,
    needs=["knockout"],
    fitting=2,
    measure=measure,
    estimates=estimates,
    description="**Paper.** A second probe, the gate, predicts the pathway from untouched activations. **Ours:** it "
    "learns from knockouts of the training rows. Their pathways come from five cross-fitted probes, since a probe is "
    "surer of rows that it was fitted on. It needs five training rows of each pathway.",
    figure=Layout(
        "Self-awareness",
        "How well a second probe, the gate, predicts the pathway at the best layer from each layer's untouched "
        "activations. The first probe's own logit is the rival to beat. Among samples that it called right, that "
        "rival can lie below 50, since the least confident ones flip most easily.",
        [
            Panel("by layer", "AUROC", {"measure": "auroc", "subset": "all"}, reference=50),
            Panel("best layer", "AUROC", {"measure": "auroc"}, "subset", reference=50),
        ],
        conditions(gate="Gate", probe_logit="Probe's logit"),
    ),
    claims=[
        Claim(
            "self_awareness",
            "The activations tell which pathway a sample takes",
            Criterion("AUROC", {"condition": "gate", "measure": "auroc"}, 50, unit="%"),
            Criterion(
                "AUROC over the probe's own logit",
                {"condition": "gate", "measure": "auroc_minus_probe_logit"},
                unit="points",
            ),
        )
    ],
)
