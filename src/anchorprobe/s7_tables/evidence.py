"""The paper's experiments, from per-sample results to estimates. All are of the test rows."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from anchorprobe.s7_tables.estimates import mean, paired_shares, ranking, share
from anchorprobe.s7_tables.results import Results, Row, by_pathway, density, dip, row
from anchorprobe.storage import read_table

SALIENCY_BINS = 20


def main_effects(results: Results) -> Iterator[Row]:
    """What the claims need of the main study."""
    best = results.best
    control = results.knockout.query(f"condition == 'random' and layer == {results.layer}")
    yield row("auroc", ranking(~best.correct, best.p_before))
    yield row("excess", paired_shares(best.flipped[best.matched], control.flipped[control.matched]))


def knockouts(results: Results) -> Iterator[Row]:
    """Each condition defines its own Q and A, by the verdicts that it flips."""
    for (condition, layer), rows in pd.concat([results.knockout, results.measured("knockouts")]).groupby(
        ["condition", "layer"], sort=False
    ):
        keys = {"condition": condition, "layer": layer}
        yield row("flip_rate", share(rows.flipped), **keys)
        yield row("delta_p", mean(rows.delta_p[rows.flipped]), group="Q", **keys)
        yield row("delta_p", mean(rows.delta_p[~rows.flipped]), group="A", **keys)
        if condition != "question":
            whole = results.by_layer[layer].flipped[rows.index]
            yield row("flip_rate_minus_question", paired_shares(rows.flipped, whole), **keys)


def saliency(results: Results) -> Iterator[Row]:
    for target, rows in results.measured("saliency").groupby("target"):
        for measure in ("saliency", "sensitivity"):
            values = rows[measure]
            edges = np.linspace(0, values.quantile(0.99) or 1, SALIENCY_BINS + 1)  # the far tail would squeeze the rest
            yield from by_pathway(measure, values, results.best, mean, condition=target)
            yield dip(f"{measure}_dip", values, condition=target)
            yield from density(f"{measure}_density", values, edges, condition=target)


def patching(results: Results) -> Iterator[Row]:
    patched = results.measured("patching").query(f"layer == {results.layer}")
    exact, control = (patched[patched.condition == condition] for condition in ("question", "random"))
    yield from by_pathway("flip_rate", exact.flipped, results.best, share)
    yield from by_pathway("flip_rate", control.flipped, results.best, share, condition="random")
    matched = exact.matched.to_numpy(dtype=bool)
    yield row("flip_rate_minus_control", paired_shares(exact.flipped[matched], control.flipped[matched]))


def answer_only(results: Results) -> Iterator[Row]:
    for layer, rows in results.measured("answer_only").groupby("layer"):
        keys = {"condition": "answer_only", "layer": layer}
        yield from by_pathway("minus_delta_p", -rows.delta_p, results.by_layer[layer], mean, **keys)


def knowledge_boundary(results: Results) -> Iterator[Row]:
    for layer, rows in results.by_layer.items():
        yield from by_pathway("accuracy", rows.correct, rows, share, layer=layer)
    yield from by_pathway("refusal_rate", results.measured("knowledge_boundary").refused, results.best, share)
    popularity = read_table(results.folder / "samples.parquet").set_index("id").popularity[results.best.index]
    yield from by_pathway(
        "log10_popularity", np.log10(1 + popularity[popularity.between(0, np.inf, "left")]), results.best, mean
    )


def self_awareness(results: Results) -> Iterator[Row]:
    """The rival is the probe's own confidence that the answer is right, which needs no second probe."""
    gates, best = results.measured("self_awareness"), results.best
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
