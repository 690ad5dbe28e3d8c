"""How well methods find the wrong answers, in percent. Audits, cards and the study's tables all take theirs from here.

A measure is given `weights` [resamples, rows], which say how often each row is drawn, and returns [resamples].
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import permutations
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from anchorprobe.stats.estimates import (
    Estimate,
    bootstrapped,
    fewer_groups,
    resample_blocks,
    share,
    weight_below,
    weighted_auroc,
)
from anchorprobe.stats.groups import grouped_by

CALIBRATION_BINS = 10
WHOLE = "all"  # the `subset` of all rows, in a table of measures


@dataclass(frozen=True)
class Predictions:
    """What one method says of each row."""

    scores: np.ndarray  # higher for a wrong answer. NaN leaves a row out of all the method's measures
    flags: np.ndarray | None = None  # whether it calls the answer wrong
    characters: np.ndarray | None = None  # [rows, 3]: see `character_counts`
    probabilities: bool = False  # whether the scores are P(wrong)

    def among(self, rows: np.ndarray) -> Self:
        flags, characters = (None if one is None else one[rows] for one in (self.flags, self.characters))
        return replace(self, scores=self.scores[rows], flags=flags, characters=characters)


class Measured(NamedTuple):
    method: str
    measure: str
    over: str  # the method whose figure is subtracted, if any is
    estimate: Estimate

    @property
    def name(self) -> str:
        return f"{self.measure}_over_{self.over}" if self.over else self.measure


def compare(
    wrong: np.ndarray,
    groups: np.ndarray,
    methods: Mapping[str, Predictions],
    within: Mapping[str, np.ndarray] | None = None,
) -> list[Measured]:
    """Each method's measures, and its paired differences from each other method on the rows that both have scored.

    Intervals resample the `groups`. Each entry of `within` numbers the rows' values, and adds `auroc_within_NAME`.
    """
    known = {name: ~np.isnan(one.scores) for name, one in methods.items()}
    pairs = [*((name, "") for name in methods), *permutations(methods, 2)]
    by_rows = defaultdict(list)
    for name, over in pairs:
        by_rows[(known[name] & known[over or name]).tobytes()].append((name, over))
    found: list[Measured] = []
    for key, own in by_rows.items():
        if (rows := np.frombuffer(key, bool)).any():
            needed = {name: methods[name].among(rows) for name, _ in own}
            values = {name: numbers[rows] for name, numbers in (within or {}).items()}
            found += _compare(wrong[rows], pd.factorize(groups[rows])[0], needed, values, own)
    order = {name: place for place, name in enumerate(["", *methods])}
    return sorted(found, key=lambda one: (order[one.method], order[one.over]))


def share_among(hits: np.ndarray, among: np.ndarray, groups: np.ndarray) -> Estimate:
    """With Wilson's interval. A bootstrap's would have no width where no row is a hit, or all are."""
    with grouped_by(pd.Series(groups)):
        return share(pd.Series(hits)[among])


def character_counts(marked: Sequence[np.ndarray], flagged: Sequence[np.ndarray]) -> np.ndarray:
    """[rows, 3]: how many characters are marked, are flagged, and are both, from each response's two masks."""
    counts = [(one.sum(), other.sum(), (one & other).sum()) for one, other in zip(marked, flagged, strict=True)]
    return np.array(counts, float).reshape(-1, 3)


def average_precision(labels: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The area under the precision-recall curve."""
    positives = weights.T[labels]
    hits, flagged = (
        weight_below(-scores[among], weights.T[among], -scores[labels])[1] for among in (labels, slice(None))
    )
    return _percent((positives * (hits / np.maximum(1, flagged, dtype=float))).sum(0), positives.sum(0))


def calibration_bins(p: np.ndarray) -> np.ndarray:
    return np.minimum(p * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int)


def calibration_error(labels: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The mean gap between probability and frequency, in bins of equal width."""
    gaps = weights @ (np.eye(CALIBRATION_BINS)[calibration_bins(scores)] * (scores - labels)[:, None])
    return _percent(np.abs(gaps).sum(1), weights.sum(1))


def auroc_within(labels: np.ndarray, scores: np.ndarray, weights: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The AUROC over the pairs of a wrong and a right answer that share one of the `values`. A value of -1 is none."""
    ordered, pairs = np.zeros((2, len(weights)))
    for value, rows in pd.Series(values).groupby(values).indices.items():
        if value >= 0 and 0 < labels[rows].sum() < len(rows):
            own = weights.T[rows]
            count = own[labels[rows]].sum(0, float) * own[~labels[rows]].sum(0, float)
            ordered += count * np.nan_to_num(weighted_auroc(labels[rows], scores[rows], own.T)) / 100
            pairs += count
    return _percent(ordered, pairs)


def _compare(
    wrong: np.ndarray,
    groups: np.ndarray,
    methods: Mapping[str, Predictions],
    within: Mapping[str, np.ndarray],
    pairs: Sequence[tuple[str, str]],
) -> Iterator[Measured]:
    blocks: dict[str, dict[str, list[np.ndarray]]] = {name: defaultdict(list) for name in methods}
    for weights in resample_blocks(groups):
        for name, one in methods.items():
            for measure, values in _measures(wrong, one, weights, within):
                blocks[name][measure].append(values)
    found = {name: {measure: np.concatenate(parts) for measure, parts in own.items()} for name, own in blocks.items()}
    of_both, of_wrong = fewer_groups(wrong, groups), len(np.unique(groups[wrong]))
    for name, over in pairs:
        shares = {} if over else _shares(wrong, methods[name])
        for measure in filter(found[over or name].__contains__, found[name]):
            if measure in shares:
                estimate = share_among(*shares[measure], groups)
            else:
                values = found[name][measure] - (found[over][measure] if over else 0)
                estimate = bootstrapped(values, len(wrong), of_both if measure.startswith("auroc") else of_wrong)
            if not groups.any():  # every resample of one group is the sample
                estimate = estimate._replace(ci_low=np.nan, ci_high=np.nan)
            yield Measured(name, measure, over, estimate)


def _measures(
    wrong: np.ndarray, one: Predictions, weights: np.ndarray, within: Mapping[str, np.ndarray]
) -> Iterator[tuple[str, np.ndarray]]:
    yield "auroc", weighted_auroc(wrong, one.scores, weights)
    for name, values in within.items():
        yield f"auroc_within_{name}", auroc_within(wrong, one.scores, weights, values)
    yield "auprc", average_precision(wrong, one.scores, weights)
    if one.probabilities:
        yield "ece", calibration_error(wrong, one.scores, weights)
    if one.flags is not None:
        yield "f1_answers", _percent(2 * (weights @ (wrong & one.flags)), weights @ wrong + weights @ one.flags)
    for name, (hits, among) in _shares(wrong, one).items():
        yield name, _percent(weights @ (hits & among), weights @ among)
    if one.characters is not None:
        marked, flagged, both = one.characters.T
        union = marked + flagged - both
        hits, sizes, overlaps = (weights @ np.c_[both, marked + flagged, np.where(union, both / union.clip(1), 1)]).T
        yield "f1_characters", _percent(2 * hits, sizes)
        yield "iou", _percent(overlaps, weights.sum(1))


def _shares(wrong: np.ndarray, one: Predictions) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """The measures that count some rows among others."""
    if (flags := one.flags) is None:
        return {}
    found = {"precision": (wrong, flags), "recall": (flags, wrong)}
    return found | {"accepted": (~flags, np.ones_like(flags)), "error_rate": (wrong, ~flags)}


def _percent(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return 100 * part.astype(float) / whole
