"""One run's stored results, and the one layout that every experiment's table has."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from diptest import dipstat, diptest

from anchorprobe.s7_tables.estimates import Estimate, Z, combine, share
from anchorprobe.storage import read_csv, read_table
from anchorprobe.study import FREE_FORM

Row = dict[str, Any]
_KEYS = {"measure": "", "condition": "question", "subset": "all", "group": "all", "layer": None}
_FIGURES = ["n", "value", "ci_low", "ci_high", "too_few"]


@dataclass(frozen=True)
class Results:
    folder: Path
    site: str
    token: str
    settings: dict[str, Any]

    @cached_property
    def knockout(self) -> pd.DataFrame:
        """Indexed by id, with `flipped` and `said_right`."""
        table = read_table(self.folder / f"{self.site}.{self.token}" / "knockout.parquet").set_index("id")
        return table.assign(flipped=table.anchor == "Q", said_right=table.p_before <= 0.5)

    @cached_property
    def layer(self) -> int:
        return int(read_csv(self.folder / f"{self.site}.{self.token}" / "probes.csv").query("best").layer.iloc[0])

    @cached_property
    def by_layer(self) -> dict[Any, pd.DataFrame]:
        """The knockout of E_Q."""
        return dict(iter(self.knockout[self.knockout.condition == "question"].groupby("layer")))

    @property
    def best(self) -> pd.DataFrame:
        return self.by_layer[self.layer]

    def measured(self, experiment: str) -> pd.DataFrame:
        table = read_table(self.folder / "experiments" / f"{experiment}.parquet")
        return table.set_index("id") if "id" in table else table


def row(measure: str, estimate: Estimate, **keys: Any) -> Row:
    return {"measure": measure, **keys, **estimate._asdict()}


def by_pathway(
    measure: str, values: pd.Series, pathways: pd.DataFrame, estimator: Callable[[Any], Estimate], **keys: Any
) -> Iterator[Row]:
    """For each pathway and their difference. Then again with the probe's verdict held fixed, which may explain it."""
    known = pathways.loc[values.index]
    for subset, among in [("all", np.ones(len(known), bool)), ("probe_said_right", known.said_right.to_numpy())]:
        q, a = (estimator(values.to_numpy()[among & (known.anchor == anchor).to_numpy()]) for anchor in "QA")
        for group, estimate in [("Q", q), ("A", a), ("Q-A", combine([q, a], [1, -1]))]:
            yield row(measure, estimate, subset=subset, group=group, **keys)


def density(measure: str, values: pd.Series, edges: np.ndarray, **keys: Any) -> Iterator[Row]:
    """Percent of the samples per unit, in each bin."""
    bins = np.where(values == edges[-1], len(edges) - 1, np.digitize(values, edges)) - 1
    for number, width in enumerate(np.diff(edges)):
        n, smallest, *shares = share(bins == number)
        span = {"bin_low": edges[number], "bin_high": edges[number + 1], "count": int((bins == number).sum())}
        yield row(measure, Estimate(n, smallest, *(value / width for value in shares)), **keys, **span)


def dip(measure: str, values: pd.Series, **keys: Any) -> Row:
    """Hartigan's test. The dip is the distance, in percent, to the nearest distribution with one mode."""
    data, n = values.to_numpy(dtype=float, copy=True), len(values)
    if n < 4:
        return row(measure, Estimate(n, n), **keys, p_value=math.nan)
    value, p_value = diptest(data)
    margin = Z * np.std([dipstat(drawn) for drawn in np.random.default_rng(0).choice(data, (200, n))])
    estimate = Estimate(n, n, 100 * value, 100 * max(0, value - margin), 100 * (value + margin))
    return row(measure, estimate, **keys, p_value=p_value)


def study_table(summarise: Callable[[Results], Iterable[Row]], runs: Path, settings: dict[str, Any]) -> pd.DataFrame:
    """A row that names no layer is of the best one."""
    site, token, rows = settings["figure"]["site"], settings["figure"]["token"], []
    for model, dataset in settings["runs"]:
        results = Results(runs / model / dataset, site, token, settings)
        answers = "free_form" if dataset.endswith(FREE_FORM) else "study"
        first = {"model": model, "dataset": dataset.removesuffix(FREE_FORM), "site": site, "token": token}
        for found in summarise(results):
            layer = found.get("layer", results.layer)
            rows.append(first | _KEYS | found | {"answers": answers, "layer": layer, "best": layer == results.layer})
    table = pd.DataFrame(rows)
    table["too_few"] = table.pop("smallest") < settings["fewest"]
    front = ["model", "dataset", "site", "token", "answers", *_KEYS, "best", *_FIGURES]
    return table[front + [column for column in table if column not in front]]
