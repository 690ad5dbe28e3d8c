"""Heads: which ones carry the key words to the probe. Gradients rank them, and real cuts on other rows confirm it."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from anchorprobe.config.figure import FigureSettings
from anchorprobe.config.validation import Count, Options
from anchorprobe.experiments.base import Experiment
from anchorprobe.figures.layout import Layout, Panel, conditions
from anchorprobe.runtime.timing import arithmetic
from anchorprobe.spans.positions import probed_position
from anchorprobe.stats.estimates import Estimate, mean, resamples
from anchorprobe.stats.groups import group_numbers
from anchorprobe.tables.listing import Listing, run_cells
from anchorprobe.tables.results import Results
from anchorprobe.tables.rows import Row, row
from anchorprobe.tables.wording import estimate_in, number

if TYPE_CHECKING:
    from anchorprobe.engine.trace import Trace
    from anchorprobe.knockout.run import ExperimentRun

RESAMPLES = 1000


class HeadOptions(Options):
    heads_confirmed: Count = 12
    head_samples: Count = 200


def measure(run: "ExperimentRun") -> pd.DataFrame:
    """Rows of three kinds, each with the logit that is `lost`.

    `attribution` is the first-order loss for each validation sample, head and condition. The others are real cuts of
    E_Q in the test samples: in a `single` head, and in the first `heads` of them `together`. Their `condition` says
    whether heads were taken from the `top` of the ranking, or at `random`.
    """
    from anchorprobe.knockout.sweeps import sweep

    rows = run.samples[run.rows("validation").numpy()][: run.options.head_samples]
    attributed = pd.concat(_attribution(run, rows, condition) for condition in ("question", "random"))
    if attributed.empty:
        return attributed
    means = attributed.query("condition == 'question'").groupby(["head_layer", "head"]).lost.mean()
    orders = {"top": list(means.sort_values(ascending=False, kind="stable").index)}
    orders["random"] = [means.index[at] for at in run.random(0).permutation(len(means))]
    top = orders["top"][: run.options.heads_confirmed]
    singles = {"top": top, "random": [head for head in orders["random"] if head not in top][: (len(top) + 1) // 2]}
    sets: list[tuple[dict[str, object], list[tuple[int, int]]]] = [
        ({"kind": "single", "condition": name, "head_layer": layer, "head": head}, [(layer, head)])
        for name, heads in singles.items()
        for layer, head in heads
    ]
    for name, order in orders.items():
        counts = ladder(len(order), halves=name == "top")
        sets += [({"kind": "together", "condition": name, "heads": count}, order[:count]) for count in counts]
    by_layer = [(keys, {int(at): [int(h) for own, h in heads if own == at] for at, _ in heads}) for keys, heads in sets]

    def cuts(sample: Any) -> list[tuple[dict[str, object], "Trace"]]:
        return [(keys, run.trace(sample, sample.question_tokens, heads=heads)) for keys, heads in by_layer]

    return pd.concat([attributed, sweep(run, run.test[: run.options.head_samples], cuts)], ignore_index=True)


def ladder(heads: int, halves: bool) -> list[int]:
    """The powers of two below `heads`, with `halves` the numbers half-way between them, and `heads` itself."""
    powers = [2**power for power in range(heads.bit_length())]
    return sorted({heads, *(n for power in powers for n in (power, power + halves * (power // 2)) if n < heads)})


def _attribution(run: "ExperimentRun", samples: pd.DataFrame, condition: str) -> pd.DataFrame:
    from anchorprobe.activations.store import CLEAN, KNOCKOUTS
    from anchorprobe.engine.trace import Flow
    from anchorprobe.knockout.gradients import replays
    from anchorprobe.knockout.sweeps import probe_identity

    session = run.session(gradients=True)

    def compute(block: list[list[Any]]) -> list[list[list[float]]]:
        engine = session.engine
        flows = [Flow(ids, read, keys, range(min(keys) + 1, read + 1)) for ids, read, keys in block]
        with arithmetic():
            found = (replay.by_head(slopes, run.main.renormalise) for replay, slopes in replays(run, engine, flows))
            return [one for part in found for one in part.tolist()]

    samples = samples[samples[KNOCKOUTS[condition]].map(len) > 0]
    rows = [
        [sample.input_ids.tolist(), probed_position(sample, run.token), getattr(sample, KNOCKOUTS[condition]).tolist()]
        for sample in samples.itertuples()
    ]
    slopes = np.array(run.shards.inside(condition).map(rows, compute, [*probe_identity(run), run.main.renormalise], 64))
    if not rows:
        return pd.DataFrame(columns=["id", "kind", "condition", "lost"])
    said_wrong = run.probes.stored_logits(run.stored, CLEAN)[run.layer].numpy()[samples.index] > 0
    grid = pd.MultiIndex.from_product([samples.id, *map(range, slopes.shape[1:])], names=["id", "head_layer", "head"])
    lost = np.where(said_wrong, 1, -1)[:, None, None] * slopes
    return pd.DataFrame({"kind": "attribution", "condition": condition, "lost": lost.ravel()}, grid).reset_index()


def estimates(results: Results) -> Iterator[Row]:
    """The map of attributions, the real cuts beside it, their agreement, and how many heads give half the effect."""
    table = results.measured
    if table.empty:
        return
    attributed, single, together = (table[table.kind == kind] for kind in ("attribution", "single", "together"))
    predicted = {}
    for (condition, layer, head), lost in attributed.groupby(["condition", "head_layer", "head"]).lost:
        predicted[condition, layer, head] = estimate = mean(lost)
        yield row("attribution", estimate, condition=condition, head_layer=int(layer), head=int(head))
    real = {}
    for (chosen, layer, head), lost in single.groupby(["condition", "head_layer", "head"], sort=False).lost:
        keys = {"subset": chosen, "head_layer": int(layer), "head": int(head), "name": f"{layer:.0f}/{head:.0f}"}
        yield row("logit_lost", predicted["question", layer, head], condition="attribution", **keys)
        yield row("logit_lost", mean(lost), condition="cut", **keys)
        real[predicted["question", layer, head].value, layer, head] = lost
    yield row("rank_agreement", _agreement(np.array([key[0] for key in real]), pd.concat(list(real.values()), axis=1)))
    for chosen, rows in together.groupby("condition", sort=False):
        by_count = rows.pivot(columns="heads", values="lost")
        for count, lost in by_count.items():
            yield row("logit_lost_together", mean(lost), condition=chosen, heads=int(count))
        yield row("heads_for_half", _heads_for_half(by_count), condition=chosen, heads=int(by_count.columns[-1]))


def _resampled_means(lost: pd.DataFrame) -> tuple[np.ndarray, int]:
    """[1 + RESAMPLES, cuts] from [samples, cuts]: their means and those of each resample. And the number of groups."""
    weights = resamples(groups := group_numbers(lost.iloc[:, 0]))
    return weights @ lost.to_numpy() / weights.sum(1, keepdims=True), int(groups.max()) + 1


def _agreement(predicted: np.ndarray, lost: pd.DataFrame) -> Estimate:
    """Spearman's correlation over the confirmed heads. Its interval covers the choice of test samples."""
    means, groups = _resampled_means(lost)
    ranks = pd.DataFrame(means).rank(axis=1)
    with np.errstate(invalid="ignore", divide="ignore"):
        found = np.corrcoef(pd.Series(predicted).rank(), ranks)[0, 1:] if len(predicted) > 2 else np.full(2, math.nan)
    return Estimate(len(lost), groups, found[0], *np.percentile(found[1:], [2.5, 97.5]))


def _heads_for_half(by_count: pd.DataFrame) -> Estimate:
    """The fewest heads that lose half of what all do. There is none unless all of them surely lose something."""
    n = len(by_count)
    if not mean(by_count.iloc[:, -1]).ci_low > 0:
        return Estimate(n, n)
    means, groups = _resampled_means(by_count)
    found = by_count.columns.to_numpy()[(means >= means[:, -1:] / 2).argmax(1)]
    return Estimate(n, groups, found[0], *np.percentile(found[1:], [2.5, 97.5], method="nearest"))


def listing(heads: pd.DataFrame, shown: FigureSettings) -> Listing:
    """The rows of heads.csv that sum up each run."""
    sums = heads.query("measure in ['rank_agreement', 'heads_for_half']").groupby(["model", "dataset"], sort=False)
    runs = [{row.condition: row for row in rows.itertuples()} for _, rows in sums]
    return Listing.of(
        run_cells(run["top"], shown)
        | {"Gradient against real cut, Spearman": estimate_in(run["question"])}
        | {"Top heads for half the effect": estimate_in(run["top"]), "Random heads": estimate_in(run["random"])}
        | {"Heads up to the probe": number(run["top"].heads, 0)}
        for run in runs
    )


EXPERIMENT = Experiment(
    name="heads",
    order=13,
    default=False,
    needs=["model"],
    options=HeadOptions,
    passes=20,
    most_rows="head_samples",
    measure=measure,
    estimates=estimates,
    listing=listing,
    description="**Ours.** [Which heads](experiments.md#heads) bring the key words to the probe?",
    figure=Layout(
        "Heads",
        "How far the probe would move away from its verdict if one head lost sight of the key words, or of the "
        "control's, by the gradient on validation rows. Then real cuts on test rows: of each top head (layer/head) "
        "beside that estimate, and of more and more heads together, from the top or at random.",
        [
            *(
                Panel(
                    title,
                    "Logit lost",
                    {"measure": "attribution", "condition": name},
                    "head_layer",
                    "Layer",
                    heat="head",
                )
                for name, title in [("question", "key words"), ("random", "random control")]
            ),
            Panel(
                "top heads",
                "Logit lost",
                {"measure": "logit_lost", "subset": "top"},
                "name",
                reference=0,
                series=conditions(cut="Real cut", attribution="Gradient"),
            ),
            Panel(
                "together",
                "Logit lost",
                {"measure": "logit_lost_together"},
                "heads",
                "Heads cut",
                reference=0,
                series=conditions(top="From the top", random="At random"),
            ),
        ],
        rows="Validation and test rows",
    ),
)
