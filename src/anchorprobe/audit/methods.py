"""The methods of an audit: what each predicts, with a cut-off that was chosen without the rows that it flags."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from anchorprobe.audit.rivals import Rival
from anchorprobe.audit.rows import Rows
from anchorprobe.long_answers.spans import best_cutoff, characters
from anchorprobe.stats import baselines
from anchorprobe.stats.baselines import nested, other_folds, out_of_fold
from anchorprobe.stats.measures import Predictions, character_counts

OUT_OF_FOLD = "the best F1 on the other folds"


class Method(NamedTuple):
    name: str
    predictions: Predictions
    source: str  # in words
    cutoff: str = OUT_OF_FOLD  # how it flags, in words
    is_baseline: bool = False


def rival_method(name: str, rival: Rival, cells: pd.DataFrame, rows: Rows, folds: np.ndarray) -> Method:
    """`cells` has any of the columns score, flag and spans. A row that lacks one of those has no prediction."""
    known, flags, cutoff = cells.notna().all(axis=1).to_numpy(), None, OUT_OF_FOLD
    spans = [own if isinstance(own, list) else [] for own in cells.get("spans", [])]
    if "flag" in cells:
        flags, cutoff = cells.flag.to_numpy() == 1, "its own flag"
    elif rival.cutoff is not None:
        flags = (cells.score < rival.cutoff if rival.reverse else cells.score > rival.cutoff).to_numpy()
        cutoff = f"{'below' if rival.reverse else 'above'} {rival.cutoff:g}"
    elif "score" not in cells:
        flags, cutoff = np.array(list(map(bool, spans))), "any span"

    given = np.where(known, cells.score.to_numpy(float) if "score" in cells else np.array(flags, float), np.nan)
    are_shares = "score" in cells and bool(((given[known] >= 0) & (given[known] <= 1)).all())
    scores = are_shares - given if rival.reverse and "score" in cells else given
    found = Predictions(scores, _flags(scores, rows.wrong, folds) if flags is None else flags, None, are_shares)
    if spans and rows.are_marked:
        lengths = rows.table.given.str.len()
        masks = (list(map(characters, own, lengths)) for own in (rows.table.spans, spans))
        found = replace(found, characters=character_counts(*masks))
    source = ", ".join(f"{part} from {column}" for part, column in rival.columns.items())
    return Method(name, found, source + ", reversed" * rival.reverse, cutoff)


def baseline_methods(
    rows: Rows, folds: np.ndarray, by: Mapping[str, np.ndarray], p_token_min: np.ndarray | None
) -> Iterator[Method]:
    """Those that the rows allow. `by` numbers the values of some columns, and `p_token_min` is a detector's."""
    table, wrong, fitted = rows.table, rows.wrong, other_folds(folds)

    def method(name: str, scores: np.ndarray, source: str) -> Method:
        own = out_of_fold(scores, folds) if scores.ndim == 2 else scores
        return Method(name, Predictions(own, _flags(scores, wrong, folds)), source, is_baseline=True)

    if p_token_min is not None:
        yield method("token_min", -p_token_min, "the model's probability of the answer's least likely token")
    if len(fitted) < 2:
        return
    if table.given.ne("").any():
        source = "the answer's characters, in the direction that the other folds show"
        yield method("length", baselines.length(table.given, wrong, fitted), source)
        scores = nested(partial(baselines.text_only, [table.question, table.given], wrong), folds)
        source = "logistic regression on the character n-grams of question and answer, fitted on the other folds"
        yield method("text_only", scores, source)
    for name, values in by.items():
        source = f"how often answers with that {name} are wrong in the other folds"
        yield method(f"{name}_alone", baselines.value_alone(values, wrong, fitted), source)


def _flags(scores: np.ndarray, wrong: np.ndarray, folds: np.ndarray) -> np.ndarray | None:
    """From `scores` [rows], or those of each fold's fit. None if some fold's other rows are all of one class."""
    fitted, found = other_folds(folds), []
    for own, rows in zip(np.broadcast_to(scores, fitted.shape), fitted, strict=True):
        if not 0 < wrong[rows := rows & ~np.isnan(own)].sum() < rows.sum():
            return None
        ranks = pd.Series(own).rank().to_numpy()  # a score may be infinite
        found.append(ranks > best_cutoff(ranks[rows], wrong[rows], np.ones(rows.sum())))
    return out_of_fold(np.array(found), folds)
