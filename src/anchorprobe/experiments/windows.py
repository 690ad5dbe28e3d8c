"""Windows: in which layers, and on which route, the key words reach the probe."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from anchorprobe.config.validation import Count, Options
from anchorprobe.experiments.base import Experiment
from anchorprobe.figures.layout import Layout, Panel
from anchorprobe.runtime.storage import digest
from anchorprobe.stats.estimates import mean, share
from anchorprobe.tables.results import Results
from anchorprobe.tables.rows import Row, row

if TYPE_CHECKING:
    from anchorprobe.engine.trace import Trace
    from anchorprobe.knockout.run import ExperimentRun


class WindowOptions(Options):
    window_layers: Count = 4
    window_step: Count = 2
    window_samples: Count = 200


def windows(last_layer: int, size: int, step: int) -> list[range]:
    """Windows of layers up to `last_layer`. The last one ends there, whatever the step."""
    last = max(0, last_layer + 1 - size)
    return [range(first, min(first + size, last_layer + 1)) for first in sorted({*range(0, last, step), last})]


def routes(sample: Any, seed: int) -> Iterator[tuple[str, str, Sequence[int], Sequence[int]]]:
    """Each route's name and condition, the positions that are cut, and those that lose sight of them.

    The control cuts as many of the sample's control tokens. A source is left out if there are too few of those.
    """
    drawn = sorted(map(int, sample.control_tokens), key=lambda at: digest("route", seed, sample.id, at))
    last = int(sample.prompt_length) - 1
    for source in ("subject", "property"):
        own = [int(at) for at in getattr(sample, f"{source}_tokens")]
        for condition, cut in [("question", own), ("random", drawn[: len(own)])] if 0 < len(own) <= len(drawn) else []:
            rest = sorted(set(range(min(cut), last)) - {*cut, *sample.context_tokens})
            targets = {"question": rest, "last token": [last], "answer": range(last + 1, len(sample.input_ids))}
            yield from ((f"{source} → {target}", condition, cut, queries) for target, queries in targets.items())


def measure(run: "ExperimentRun") -> pd.DataFrame:
    """A row per test sample, `route`, `condition` and window, from `first_layer` to `last_layer`."""
    from anchorprobe.knockout.sweeps import sweep

    spans = windows(run.layer, run.options.window_layers, run.options.window_step)

    def cuts(sample: Any) -> list[tuple[dict[str, object], "Trace"]]:
        return [
            (
                {"route": route, "condition": condition, "first_layer": layers[0], "last_layer": layers[-1]},
                run.trace(sample, cut, layers=layers, queries=queries),
            )
            for route, condition, cut, queries in routes(sample, run.main.seed)
            for layers in spans
        ]

    return sweep(run, run.test[: run.options.window_samples], cuts)


def estimates(results: Results) -> Iterator[Row]:
    """For each route and window: the logit that is lost, the verdicts that flip, and the loss beyond the control."""
    table = results.measured
    for (route, first, last), both in (
        table.groupby(["route", "first_layer", "last_layer"], sort=False) if len(table) else ()
    ):
        keys = {"route": route, "window": f"{first}–{last}", "first_layer": first, "last_layer": last}
        for condition, rows in both.groupby("condition"):
            yield row("logit_lost", mean(rows.lost), condition=condition, **keys)
            flipped = (rows.logit_before > 0) != (rows.logit_after > 0)
            yield row("flip_rate", share(flipped), condition=condition, **keys)
        exact, control = (both.lost[both.condition == condition] for condition in ("question", "random"))
        yield row("logit_lost_minus_control", mean(exact - control), **keys)


EXPERIMENT = Experiment(
    name="windows",
    order=12,
    default=False,
    needs=["model"],
    options=WindowOptions,
    passes=20,
    most_rows="window_samples",
    measure=measure,
    estimates=estimates,
    description="**Ours.** [In which layers, and by which route](experiments.md#windows), do the key words reach the "
    "probe?",
    figure=Layout(
        "Layers and routes",
        "How far the best layer's probe moves away from its verdict, in logits, when one route of attention is cut in "
        "a window of layers. The control cuts as many other tokens of the question.",
        [
            Panel(title, "Logit lost", {"measure": "logit_lost", "condition": name}, "window", "Layers", heat="route")
            for name, title in [("question", "key words"), ("random", "random control")]
        ],
    ),
)
