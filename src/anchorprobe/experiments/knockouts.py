"""Other knockouts: of each part of E_Q alone, and on the other side of the softmax."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import pandas as pd

from anchorprobe.experiments.base import Experiment
from anchorprobe.figures.layout import FLIPPED, PATHWAYS, Layout, Panel
from anchorprobe.stats.estimates import mean, paired_shares, share
from anchorprobe.tables.results import Results
from anchorprobe.tables.rows import Row, row

if TYPE_CHECKING:
    from anchorprobe.knockout.run import ExperimentRun, Variant


def measure(run: "ExperimentRun") -> pd.DataFrame:
    """Compare the probes under each cut. A sample that lacks a subject or a property has no rows for that cut."""
    variants: list[Variant] = []
    has_other_cut = not run.session().checkpoint.default_cut_only
    for sample in run.test.itertuples():
        parts = {"subject": sample.subject_tokens, "property": sample.property_tokens}
        variants += [(sample.id, part, run.trace(sample, cut)) for part, cut in parts.items() if len(cut)]
        whole = run.trace(sample, sample.question_tokens)
        side = "after_softmax" if whole.renormalise else "before_softmax"
        if has_other_cut:
            variants.append((sample.id, side, replace(whole, renormalise=not whole.renormalise)))
    return run.compare(variants)


def estimates(results: Results) -> Iterator[Row]:
    """Flips and ΔP by layer. Each cut has its own groups Q and A, by the verdicts that it flips."""
    for (condition, layer), rows in pd.concat([results.knockout, results.measured]).groupby(
        ["condition", "layer"], sort=False
    ):
        keys = {"condition": condition, "layer": layer}
        yield row("flip_rate", share(rows.flipped), **keys)
        yield row("delta_p", mean(rows.delta_p[rows.flipped]), group="Q", **keys)
        yield row("delta_p", mean(rows.delta_p[~rows.flipped]), group="A", **keys)
        if condition != "question":
            whole = results.by_layer[layer].flipped[rows.index]
            yield row("flip_rate_minus_question", paired_shares(rows.flipped, whole), **keys)


EXPERIMENT = Experiment(
    name="knockouts",
    order=10,
    needs=["model"],
    stored_passes=3,
    passes=2.2,
    measure=measure,
    estimates=estimates,
    description="**Ours.** Does the result depend on the cut? It cuts the subject alone, the property alone, and on "
    "the other side of the softmax.",
    figure=Layout(
        "Other knockouts",
        "ΔP when only the subject or only the property is cut, and when the cut is on the other side of the softmax. "
        "Each cut has its own groups. The last panel has the share of verdicts that each flips at the best layer. "
        "Subject and property differ in length, so the experiment subject_property is the one that compares them.",
        [
            *(
                Panel(condition.replace("_", " "), "ΔP", {"measure": "delta_p", "condition": condition}, reference=0)
                for condition in ("subject", "property", "after_softmax", "before_softmax")
            ),
            Panel("every cut", FLIPPED, {"measure": "flip_rate"}, "condition", paired=False),
        ],
        PATHWAYS,
    ),
)
