"""Shuffled labels: whether a probe that has learnt nothing would show the same picture."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pandas as pd

from anchorprobe.experiments.base import Experiment
from anchorprobe.figures.layout import FLIPPED, Layout, Panel, conditions
from anchorprobe.stats.estimates import auroc, mean, ranking, share
from anchorprobe.stats.groups import grouped_by
from anchorprobe.tables.results import Results
from anchorprobe.tables.rows import Row, row

if TYPE_CHECKING:
    from anchorprobe.knockout.run import ExperimentRun

SHUFFLES = 10


def measure(run: "ExperimentRun") -> pd.DataFrame:
    """Fit probes on shuffled labels, with the true probes' penalty. Returns a row per shuffle and layer."""
    import torch

    from anchorprobe.activations.store import CLEAN, KNOCKOUTS
    from anchorprobe.knockout.flips import delta_p, flipped
    from anchorprobe.probes.probes import logits_of_many
    from anchorprobe.probes.train import train_many

    fitting, test, rows = run.main.probe.but(c=[run.probes.c]), run.rows("test"), []
    wrong, labels = run.wrong[test].numpy(), torch.stack(list(map(run.shuffled_labels, range(SHUFFLES))))
    probes = train_many(run.stored, run.samples, fitting, labels)
    cut = {condition: logits_of_many(probes, run.stored, condition).sigmoid().numpy() for condition in KNOCKOUTS}
    for shuffle, untouched in enumerate(logits_of_many(probes, run.stored, CLEAN, test).sigmoid().numpy()):
        after = {condition: p[shuffle] for condition, p in cut.items()}
        for layer, before in enumerate(untouched):
            flips, change = flipped(before, after["question"][layer]), delta_p(before, after["question"][layer])
            rows.append(
                {
                    "shuffle": shuffle,
                    "layer": layer,
                    "auroc": auroc(wrong, before),
                    "q_share": 100 * flips.mean(),
                    "control_share": 100 * flipped(before, after["random"][layer]).mean(),
                    "q_delta_p": pd.Series(change[flips]).mean(),
                    "a_delta_p": pd.Series(change[~flips]).mean(),
                }
            )
    return pd.DataFrame(rows)


def estimates(results: Results) -> Iterator[Row]:
    """AUROC, flips and ΔP by layer for both kinds of probe. For the shuffled ones, `n` counts the shuffles."""
    for layer, shuffles in results.measured.groupby("layer"):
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
            with grouped_by(None):  # these values are shuffles, and not samples
                estimate = mean(shuffles[column])._replace(smallest=smallest)
            yield row(measure, estimate, condition="shuffled_labels", group=group, layer=layer)


EXPERIMENT = Experiment(
    name="shuffled",
    order=95,
    fitting=4.5,
    measure=measure,
    estimates=estimates,
    description="**Ours.** Would any probe show this? It fits probes on ten shuffles of the training labels.",
    figure=Layout(
        "Shuffled labels",
        "The same analysis with probes fitted on shuffled labels, as the mean of ten shuffles. Whatever they show "
        "too is no sign of truthfulness.",
        [
            Panel("probe", "AUROC", {"measure": "auroc"}, reference=50),
            Panel("knockout", FLIPPED, {"measure": "flip_rate"}),
            Panel("flipped samples", "ΔP", {"measure": "delta_p", "group": "Q"}, reference=0),
        ],
        conditions(true_labels="True labels", shuffled_labels="Shuffled"),
    ),
)
