"""The test samples, in the compact form that the page's browser reads."""

from collections.abc import Iterable
from itertools import groupby
from typing import Any

from anchorprobe.s7_tables.results import Results
from anchorprobe.storage import read_table


def browsable(results: Results) -> list[list[Any]]:
    """Per sample: question, answer, gold, right, Q-Anchored, p before, p after, echoes. At the best layer."""
    samples, answers = (
        read_table(results.folder / f"{name}.parquet").set_index("id") for name in ("samples", "answers")
    )
    table = samples.join(answers[["prompt_offsets", "answer_offsets"]]).loc[results.best.index]
    return [
        [
            marked(sample.question, (sample.prompt_offsets[at] for at in sample.question_tokens)),
            marked(sample.response, (sample.answer_offsets[at - sample.prompt_length] for at in sample.answer_tokens)),
            " | ".join(sample.gold[:3]),
            *(int(flag) for flag in (sample.correct, knockout.flipped)),
            *(round(p, 4) for p in (knockout.p_before, knockout.p_after)),
            int(knockout.echo),
        ]
        for sample, knockout in zip(table.itertuples(), results.best.itertuples(), strict=True)
    ]


def marked(text: str, spans: Iterable[Any]) -> list[str]:
    """The text in pieces, of which every second is marked. Not offsets: JavaScript counts characters otherwise."""
    inside = {at for start, end in spans for at in range(start + (text[max(0, start) :][:1] == " "), end)}
    inside |= {at for at, char in enumerate(text) if char == " " and {at - 1, at + 1} <= inside}
    pieces = ["".join(text[at] for at in run) for _, run in groupby(range(len(text)), inside.__contains__)]
    return [""] * (0 in inside) + pieces
