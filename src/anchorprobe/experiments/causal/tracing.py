"""Tracing: which layers and positions restore the probe's verdict in a run with other key words."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from anchorprobe.config.validation import Count, Options
from anchorprobe.experiments.base import Experiment
from anchorprobe.figures.layout import Layout, Panel
from anchorprobe.runtime.storage import digest
from anchorprobe.spans.positions import probed_position
from anchorprobe.stats.estimates import mean, share
from anchorprobe.tables.claims import Claim, Criterion
from anchorprobe.tables.results import Results
from anchorprobe.tables.rows import Row, row

if TYPE_CHECKING:
    from anchorprobe.engine.core import Engine
    from anchorprobe.knockout.run import ExperimentRun

LATER = "all later tokens"
Plan = dict[str, Any]  # what JSON can hold of a sample: `ids`, `read`, and its `places`


class TracingOptions(Options):
    tracing_step: Count = 2
    tracing_samples: Count = 100


def plan_of(sample: Any, token: str) -> Plan:
    """The places are groups of positions, from the first key word to the probed token."""
    read, last, keys = (
        probed_position(sample, token),
        int(sample.prompt_length) - 1,
        [*map(int, sample.question_tokens)],
    )
    rest, answer = [at for at in range(min(keys), last) if at not in keys], list(range(last + 1, read + 1))
    places = {"key words": keys, "rest of the question": rest, "last token": [last], "answer": answer}
    places[LATER] = [*rest, last, *answer]
    return {"ids": list(map(int, sample.input_ids[: read + 1])), "read": read, "places": places}


def patched_logits(engine: "Engine", run: "ExperimentRun", layers: list[int], plans: list[Plan]) -> list[list[Any]]:
    """The probe's logit for the clean and the swapped run, and for each patch of the latter, with its keys."""
    from anchorprobe.engine.edit import Edit
    from anchorprobe.engine.trace import Trace

    (clean, unrelated, swapped), keys = plans, [["clean", "", -1], ["swapped", "", -1]]
    traces = [Trace(clean["ids"], [clean["read"]]), corrupt := Trace(swapped["ids"], [clean["read"]])]
    shared = [place for place in clean["places"] if clean["places"][place] and unrelated["places"][place]]
    for condition, source in [("question", clean), ("unrelated", unrelated)]:
        first = min(source["places"]["key words"])
        whole = Trace(source["ids"], range(first, source["read"] + 1))
        stream = engine.read([whole], ["resid"], last_layer=layers[-1])["resid"][:, 0]
        for place in shared:  # the last positions correspond, and a shorter source repeats
            own = clean["places"][place][::-1]
            pairs = list(zip(own, np.resize(source["places"][place][::-1], len(own)) - first, strict=True))
            for layer in layers:
                edits = [Edit("resid", layer, [at], replace=stream[layer, origin]) for at, origin in pairs]
                traces.append(replace(corrupt, edits=edits))
                keys.append([condition, place, layer])
    hidden = engine.read(traces, [run.site], last_layer=run.layer)[run.site][-1, :, 0]
    logits = run.logits(hidden).tolist()
    return [[*key, logit] for key, logit in zip(keys, logits, strict=True)]


def measure(run: "ExperimentRun") -> pd.DataFrame:
    """A row per test sample, `condition`, `place` and `patched_layer`, with the logits clean, swapped and patched."""
    from anchorprobe.experiments.patching import Donors
    from anchorprobe.knockout.sweeps import SWEEP_ROWS, probe_identity
    from anchorprobe.runtime.timing import arithmetic

    train, session = run.samples[run.samples.split == "train"], run.session()
    layers, donors = list(range(0, run.layer, run.options.tracing_step)), Donors(train, run.main.seed)
    plans = {}
    for sample in run.test[: run.options.tracing_samples].itertuples() if layers else ():
        if swap := donors.exact_swap(sample):
            clean, other = plan_of(sample, run.token), int(digest(run.main.seed, sample.question)[:8], 16) % len(train)
            swapped = {"ids": [swap.get(at, token) for at, token in enumerate(clean["ids"])]}
            plans[sample.id] = [clean, plan_of(train.iloc[other], run.token), swapped]

    def compute(block: list[list[Plan]]) -> list[list[list[Any]]]:
        engine = session.engine
        with arithmetic():
            return [patched_logits(engine, run, layers, own) for own in block]

    found = run.shards.inside("patches").map(list(plans.values()), compute, [*probe_identity(run), layers], SWEEP_ROWS)
    rows = [
        [name, *patch, clean[-1], swapped[-1]]
        for name, (clean, swapped, *patches) in zip(plans, found, strict=True)
        for patch in patches
    ]
    columns = ["id", "condition", "place", "patched_layer", "logit_patched", "logit_clean", "logit_swapped"]
    return pd.DataFrame(rows, columns=columns)


def estimates(results: Results) -> Iterator[Row]:
    """How far a patch moves the logit towards the clean one, and how many of the verdicts that flipped it restores."""
    table = results.measured
    if not len(table):
        return
    towards = np.sign(table.logit_clean - table.logit_swapped)
    table = table.assign(restored=towards * (table.logit_patched - table.logit_swapped))
    layers = sorted(set(table.patched_layer))
    for (place, layer), both in table.groupby(["place", "patched_layer"], sort=False):
        keys = {"place": place, "patched_layer": layer, "midway": layer == layers[len(layers) // 2]}
        for condition, rows in both.groupby("condition"):
            flipped = rows[(rows.logit_clean > 0) != (rows.logit_swapped > 0)]
            again = (flipped.logit_patched > 0) == (flipped.logit_clean > 0)
            yield row("logit_restored", mean(rows.restored), condition=condition, **keys)
            yield row("verdicts_restored", share(again), condition=condition, **keys)
        own, control = (both.restored[both.condition == condition] for condition in ("question", "unrelated"))
        yield row("logit_restored_minus_control", mean(own - control), **keys)


_MIDWAY: dict[str, Any] = {"place": LATER, "midway": True, "condition": "question"}

EXPERIMENT = Experiment(
    name="tracing",
    order=99,
    default=False,
    needs=["model"],
    options=TracingOptions,
    passes=18,
    most_rows="tracing_samples",
    measure=measure,
    estimates=estimates,
    description="**Ours.** Which layers and positions [restore the probe's verdict](experiments.md#tracing) in a run "
    "with other key words?",
    figure=Layout(
        "Tracing",
        "The key words are swapped for another sample's, and the residual stream of the clean run is put back at some "
        "tokens in one layer. The colour is how far the probe returns, in logits. The control puts in that of an "
        "unrelated sample.",
        [
            Panel(
                title,
                "Logit restored",
                {"measure": "logit_restored", "condition": name},
                "patched_layer",
                "Layer",
                heat="place",
            )
            for name, title in [("question", "clean run"), ("unrelated", "unrelated sample")]
        ],
    ),
    claims=[
        Claim(
            "tracing",
            "Halfway to the probe, later tokens carry the key words' effect",
            Criterion("logit restored", {"measure": "logit_restored", **_MIDWAY}),
            Criterion("the same, beyond an unrelated sample", {"measure": "logit_restored_minus_control", **_MIDWAY}),
            "those of the first `tracing_samples` test rows whose key words could be swapped",
        ).in_unit("logits")
    ],
)
