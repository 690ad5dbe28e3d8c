"""The test samples, in the compact form that the page's browser reads."""

from collections.abc import Iterable
from itertools import groupby

from anchorprobe.runtime.storage import read_table
from anchorprobe.tables.results import Results
from anchorprobe.text import Span

PASSAGE_CHARACTERS = 1000


def browsable(results: Results) -> list[list[object]]:
    """A list per test sample, at the best layer.

    It holds question, answer, gold, then whether it is right, is Q-Anchored and was called right by the probe, then
    p before and after the knockout, and whether it echoes. The p are rounded, so no verdict may be taken from them.
    A sample with a passage also has what its verdict rests on, and the start of that passage.
    """
    table = results.samples.join(
        read_table(results.paths.answers).set_index("id")[["prompt_offsets", "answer_offsets"]]
    )
    return [
        [
            marked(sample.question, (sample.prompt_offsets[at] for at in sample.question_tokens)),
            marked(sample.response, (sample.answer_offsets[at - sample.prompt_length] for at in sample.answer_tokens)),
            " | ".join(sample.gold[:3]),
            *(int(flag) for flag in (sample.correct, knockout.flipped, knockout.said_right)),
            *(round(p, 4) for p in (knockout.p_before, knockout.p_after)),
            int(knockout.echo),
            *([results.rests_on[sample.Index], _start(sample.context)] if len(sample.context_tokens) else []),
        ]
        for sample, knockout in zip(table.itertuples(), results.best.itertuples(), strict=True)
    ]


def _start(passage: str) -> str:
    return passage if len(passage) <= PASSAGE_CHARACTERS else f"{passage[:PASSAGE_CHARACTERS]}…"


def marked(text: str, spans: Iterable[Span]) -> list[str]:
    """Split the text into pieces, of which every second lies in the spans.

    The page gets pieces rather than offsets, because JavaScript counts characters in another way.
    """
    inside = {at for start, end in spans for at in range(start + (text[max(0, start) :][:1] == " "), end)}
    inside |= {at for at, char in enumerate(text) if char == " " and {at - 1, at + 1} <= inside}
    pieces = ["".join(text[at] for at in run) for _, run in groupby(range(len(text)), inside.__contains__)]
    return [""] * (0 in inside) + pieces
