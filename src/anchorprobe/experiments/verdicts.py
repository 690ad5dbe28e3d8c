"""Pathway, verdict and label: whether Q-Anchored only means that the probe first said right."""

from collections.abc import Iterator
from itertools import product

import pandas as pd

from anchorprobe.config.figure import FigureSettings
from anchorprobe.experiments.base import Experiment
from anchorprobe.figures.layout import FLIPPED, PATHWAYS, Layout, Panel
from anchorprobe.stats.estimates import kappa, share
from anchorprobe.tables.listing import Listing, run_cells, too_few_note
from anchorprobe.tables.results import Results
from anchorprobe.tables.rows import Row, row
from anchorprobe.tables.wording import estimate_in


def estimates(results: Results) -> Iterator[Row]:
    """The samples in each cell of pathway × the probe's verdict × the label, and the pathway's κ with both."""
    best = results.best
    for said_right, correct in product((True, False), repeat=2):
        subset = f"said_{'right' if said_right else 'wrong'}_is_{'right' if correct else 'wrong'}"
        cell = (best.said_right == said_right) & (best.correct == correct)
        for anchor in "QA":
            members = cell & (best.anchor == anchor)
            yield row("share_of_samples", share(members), subset=subset, group=anchor, count=members.sum())
        yield row("flip_rate", share(best.flipped[cell]), subset=subset, count=best.flipped[cell].sum())
    yield row("kappa_with_verdict", kappa(best.flipped, best.said_right))
    yield row("kappa_with_label", kappa(best.flipped, best.correct))


def listing(verdicts: pd.DataFrame, shown: FigureSettings) -> Listing:
    verdict, label = (verdicts[verdicts.measure == f"kappa_with_{name}"].itertuples() for name in ("verdict", "label"))
    return Listing.of(
        run_cells(first, shown)
        | {"κ of pathway and the probe's verdict": estimate_in(first), "κ of pathway and label": estimate_in(second)}
        | {"Note": too_few_note(first)}
        for first, second in zip(verdict, label, strict=True)
    )


EXPERIMENT = Experiment(
    name="verdicts",
    order=70,
    estimates=estimates,
    listing=listing,
    description='**Ours.** Is "Q-Anchored" only "the probe first said right"? It gives the pathway × verdict × label '
    "table, and Cohen's κ between the pathway and each.",
    figure=Layout(
        "Pathway, verdict and label",
        "The samples by what the probe said and by whether the answer is right. If flips follow the verdict and not "
        "the label, the pathway is little more than the verdict.",
        [
            Panel("all samples", "Samples (%)", {"measure": "share_of_samples"}, "subset"),
            Panel("within each cell", FLIPPED, {"measure": "flip_rate"}, "subset", paired=False),
        ],
        PATHWAYS,
    ),
)
