"""Echoes: whether A-Anchored only means that the answer repeats the question."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pandas as pd

from anchorprobe.experiments.base import Experiment
from anchorprobe.figures.layout import FLIPPED, Layout, Panel, conditions
from anchorprobe.spans.positions import echoes
from anchorprobe.stats.estimates import mean, paired_shares, share
from anchorprobe.tables.results import Results
from anchorprobe.tables.rows import Row, row

if TYPE_CHECKING:
    from anchorprobe.knockout.run import ExperimentRun


def measure(run: "ExperimentRun") -> pd.DataFrame:
    """Compare the probes after cutting E_Q and its echo in the answer. Only samples that echo have rows."""
    return run.compare(
        [
            (sample.id, "question_and_echo", run.trace(sample, [*sample.question_tokens, *sample.echo_tokens]))
            for sample in run.test.itertuples()
            if echoes(sample, run.token)
        ]
    )


def estimates(results: Results) -> Iterator[Row]:
    """Flips and ΔP by layer with and without cutting the echo, among all samples and among those that echo."""
    also_cut = results.measured
    yield row("echo_share", share(results.best.echo), uses_probe=False)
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


EXPERIMENT = Experiment(
    name="echo",
    order=80,
    needs=["model", "free_form"],
    passes=0.1,
    measure=measure,
    estimates=estimates,
    description='**Ours.** Is "A-Anchored" only "the answer repeats the question"? It also cuts the answer\'s tokens '
    "that echo E_Q. With `experiments.free_form` it does so again on a second run without examples or instruction, "
    "which has its own answers and probes.",
    figure=Layout(
        "Echoes of the question",
        "An answer that repeats the key words carries them past the cut. Here those answer tokens are cut as well.",
        [
            Panel("study's prompt", FLIPPED, {"measure": "flip_rate", "subset": "all", "answers": "study"}),
            Panel("free-form answers", FLIPPED, {"measure": "flip_rate", "subset": "all", "answers": "free_form"}),
            Panel("answers that echo", FLIPPED, {"measure": "flip_rate", "subset": "echo"}, "answers"),
        ],
        conditions(question_and_echo="Echo cut too", question="Key words cut"),
    ),
)
