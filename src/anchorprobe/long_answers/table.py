"""How well each method finds the answers that have an unsupported span, and the spans' characters."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from anchorprobe.long_answers.spans import best_cutoff, character_cutoff, characters, flagged_spans
from anchorprobe.stats.estimates import Estimate, bootstrapped, resamples, weighted_auroc
from anchorprobe.tables.rows import Row, more_questions

WRITER_COLUMNS = ["model", "writer", "model_id"]  # of the user's, that may say which model wrote a response
WHOLE = "all"  # the `subset` of all test rows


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
    methods = {str(name): _counted(with_flags(samples, own)) for name, own in scores.groupby("method", sort=False)}
    test = methods["length"]
    writer = next((name for name in WRITER_COLUMNS if name in samples.attrs["others"]), None)
    subsets = [] if by is None else [(f"{by.name}={value}", own.index) for value, own in test.groupby(test.id.map(by))]
    for subset, among in [(WHOLE, test.index), *subsets]:
        rows = test.loc[among]
        weights, wrong = resamples(pd.factorize(rows.group)[0]).astype(float), ~rows.correct.to_numpy()
        groups = [rows.group[side].nunique() for side in (wrong, ~wrong)]
        found = {name: _measures(own.loc[among], weights, writer) for name, own in methods.items()}
        for name, measures in found.items():
            gains = {
                f"{key}_over_length": one - found["length"][key] for key, one in measures.items() if "auroc" in key
            }
            for measure, values in (measures | gains).items():
                estimate: Estimate = bootstrapped(values, len(rows), min(groups) if "auroc" in measure else groups[0])
                lacking = {"too_few": estimate.smallest < fewest, "smallest": estimate.smallest}
                keys = {"method": name, "subset": subset, "measure": measure, "n": estimate.n}
                more = more_questions(estimate.smallest, fewest, len(samples))
                yield keys | dict(list(estimate._asdict().items())[2:]) | lacking | {"more_questions": more}


def _counted(rows: pd.DataFrame) -> pd.DataFrame:
    """With how many characters are marked, are flagged, and are both."""
    counts = []
    for row in rows.itertuples():
        marked, flagged = (characters(spans, len(row.response)) for spans in (row.spans, row.flagged_spans))
        counts.append((marked.sum(), flagged.sum(), (marked & flagged).sum()))
    return rows.assign(**pd.DataFrame(counts, rows.index, ["marked_count", "flagged_count", "both_count"]))


def _measures(rows: pd.DataFrame, weights: np.ndarray, writer: str | None) -> dict[str, np.ndarray]:
    """Each one's value in each resample, in percent."""
    wrong, scores, flagged = ~rows.correct.to_numpy(), rows.score.to_numpy(float), rows.flagged.to_numpy()
    both, either = rows.both_count.to_numpy(), (rows.marked_count + rows.flagged_count).to_numpy()
    with np.errstate(invalid="ignore", divide="ignore"):
        found = {"auroc": weighted_auroc(wrong, scores, weights)}
        if writer:  # only pairs of one writer's answers are compared
            own = [(rows[writer] == name).to_numpy() for name in rows[writer].dropna().unique()]
            pairs = np.array([(weights @ (wrong & one)) * (weights @ (~wrong & one)) for one in own])
            each = np.nan_to_num([weighted_auroc(wrong[one], scores[one], weights[:, one]) for one in own])
            found["auroc_within_writer"] = (pairs * each).sum(0) / pairs.sum(0) if own else found["auroc"] * np.nan
        return found | {
            "f1_answers": 200 * (weights @ (wrong & flagged)) / (weights @ wrong + weights @ flagged),
            "f1_characters": 200 * (weights @ both) / (weights @ either),
            "iou": 100 * weights @ np.where(either, both / (either - both), 1) / weights.sum(1),
        }
