"""Lets the model answer a run's questions again, under cuts and edits."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from anchorprobe.activations.traces import trace_of, trace_rows
from anchorprobe.answers.generate import response_format
from anchorprobe.engine.core import Engine
from anchorprobe.engine.trace import Trace
from anchorprobe.knockout.run import ExperimentRun
from anchorprobe.labels.refusals import is_refusal
from anchorprobe.labels.samples import labelled_by_rule
from anchorprobe.runtime.timing import arithmetic
from anchorprobe.text import canonical

ANSWERING_ROWS = 32  # samples in a shard
UNTOUCHED = "untouched"
Variants = Callable[[Any], Sequence[tuple[dict[str, object], dict[str, Any]]]]


def answers_under(run: ExperimentRun, samples: pd.DataFrame, variants: Variants, rated: bool = False) -> pd.DataFrame:
    """Generate for each sample's `variants`: pairs of some keys, and the `cut` or `edits` of a trace over its prompt.

    Returns a row for each, and one with the `condition` untouched. Beside `id` and the keys it has `response`,
    `changed`, `refused` and `correct`, which is by rule and missing without gold. If `rated`, it has `confidence`:
    the geometric mean of the probabilities of the answer's tokens, in percent.
    """
    session, budget = run.session(decoding=True), run.prompt.answer_budget
    form = response_format(session.checkpoint, run.samples)
    keys, rows = [], []
    for sample in samples.itertuples():
        own: list[tuple[dict[str, object], dict[str, Any]]] = [({"condition": UNTOUCHED}, {}), *variants(sample)]
        ids = sample.input_ids[: sample.prompt_length]
        rows.append(trace_rows([Trace(ids, [len(ids) - 1], renormalise=run.main.renormalise, **how) for _, how in own]))
        keys += [{"id": sample.id, **named} for named, _ in own]

    def compute(block: list[list[dict[str, Any]]]) -> list[list[tuple[str, float | None]]]:
        engine, traces = session.engine, [trace_of(row) for own in block for row in own]
        with arithmetic():
            responses = list(map(form.parse, engine.generate(traces, budget, form.finished)))
            rating = _confidence(engine, traces, [one.ids for one in responses]) if rated else [None] * len(traces)
        found = iter(zip((one.text for one in responses), rating, strict=True))
        return [[next(found) for _ in own] for own in block]

    given = [session.identity, budget, *form.identity, rated]
    found = run.shards.inside("answers").map(rows, compute, given, ANSWERING_ROWS)
    answers = pd.DataFrame([one for own in found for one in own], columns=["response", "confidence"])
    table = pd.DataFrame(keys, columns=None if keys else ["id", "condition"]).join(
        answers.astype({"confidence": float})
    )
    return _judged(table if rated else table.drop(columns="confidence"), run)


def _confidence(engine: Engine, traces: list[Trace], answers: list[list[int]]) -> list[float | None]:
    answered = [replace(trace, ids=[*trace.ids, *answer]) for trace, answer in zip(traces, answers, strict=True)]
    guesses = [list(enumerate(answer, trace.read[0])) for trace, answer in zip(traces, answers, strict=True)]
    ratings = engine.read_and_rate(answered, [], guesses)[1]
    return [100 * math.exp(rating[:, 0].mean()) if len(rating) else None for rating in ratings]


def _judged(table: pd.DataFrame, run: ExperimentRun) -> pd.DataFrame:
    assert run.matching, 'the experiment must need "labels"'
    asked = table.join(run.samples.set_index("id")[["question", "gold"]], on="id")
    correct = labelled_by_rule(asked, run.matching == "loose", run.kind).correct.astype("boolean")
    said = table.response.map(canonical)
    return table.assign(
        changed=said != said.groupby(table.id).transform("first"),
        refused=table.response.map(is_refusal).astype(bool) & ~correct.astype(bool),
        correct=correct.where(asked.gold.map(len) > 0),
    )
