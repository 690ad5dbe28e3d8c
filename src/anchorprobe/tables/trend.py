"""The main measures of some models, beside a number that the user gives each."""

from collections.abc import Mapping, Sequence

import pandas as pd

from anchorprobe.tables.confounds import settings
from anchorprobe.tables.paired import main_measures
from anchorprobe.tables.results import Results
from anchorprobe.tables.rows import study_table

_ALWAYS_THE_SAME = ["answers", "condition", "subset", "group", "best"]


def trend_table(
    runs: Sequence[Results], numbers: Mapping[str, float], answer_budgets: Mapping[str, int], fewest: int
) -> pd.DataFrame:
    """A row per run and measure, by rising `x`. `also_differs` names what else varies among a dataset's runs."""
    known = pd.DataFrame(settings(run, answer_budgets) for run in runs)
    varies = known.groupby([run.paths.dataset for run in runs]).nunique() > 1 if runs else known
    others = {dataset: ", ".join(own.index[own]) for dataset, own in varies.iterrows()}
    table = study_table(main_measures, runs, fewest).drop(columns=_ALWAYS_THE_SAME)
    table.insert(1, "x", table.model.map(numbers))
    return table.assign(also_differs=table.dataset.map(others)).sort_values("x", kind="stable")
