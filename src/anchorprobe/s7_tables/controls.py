"""The controls that the paper lacks, from per-sample results to estimates. All are of the test rows."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from anchorprobe.s7_tables.curves import DELTA_P_RANGE
from anchorprobe.s7_tables.estimates import kappa, mean, paired_shares, ranking, share
from anchorprobe.s7_tables.results import Results, Row, density, dip, row
from anchorprobe.settings import sites_and_tokens

DELTA_P_BINS = np.linspace(*DELTA_P_RANGE, 31)


def verdicts(results: Results) -> Iterator[Row]:
    """Pathway × the probe's verdict × the label."""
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


def echo(results: Results) -> Iterator[Row]:
    also_cut = results.measured("echo")
    yield row("echo_share", share(results.best.echo))
    for layer, plain in results.by_layer.items():
        both = plain.copy()
        echoing = also_cut[also_cut.layer == layer]
        both.loc[echoing.index, ["flipped", "delta_p"]] = echoing[["flipped", "delta_p"]]
        for subset, among in [("all", plain.index), ("echo", echoing.index)]:
            keys = {"subset": subset, "layer": layer}
            for condition, rows in [("question", plain.loc[among]), ("question_and_echo", both.loc[among])]:
                yield row("flip_rate", share(rows.flipped), condition=condition, **keys)
                yield row("delta_p", mean(rows.delta_p), condition=condition, **keys)
            gain = paired_shares(both.flipped[among], plain.flipped[among])
            yield row("flip_rate_minus_question", gain, condition="question_and_echo", **keys)


def bimodality(results: Results) -> Iterator[Row]:
    for (condition, layer), rows in results.knockout.groupby(["condition", "layer"]):
        yield dip("dip", rows.delta_p, condition=condition, layer=layer)
        if layer == results.layer:
            yield dip("dip", rows.delta_p[rows.said_right], condition=condition, subset="probe_said_right")
            yield from density("density", rows.delta_p, DELTA_P_BINS, condition=condition)


def stability(results: Results) -> Iterator[Row]:
    """Agreement with the pathway at the best layer. Another site or token is taken at its own best layer."""
    rivals = [("layer", layer, rows.flipped) for layer, rows in results.by_layer.items()]
    for site, token in sites_and_tokens(results.settings):
        if (site, token) != (results.site, results.token):
            rivals.append((f"{site}.{token}", results.layer, replace(results, site=site, token=token).best.flipped))
    for seed, rows in results.measured("stability").groupby("seed"):
        rivals.append((f"seed_{seed}", results.layer, rows.anchor == "Q"))
    q_anchored = results.best.flipped
    for condition, layer, other in rivals:
        keys, same = {"condition": condition, "layer": layer}, other[q_anchored.index] == q_anchored
        yield row("kappa", kappa(q_anchored, other[q_anchored.index]), **keys)
        yield row("kept", share(same[q_anchored]), group="Q", **keys)
        yield row("kept", share(same[~q_anchored]), group="A", **keys)


def shuffled(results: Results) -> Iterator[Row]:
    """The shuffled rows are means over the shuffles, and so are their intervals and `n`."""
    for layer, shuffles in results.measured("shuffled").groupby("layer"):
        true, keys = results.by_layer[layer], {"condition": "true_labels", "layer": layer}
        yield row("auroc", ranking(~true.correct, true.p_before), **keys)
        yield row("flip_rate", share(true.flipped), **keys)
        yield row("delta_p", mean(true.delta_p[true.flipped]), group="Q", **keys)
        yield row("delta_p", mean(true.delta_p[~true.flipped]), group="A", **keys)
        classes, flips = int(true.correct.value_counts().min()), int(shuffles.q_share.mean() / 100 * len(true))
        for measure, group, column, smallest in [
            ("auroc", "all", "auroc", classes),
            ("flip_rate", "all", "q_share", len(true)),
            ("control_flip_rate", "all", "control_share", len(true)),
            ("delta_p", "Q", "q_delta_p", flips),
            ("delta_p", "A", "a_delta_p", len(true) - flips),
        ]:
            estimate = mean(shuffles[column])._replace(smallest=smallest)
            yield row(measure, estimate, condition="shuffled_labels", group=group, layer=layer)
