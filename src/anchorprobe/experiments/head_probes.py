"""Head probes: which heads' outputs tell a wrong answer. Validation rows choose the heads, and test rows judge them."""

import logging
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from anchorprobe.config.figure import FigureSettings
from anchorprobe.config.paths import INDEX
from anchorprobe.experiments.base import Experiment
from anchorprobe.figures.layout import Layout, Panel, conditions
from anchorprobe.stats.estimates import Estimate, ranking
from anchorprobe.tables.listing import Listing, run_cells
from anchorprobe.tables.results import Results
from anchorprobe.tables.rows import Row, row
from anchorprobe.tables.wording import estimate_in

if TYPE_CHECKING:
    from anchorprobe.knockout.run import ExperimentRun

log = logging.getLogger(__name__)

TOP, CHANCE, SPLITS = 8, 50, ("validation", "test")


def measure(run: "ExperimentRun") -> pd.DataFrame:
    """Fit the study's probe to each head's output. A row per validation or test sample and head has its `logit`."""
    from anchorprobe.activations.by_head import ByHead
    from anchorprobe.activations.store import CLEAN
    from anchorprobe.activations.traces import store_traces
    from anchorprobe.probes.train import train_probes

    session, ids, held_out = run.session(), list(run.samples.id), run.rows("validation") | run.rows("test")
    if cause := session.engine.architecture.missing_sites.get("heads"):
        log.warning("Warning: head_probes leaves out %s. %s", run.paths.model, cause)
        return pd.DataFrame(columns=["id"])
    store_traces(session, list(map(run.trace, run.samples.itertuples())), ids, ["heads"], [run.token], run.shards)
    stored = ByHead(run.shards.folder / INDEX, run.token, ids, heads := session.engine.heads)
    logits = train_probes(stored, run.samples, run.main.probe).stored_logits(stored, CLEAN, held_out)
    keys = [range(stored.layers // heads), range(heads), run.samples.id[held_out.numpy()]]
    grid = pd.MultiIndex.from_product(keys, names=["head_layer", "head", "id"])
    return pd.DataFrame({"logit": logits.numpy().astype(np.float32).ravel()}, grid).reset_index()


def estimates(results: Results) -> Iterator[Row]:
    """Every head on both splits, the top ones by the validation rows, and the first against the study's own probe."""
    if results.measured.empty:
        return
    logits = results.measured.pivot(columns=["head_layer", "head"], values="logit")
    samples, found = results.all_samples.loc[logits.index], dict[tuple[str, tuple[int, int]], Estimate]()
    wrong = {split: ~samples.correct[samples.split == split].astype(bool) for split in SPLITS}
    for split, labels in wrong.items():
        for (layer, head), scores in logits.loc[labels.index].items():
            n, smallest, *area = found[split, (layer, head)] = ranking(labels, scores)
            above = Estimate(n, smallest, *(value - CHANCE for value in area))
            yield row("auroc_above_chance", above, condition=split, head_layer=layer, head=head)
    chosen = pd.Series({head: found["validation", head].value for head in logits}).dropna()
    for rank, (layer, head) in enumerate(chosen.nlargest(TOP).index, 1):
        keys = {"head_layer": layer, "head": head, "name": f"{layer}/{head}", "rank": rank}
        yield from (row("auroc", found[split, (layer, head)], condition=split, **keys) for split in SPLITS)
        if rank == 1:
            tested = wrong["test"].index
            gain = ranking(wrong["test"], logits[layer, head][tested], minus=results.best.logit_before[tested])
            yield row("auroc_minus_probe", gain, condition="test", **keys)


def listing(table: pd.DataFrame, shown: FigureSettings) -> Listing:
    """Each run's first head."""
    first = table[table["rank"] == 1].query("condition == 'test'") if "rank" in table else table[:0]
    runs = [
        {one.measure: one for one in rows.itertuples()} for _, rows in first.groupby(["model", "dataset"], sort=False)
    ]
    return Listing.of(
        run_cells(run["auroc"], shown)
        | {"Best head on validation rows (layer/head)": run["auroc"].name, "Test AUROC": estimate_in(run["auroc"])}
        | {"Minus the study's probe": estimate_in(run["auroc_minus_probe"])}
        for run in runs
    )


EXPERIMENT = Experiment(
    name="head_probes",
    order=14,
    default=False,
    needs=["model"],
    stored_passes=4,  # it stores the rows of all splits
    fitting=1,
    measure=measure,
    estimates=estimates,
    listing=listing,
    description="**Ours.** How good is [a probe on each head](experiments.md#head_probes) alone?",
    figure=Layout(
        "A probe for each head",
        "How well one head's output tells wrong answers from right ones. The last panel has the heads (layer/head) "
        "that do best on the validation rows. That choice flatters their validation AUROC, and not their test AUROC.",
        [
            *(
                Panel(
                    f"{split} rows",
                    "AUROC − 50",
                    {"measure": "auroc_above_chance", "condition": split},
                    "head_layer",
                    "Layer",
                    heat="head",
                )
                for split in SPLITS
            ),
            Panel(
                "top heads",
                "AUROC",
                {"measure": "auroc"},
                "name",
                reference=CHANCE,
                series=conditions(test="Test", validation="Validation"),
            ),
        ],
        rows="Validation and test rows",
    ),
)
