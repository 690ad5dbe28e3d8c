"""Questions that two datasets share. Each dataset has its own splits, so one may test on what another trained on."""

import pandas as pd

from anchorprobe.text import canonical


def seen_elsewhere(rows: pd.DataFrame, fitted: pd.DataFrame) -> pd.Series:
    """For each of `rows`, whether another `dataset` has its `question` among the rows `fitted`."""
    if len({*rows.dataset.unique(), *fitted.dataset.unique()}) < 2:
        return pd.Series(False, rows.index)
    datasets = fitted.dataset.groupby(fitted.question.map(canonical)).agg(frozenset).to_dict()
    found = [
        bool(datasets.get(canonical(question), frozenset()) - {dataset})
        for dataset, question in zip(rows.dataset, rows.question, strict=True)
    ]
    return pd.Series(found, rows.index, dtype=bool)
