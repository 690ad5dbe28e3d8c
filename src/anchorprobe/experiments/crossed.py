"""Crossed pairs: whether the probe reads the question alone, the answer alone, or how the two match."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from anchorprobe.config.validation import Count, Options
from anchorprobe.experiments.base import Experiment
from anchorprobe.figures.layout import Layout, Panel
from anchorprobe.spans.positions import probed_position
from anchorprobe.tables.crossed import TITLES, estimates

if TYPE_CHECKING:
    from anchorprobe.knockout.run import ExperimentRun


class CrossedOptions(Options):
    crossed_samples: Count = 200
    crossed_swaps: Count = 8


def measure(run: "ExperimentRun") -> pd.DataFrame:
    """A row per test sample, `donor` of an answer and `layer`, with the probe's `logit`. A sample is its own donor too.

    Only the difference between right and wrong answers is used, so the samples are taken from both alike.
    """
    from anchorprobe.engine.trace import Trace
    from anchorprobe.knockout.crossing import crossed_ids, shuffled, swaps
    from anchorprobe.knockout.sweeps import logits_by_layer

    test = shuffled(run.test, run.main.seed)
    turn = test.groupby("correct").cumcount().rank(method="first")
    room, pairs, traces = run.samples.attrs.get("max_positions") or np.inf, [], []
    chosen = test[turn <= run.options.crossed_samples]
    for sample, donors in swaps(chosen, run.options.crossed_swaps, run.matching == "loose", run.kind):
        own = []
        for donor in [sample, *donors]:
            ids, shift = crossed_ids(sample, donor)
            if donor is sample or len(ids) <= room:
                pairs.append((sample.id, donor.id))
                own.append(Trace(ids, [probed_position(donor, run.token) + shift]))
        traces.append(own)
    logits = logits_by_layer(run, traces)
    table = pd.DataFrame(pairs, columns=["id", "donor"]).merge(pd.DataFrame({"layer": range(len(logits.T))}), "cross")
    return table.assign(logit=logits.ravel())


def _panel(title: str, group: str | list[str], x: str) -> Panel:
    return Panel(title, "Share of the gap (%)", {"measure": "share", "group": group}, x, reference=0, limits=(-25, 125))


EXPERIMENT = Experiment(
    name="crossed",
    order=10,
    needs=["model", "labels"],
    options=CrossedOptions,
    measure=measure,
    estimates=estimates,
    description="**Ours.** [What does the probe read?](crossed.md) Each question is given other questions' answers, "
    "which splits the probe's signal into the question alone, the answer alone and their match.",
    figure=Layout(
        "What the probe reads",
        "The gap in the probe's logit between wrong and right answers, split into what the question gives with any "
        "answer, what the answer gives after any question, and what is left for their match. The three add up to 100%.",
        [
            _panel("best layer", list(TITLES), "group"),
            *(_panel(title, name, "layer") for name, title in TITLES.items()),
        ],
    ),
)
