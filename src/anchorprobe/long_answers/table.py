"""How well each method finds the answers that have an unsupported span, and the spans' characters."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from anchorprobe.long_answers.spans import best_cutoff, character_cutoff, characters, flagged_spans
from anchorprobe.runtime.progress import counted
from anchorprobe.stats.measures import WHOLE, Predictions, character_counts, compare
from anchorprobe.tables.rows import Row, more_questions

WRITER_COLUMNS = ["model", "writer", "model_id"]  # of the user's, that may say which model wrote a response
MEASURES = ["auroc", "auroc_within_writer", "f1_answers", "f1_characters", "iou"]
OVER = ["length", "token_min"]  # the methods over which the table gives paired gains in AUROC


def with_flags(samples: pd.DataFrame, scores: pd.DataFrame) -> pd.DataFrame:
    """One method's test rows with `flagged` and `flagged_spans`, at the cut-offs of the validation rows' best F1."""
    rows = samples.merge(scores, on="id", suffixes=("_of_the_user", ""))
    validation, test = rows[rows.split == "validation"], rows[rows.split == "test"]
    answers = best_cutoff(validation.score.to_numpy(), ~validation.correct.to_numpy(), np.ones(len(validation)))
    tokens = character_cutoff(validation, list(validation.token_scores))
    spans = [flagged_spans(sample, sample.token_scores, tokens) for _, sample in test.iterrows()]
    if scores.method.iloc[0] == "everything":  # as Mu-SHROOM's own baseline does, with spaces and punctuation
        spans = [[[0, len(response)]] for response in test.response]
    return test.assign(flagged=test.score > answers, flagged_spans=pd.Series(spans, test.index, object))


def long_answers_rows(samples: pd.DataFrame, scores: pd.DataFrame, by: pd.Series | None, fewest: int) -> Iterator[Row]:
    """A row per method, subset and measure. The subsets are all test rows, and those of each value in `by`.

    That is indexed by id, and named like the user's column.
    """
    flagged = {
        str(name): with_flags(samples, own) for name, own in counted(scores.groupby("method", sort=False), "method")
    }
    methods, test = {name: _predictions(own) for name, own in flagged.items()}, flagged["length"]
    wrong, groups = ~test.correct.to_numpy(), test.group.to_numpy()
    writer = next((name for name in WRITER_COLUMNS if name in samples.attrs["others"]), None)
    subsets = {} if by is None else test.groupby(test.id.map(by)).indices
    for value, rows in [(None, np.arange(len(test))), *subsets.items()]:
        subset = WHOLE if by is None or value is None else f"{by.name}={value}"
        within = {"writer": pd.factorize(test[writer])[0][rows]} if writer else {}
        for one in compare(wrong[rows], groups[rows], {name: own.among(rows) for name, own in methods.items()}, within):
            if one.measure in MEASURES and (not one.over or (one.over in OVER and one.measure.startswith("auroc"))):
                n, smallest, *figures = one.estimate
                keys: Row = {"method": one.method, "subset": subset, "measure": one.name, "n": n}
                lacking = {"too_few": smallest < fewest, "smallest": smallest}
                more = {"more_questions": more_questions(smallest, fewest, len(samples))}
                yield keys | dict(zip(["value", "ci_low", "ci_high"], figures, strict=True)) | lacking | more


def _predictions(rows: pd.DataFrame) -> Predictions:
    """From what `with_flags` gives."""
    masks = (list(map(characters, spans, rows.response.str.len())) for spans in (rows.spans, rows.flagged_spans))
    return Predictions(rows.score.to_numpy(float), rows.flagged.to_numpy(), character_counts(*masks))
