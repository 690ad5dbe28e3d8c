"""The test samples, in the compact form that the page's browser reads."""

import json
import math
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from anchorprobe.report.embedded import packed
from anchorprobe.runtime.storage import read_table
from anchorprobe.tables.results import Results
from anchorprobe.tables.wording import shorten
from anchorprobe.text import Span

PASSAGE_CHARACTERS = 1000
MOST_SAMPLES, SAMPLE_ROOM = 12_000, 3_000_000  # the room is in characters of the page


class Samples(NamedTuple):
    data: str
    shown: int
    total: int
    every: int  # of so many test rows, one is shown


def embed_samples(results: Sequence[Results]) -> Samples:
    """All runs are thinned alike, until they fit."""
    total = sum(len(run.best) for run in results)
    every = math.ceil(total / MOST_SAMPLES)
    while True:
        runs: list[dict[str, Any]] = [
            {"model": run.paths.model, "dataset": run.paths.dataset, "layer": run.layer, "rows": browsable(run, every)}
            for run in results
        ]
        data, shown = packed(json.dumps(runs, ensure_ascii=False)), sum(len(run["rows"]) for run in runs)
        if len(data) <= SAMPLE_ROOM or shown == len(runs):
            return Samples(data, shown, total, every)
        every = math.ceil(every * len(data) / SAMPLE_ROOM)


def browsable(results: Results, every: int) -> list[list[object]]:
    """A list per test sample.

    It holds question, answer and gold. Then, at the best layer: whether it is right, is Q-Anchored, was called right by
    the probe and echoes. Then p before and after the knockout at every layer, in whole percent, from which no verdict
    may be taken. A sample with a passage also has what its verdict rests on, and the start of that passage.
    """
    offsets = read_table(results.paths.file("answers.parquet")).set_index("id")[["prompt_offsets", "answer_offsets"]]
    table, cut = results.samples[::every].join(offsets), results.knockout.query("condition == 'question'")
    before, after = (
        (100 * cut.pivot(columns="layer", values=name).loc[table.index]).round().astype(int).to_numpy().tolist()
        for name in ("p_before", "p_after")
    )
    return [
        [
            marked(sample.question, (sample.prompt_offsets[at] for at in sample.question_tokens)),
            marked(sample.response, (sample.answer_offsets[at - sample.prompt_length] for at in sample.answer_tokens)),
            " | ".join(sample.gold[:3]),
            *(int(flag) for flag in (sample.correct, best.flipped, best.said_right, best.echo)),
            *curves,
            *(
                [results.rests_on[sample.Index], shorten(sample.context, PASSAGE_CHARACTERS)]
                if len(sample.context_tokens)
                else []
            ),
        ]
        for sample, best, *curves in zip(
            table.itertuples(), results.best[::every].itertuples(), before, after, strict=True
        )
    ]


def marked(text: str, spans: Iterable[Span]) -> list[str]:
    """Split the text into pieces, of which every second lies in the spans.

    The page gets pieces rather than offsets, because JavaScript counts characters in another way.
    """
    inside = {at for start, end in spans for at in range(start + (text[max(0, start) :][:1] == " "), end)}
    inside |= {at for at, char in enumerate(text) if char == " " and {at - 1, at + 1} <= inside}
    pieces = ["".join(text[at] for at in run) for _, run in groupby(range(len(text)), inside.__contains__)]
    return [""] * (0 in inside) + pieces
