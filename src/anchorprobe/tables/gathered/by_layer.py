"""The knockout and the probes, layer by layer, at every site and token."""

from collections.abc import Callable, Iterable

import pandas as pd

from anchorprobe.runtime.storage import read_csv
from anchorprobe.tables.curves import (
    anchor_curve,
    anchoring,
    control_curves,
    excess_over_control,
    grouped_knockout,
    labelled,
)
from anchorprobe.tables.table import Runs, Table


def _joined(*names: str) -> Callable[[Runs], pd.DataFrame]:
    """The files of these names in every run, one below the other."""
    return lambda runs: read_csv(
        *(run.probed(site, token, name) for run, site, token in runs.each_probe() for name in names)
    )


def _of_knockouts(rows: Callable[[pd.DataFrame], pd.DataFrame]) -> Callable[[Runs], pd.DataFrame]:
    def parts(runs: Runs) -> Iterable[pd.DataFrame]:
        for run, site, token in runs.each_probe():
            own = rows(grouped_knockout(run, site, token))
            yield labelled(own, model=run.model, dataset=run.dataset, site=site, token=token)

    return lambda runs: pd.concat(parts(runs), ignore_index=True)


def _matched(knockout: pd.DataFrame) -> pd.DataFrame:
    return pd.concat(anchor_curve(knockout, anchor, knockout.matched) for anchor in "QA")


DELTA_P = Table("delta_p", _joined("Q.csv", "A.csv"))
MATCHED = Table("delta_p_matched", _of_knockouts(_matched), embedded=False)
CONTROL = Table("delta_p_control", _of_knockouts(control_curves))
ANCHORING = Table("anchoring", _of_knockouts(anchoring), embedded=False)
EXCESS = Table("excess", _of_knockouts(excess_over_control))
PROBES = Table("probes", _joined("probes.csv"))
