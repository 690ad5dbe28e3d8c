"""Bimodality: whether the knockout splits the samples into two groups at all."""

from collections.abc import Iterator

import numpy as np

from anchorprobe.experiments.base import Experiment
from anchorprobe.figures.layout import Layout, Panel, conditions
from anchorprobe.tables.claims import Claim, Criterion
from anchorprobe.tables.curves import DELTA_P_RANGE
from anchorprobe.tables.results import Results
from anchorprobe.tables.rows import Row, density, dip

DELTA_P_BINS = np.linspace(*DELTA_P_RANGE, 31)
_DIP = Criterion("dip of ΔP", {"measure": "dip", "condition": "question"}, None)


def estimates(results: Results) -> Iterator[Row]:
    """The dip test of ΔP at every layer, and its histogram at the best one."""
    for (condition, layer), rows in results.knockout.groupby(["condition", "layer"]):
        yield dip("dip", rows.delta_p, condition=condition, layer=layer)
        if layer == results.layer:
            yield dip("dip", rows.delta_p[rows.said_right], condition=condition, subset="probe_said_right")
            yield from density("density", rows.delta_p, DELTA_P_BINS, condition=condition)


EXPERIMENT = Experiment(
    name="bimodality",
    order=15,
    estimates=estimates,
    description="**Ours.** Are there two groups at all? It gives the distribution of ΔP, and Hartigan's dip test, "
    "which seldom detects a small second peak.",
    figure=Layout(
        "Is ΔP bimodal?",
        "The distribution of ΔP at the best layer, and Hartigan's dip by layer. Two pathways would give two peaks. "
        "The table has the p-values.",
        [
            Panel("best layer", "Density (% per unit)", {"measure": "density"}, "bins", "ΔP"),
            Panel("by layer", "Dip (%)", {"measure": "dip", "subset": "all"}),
        ],
        conditions(question="Key words cut", random="Random control"),
    ),
    claims=[Claim("two_groups", "The knockout splits the samples into two groups", _DIP, _DIP.with_verdict_fixed())],
)
