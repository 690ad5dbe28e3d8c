"""Stability: whether a sample keeps its pathway when the layer, site, token or probe changes."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from anchorprobe.experiments.base import Experiment
from anchorprobe.figures.layout import Layout, Panel
from anchorprobe.stats.estimates import kappa, share
from anchorprobe.tables.results import Results
from anchorprobe.tables.rows import Row, row

if TYPE_CHECKING:
    from anchorprobe.knockout.run import ExperimentRun

PROBE_SEEDS = 3


def measure(run: "ExperimentRun") -> pd.DataFrame:
    """Each test sample's pathway (`anchor`) under the probe of each `seed`.

    A fit always has the same start. So a seed draws the training rows anew, with replacement.
    """
    import torch

    from anchorprobe.knockout.flips import flipped
    from anchorprobe.probes.crossfit import drawn_probes

    features, cut = run.stored.layer(run.layer), run.stored.layer(run.layer, "question")
    classes = [np.flatnonzero(run.rows("train") & (run.wrong == label)) for label in (False, True)]
    generators = map(run.random, range(PROBE_SEEDS))
    draws = [np.concatenate([draw.choice(members, len(members)) for members in classes]) for draw in generators]
    probes = drawn_probes(features, run.wrong, list(map(torch.from_numpy, draws)), run.probes.c, run.main.probe)
    tables = []
    for seed, probe in enumerate(probes):
        flips = flipped(*(probe(hidden).sigmoid().numpy() for hidden in (features[run.rows("test")], cut)))
        tables.append(pd.DataFrame({"id": run.test.id, "seed": seed, "anchor": np.where(flips, "Q", "A")}))
    return pd.concat(tables, ignore_index=True)


def estimates(results: Results) -> Iterator[Row]:
    """Agreement with the pathway at the best layer. Another site or token is taken at its own best layer."""
    rivals = [("layer", layer, rows.flipped) for layer, rows in results.by_layer.items()]
    for site, token in results.probed:
        if (site, token) != (results.site, results.token):
            rivals.append((f"{site}.{token}", results.layer, replace(results, site=site, token=token).best.flipped))
    for seed, rows in results.measured.groupby("seed"):
        rivals.append((f"seed_{seed}", results.layer, rows.anchor == "Q"))
    q_anchored = results.best.flipped
    for condition, layer, other in rivals:
        keys, same = {"condition": condition, "layer": layer}, other[q_anchored.index] == q_anchored
        yield row("kappa", kappa(q_anchored, other[q_anchored.index]), **keys)
        yield row("kept", share(same[q_anchored]), group="Q", **keys)
        yield row("kept", share(same[~q_anchored]), group="A", **keys)


EXPERIMENT = Experiment(
    name="stability",
    order=90,
    measure=measure,
    estimates=estimates,
    description="**Ours.** Is the pathway a property of the sample? It measures agreement across layers, the other "
    "sites and tokens under `probe`, and three probe seeds. A seed resamples the training rows.",
    figure=Layout(
        "Stability of the pathway",
        "Agreement with a sample's pathway at the best layer, when the layer, the site or token, or the probe's seed "
        "changes. κ is 1 for full agreement and 0 for chance.",
        [
            Panel("layers", "Cohen's κ", {"measure": "kappa", "condition": "layer"}, reference=0),
            Panel("sites and seeds", "Cohen's κ", {"measure": "kappa"}, "condition", reference=0),
        ],
    ),
)
