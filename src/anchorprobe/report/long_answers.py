"""The report's part on long answers: the methods compared, and responses with what was marked and flagged."""

from dataclasses import dataclass
from itertools import groupby, product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from anchorprobe.config.paths import RunPaths, StudyPaths
from anchorprobe.labels.gaps import usable
from anchorprobe.long_answers.methods import DEFAULT, SHOWN, TITLES
from anchorprobe.long_answers.spans import characters, offsets_of
from anchorprobe.long_answers.table import WHOLE, with_flags
from anchorprobe.report.contents import Contents
from anchorprobe.report.embedded import Embedded
from anchorprobe.runtime.storage import read_csv, read_table
from anchorprobe.tables.describe import in_words
from anchorprobe.tables.listing import Listing
from anchorprobe.tables.wording import estimate_in, number, shorten

MOST_CHARACTERS = 3000  # of each text
RESTS = -20  # a token rests on the passage if the model's probability of it falls by more points without
HEADINGS = {"auroc": "AUROC of answers", "auroc_within_writer": "AUROC within each writer"}
HEADINGS |= {"f1_answers": "F1 of answers", "f1_characters": "F1 of characters", "iou": "IoU"}


class Piece(NamedTuple):
    text: str
    marked: bool
    flagged: bool
    rests: bool


class Response(NamedTuple):
    question: str
    passage: str
    p: str
    pieces: list[Piece]


@dataclass(frozen=True)
class LongRun:
    title: str
    counts: str
    tables: dict[str, Listing]  # by subset
    responses: list[Response]


def long_answers(paths: StudyPaths, contents: Contents, embedded: Embedded) -> list[LongRun]:
    embedded.table(paths.table("long_answers"))
    table = read_csv(paths.table("long_answers"), text=["subset"])
    runs, found = list(product(contents.shown.models, contents.long_datasets)), []
    for model, dataset in runs:
        run, rows = paths.run(model, dataset), table[(table.model == model) & (table.dataset == dataset)]
        samples = read_table(run.samples)
        tables = {
            "All test rows" if subset == WHOLE else f"Test rows with {subset}": _compared(own)
            for subset, own in rows.groupby("subset", sort=False)
        }
        title = f"{contents.shown.models[model]} on {contents.long_datasets[dataset]}"
        found.append(LongRun(title, _counts(samples), tables, _responses(run, usable(samples), -(-SHOWN // len(runs)))))
    return found


def _counts(samples: pd.DataFrame) -> str:
    kept = usable(samples)
    splits = ", ".join(f"{(kept.split == split).sum():,} {split}" for split in ("train", "validation", "test"))
    left_out = {**samples.attrs["dropped"], **samples.excluded.value_counts()}
    reasons = ", ".join(f"{count} {reason.replace('_', ' ')}" for reason, count in left_out.items() if count)
    marked = number(100 - 100 * kept.correct[kept.split == "test"].mean(), 0)
    derived = " The spans are model-labelled: each is the key entity of a wrong reply." * samples.attrs["derived_spans"]
    return (
        f"{len(kept):,} responses ({splits}). {marked}% of the test rows have a span.{derived} "
        f"Left out: {reasons or 'none'}."
    )


def _compared(rows: pd.DataFrame) -> Listing:
    def note(own: pd.DataFrame) -> str:
        return f"too few samples; needs {in_words(own.more_questions.max())}" * bool(own.too_few.any())

    return Listing.of(
        {"Method": TITLES[str(method)], "Rows": number(own.n.max(), 0)}
        | {f"{HEADINGS[row.measure]}, %": estimate_in(row) for row in own.itertuples() if row.measure in HEADINGS}
        | {"Note": note(own)}
        for method, own in rows.groupby("method", sort=False)
    )


def _responses(run: RunPaths, samples: pd.DataFrame, count: int) -> list[Response]:
    """The first test rows, whether the probe was right on them or not."""
    scores = read_table(run.file("token_scores.parquet"))
    changes = read_table(run.file("token_knockout.parquet")).set_index("id").delta_p_token
    test = with_flags(samples, scores[scores.method == DEFAULT])[:count]
    return [
        Response(
            shorten(row.question, MOST_CHARACTERS),
            shorten(row.context, MOST_CHARACTERS),
            f"{row.score:.0%}",
            _pieces(row, changes.get(row.id, np.zeros(len(row.token_scores)))),
        )
        for _, row in test.iterrows()
    ]


def _pieces(row: Any, changes: np.ndarray) -> list[Piece]:
    text, resting = shorten(row.response, MOST_CHARACTERS), offsets_of(row)[changes < RESTS].tolist()
    kinds = zip(
        *(characters(spans, len(text)).tolist() for spans in (row.spans, row.flagged_spans, resting)), strict=True
    )
    grouped = groupby(zip(text, kinds, strict=True), lambda pair: pair[1])
    return [Piece("".join(char for char, _ in own), *kind) for kind, own in grouped]
