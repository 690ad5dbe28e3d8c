"""Puts each group of rows into the train, validation or test split: by a hash, or as the dataset says."""

import logging

import pandas as pd

from anchorprobe.config.options import SplitOptions
from anchorprobe.errors import AnchorprobeError
from anchorprobe.runtime.storage import digest

log = logging.getLogger(__name__)

_SPELLINGS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_SPELLINGS |= dict.fromkeys(["validation", "valid", "val", "dev", "development"], "validation")
ORDER = ["train", "validation", "test"]


def drawn_split(group: str, splits: SplitOptions, seed: int) -> str:
    draw = _draw(group, splits, seed)
    return "test" if draw < splits.test else "validation" if draw < splits.test + splits.validation else "train"


def official_split(value: str, column: str, source: object) -> str:
    if value.casefold() not in _SPELLINGS:
        raise AnchorprobeError(
            f"The column {column!r} of {source} has the split {value[:40]!r}. Give train, validation or test."
        )
    return _SPELLINGS[value.casefold()]


def with_official_splits(
    rows: pd.DataFrame, named: pd.Series, splits: SplitOptions, seed: int, where: str
) -> pd.DataFrame:
    """The rows with groups that lie within their `split`, and with validation rows if the dataset has none.

    `named` marks the rows whose `group` the user gave, and `where` describes the column of splits.
    """
    if missing := {"train", "test"} - set(rows.split):
        raise AnchorprobeError(f"{where} has no {min(missing)} rows. Add some, or leave columns.split out.")
    straddles = rows.groupby("group").split.transform("nunique") > 1
    if (straddles & named).any():
        raise AnchorprobeError(
            f"{where} puts the group {rows.group[straddles & named].iloc[0][:60]!r} into several splits, so a probe "
            "would be tested on what it was trained on. Correct that, or leave out columns.split or columns.group."
        )
    if straddles.any():
        log.warning(
            "Warning: %s puts %d rows that share a subject, question or passage into different splits.",
            *(where, straddles.sum()),
        )
    rows = rows.assign(group=rows.group.mask(straddles, rows.group + " (" + rows.split + ")"))
    if "validation" in set(rows.split):
        return rows
    held_out = rows.group.map(lambda group: _draw(group, splits, seed) < splits.validation / (1 - splits.test))
    return rows.assign(split=rows.split.mask(held_out & (rows.split == "train"), "validation"))


def _draw(group: str, splits: SplitOptions, seed: int) -> float:
    return int(digest("split", seed if splits.seed is None else splits.seed, group)[:12], 16) / 16**12
