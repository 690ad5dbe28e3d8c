"""Lens: what the model would say at each layer, with and without the knockout, beside what the probe says there."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from anchorprobe.config.figure import FigureSettings
from anchorprobe.config.validation import Count, Options
from anchorprobe.experiments.base import Experiment
from anchorprobe.figures.layout import Layout, Panel, conditions
from anchorprobe.runtime.timing import arithmetic
from anchorprobe.stats.estimates import Estimate, mean, resamples
from anchorprobe.stats.groups import group_numbers
from anchorprobe.tables.listing import Listing, run_cells
from anchorprobe.tables.results import Results
from anchorprobe.tables.rows import Row, row
from anchorprobe.tables.wording import estimate_in

if TYPE_CHECKING:
    from anchorprobe.knockout.run import ExperimentRun

CUTS = {"question": "question_tokens", "random": "control_tokens"}
LENS_ROWS = 96  # traces in a shard


class LensOptions(Options):
    lens_samples: Count = 200


def measure(run: "ExperimentRun") -> pd.DataFrame:
    """A row per test sample, `condition` and layer, with the `log_p` of E_A: the sum over its tokens, in nats."""
    from anchorprobe.activations.traces import trace_of, trace_rows
    from anchorprobe.engine.trace import Trace
    from anchorprobe.engine.unembedding import log_probabilities

    session, samples = run.session(), run.test[: run.options.lens_samples]
    traces = [
        Trace(sample.input_ids, sample.answer_tokens - 1, cut, run.main.renormalise)
        for sample in samples.itertuples()
        for cut in [(), *(getattr(sample, column) for column in CUTS.values())]
    ]

    def compute(block: list[dict[str, Any]]) -> list[list[float]]:
        engine, these = session.engine, list(map(trace_of, block))
        with arithmetic():
            stream = engine.read_unequal(these, ["resid"], [[] for _ in these])[0]["resid"]
            found = log_probabilities(engine, stream, [trace.ids[at + 1] for trace in these for at in trace.read])
        return [own.sum(1).tolist() for own in found.split([len(trace.read) for trace in these], dim=1)]

    found = run.shards.map(trace_rows(traces), compute, [session.identity], LENS_ROWS)
    keys = [samples.id, ["untouched", *CUTS], range(session.checkpoint.layers)]
    grid = pd.MultiIndex.from_product(keys, names=["id", "condition", "layer"])
    return pd.DataFrame({"log_p": np.ravel(found)}, grid).reset_index()


def estimates(results: Results) -> Iterator[Row]:
    """The model's curves and the probe's, of the same samples, and the layers at which the knockout sets in for each.

    A probe that says "wrong" has little to lose by a cut, so all is repeated for the answers that are right.
    """
    if results.measured.empty:
        return
    log_p = results.measured.pivot(columns=["condition", "layer"], values="log_p")
    probe = results.knockout.pivot(columns=["condition", "layer"], values="delta_p")
    for subset, ids in [
        ("all", log_p.index),
        ("right", log_p.index[results.samples.correct[log_p.index].astype(bool)]),
    ]:
        own = log_p.loc[ids]
        changes = {
            "log_p_change": {cut: own[cut] - own["untouched"] for cut in CUTS},
            "delta_p": {cut: probe.loc[ids, cut] for cut in CUTS},
        }
        matched = ids[results.best.matched[ids]]
        beyond = {name: (both["question"] - both["random"]).loc[matched] for name, both in changes.items()}
        curves = {"log_p": {condition: own[condition] for condition in ("untouched", *CUTS)}, **changes}
        curves |= {f"{name}_minus_control": {"question": values} for name, values in beyond.items()}
        for name, by_condition in curves.items():
            for condition, by_layer in by_condition.items():
                for layer, values in by_layer.items():
                    yield row(name, mean(values), condition=condition, subset=subset, layer=layer)
        for condition, estimate in onsets(*beyond.values()).items():
            yield row("onset", estimate, condition=condition, subset=subset)


def onsets(model: pd.DataFrame, probe: pd.DataFrame) -> dict[str, Estimate]:
    """For two sets of changes [samples, layers], and for their paired difference: where the loss sets in.

    That is the first layer at which the mean loss reaches half of its peak. Noise has a peak too, so there is none
    unless the later half of the layers surely loses something on average.
    """
    names, n = ("model", "probe", "probe_minus_model"), len(model)
    if not n:
        return dict.fromkeys(names, Estimate(0, 0))
    weights = resamples(groups := group_numbers(model.iloc[:, 0]))

    def onset(changes: pd.DataFrame) -> np.ndarray:
        lost = -weights.astype(float) @ changes.to_numpy()  # [1 + resamples, layers]
        later = mean(changes.iloc[:, changes.shape[1] // 2 :].mean(axis=1))
        return np.where(later.ci_high < 0, (lost >= lost.max(1, keepdims=True) / 2).argmax(1), np.nan)

    layers = onset(model), onset(probe)
    return {
        name: Estimate(n, int(groups.max()) + 1, own[0], *np.percentile(own[1:], [2.5, 97.5], method="nearest"))
        for name, own in zip(names, [*layers, layers[1] - layers[0]], strict=True)
    }


def listing(table: pd.DataFrame, shown: FigureSettings) -> Listing:
    """The onsets of each run."""
    found = table[table.measure == "onset"].groupby(["model", "dataset", "subset"], sort=False)
    runs = [{one.condition: one for one in rows.itertuples()} for _, rows in found]
    return Listing.of(
        run_cells(run["model"], shown)
        | {"Answers": run["model"].subset, "Layer where the model loses the answer": estimate_in(run["model"])}
        | {"Where the probe does": estimate_in(run["probe"]), "Difference": estimate_in(run["probe_minus_model"])}
        for run in runs
    )


EXPERIMENT = Experiment(
    name="lens",
    order=15,
    default=False,
    needs=["model"],
    options=LensOptions,
    passes=5,
    most_rows="lens_samples",
    measure=measure,
    estimates=estimates,
    listing=listing,
    description="**Ours.** Does the probe lose the answer in the layers [where the model does](experiments.md#lens)?",
    figure=Layout(
        "The logit lens",
        "The log-probability that the model would give its own answer if it stopped at each layer: untouched, and "
        "with the key words or the control's tokens cut. Then what the cut changes in it, and in the probe's verdict.",
        [
            Panel(
                "untouched",
                "Log-probability",
                {"measure": "log_p", "condition": "untouched", "subset": "all"},
                paired=False,
            ),
            Panel("under a cut", "Log-probability", {"measure": "log_p", "subset": "all"}),
            Panel("the model", "Change in log-probability", {"measure": "log_p_change", "subset": "all"}, reference=0),
            Panel("the probe", "ΔP", {"measure": "delta_p", "subset": "all"}, reference=0),
        ],
        conditions(question="Key words cut", random="Random control"),
    ),
)
