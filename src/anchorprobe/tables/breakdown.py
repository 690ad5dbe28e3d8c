"""The main results for each value of one of the user's columns, such as a relation or a language.

The probes and the best layer stay those of the whole run, so the values can be compared.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import pandas as pd

from anchorprobe.config.validation import suggest
from anchorprobe.errors import AnchorprobeError
from anchorprobe.questions.roles import key
from anchorprobe.runtime.progress import counted
from anchorprobe.stats.estimates import share
from anchorprobe.tables.claims import main_effects
from anchorprobe.tables.curves import anchor_curve, control_curves, grouped_knockout, labelled
from anchorprobe.tables.detection import Scores, detection_table
from anchorprobe.tables.results import Results
from anchorprobe.tables.rows import Row, row, study_table

MOST_VALUES = 100
NO_VALUE = "(none)"
NAMES = ("summary", "delta_p", "delta_p_control", "detection")


def values_by(column: str, tables: Mapping[str, pd.DataFrame]) -> dict[str, pd.Series]:
    """Each row's value, by its id, for those of the tables of questions or samples that have the column."""
    found, known = {}, dict[str, str]()
    for dataset, table in tables.items():
        roles = {name: name for name in ("subject", "property", "group") if name in table and table[name].ne("").any()}
        known |= (names := roles | table.attrs.get("columns", {}))
        if ours := names.get(column) or next((ours for name, ours in names.items() if key(name) == key(column)), None):
            found[dataset] = values = table.set_index("id")[ours].replace("", None).fillna(NO_VALUE)
            if values.nunique() > MOST_VALUES:
                raise AnchorprobeError(
                    f"by: the column {column!r} of {dataset} has {values.nunique()} values. Choose one with at most "
                    f"{MOST_VALUES}."
                )
    if not found:
        raise AnchorprobeError(f"by: no dataset has a column {column!r}. {suggest(column, list(known)[:30])}")
    return found


def breakdown_tables(
    runs: Sequence[Scores], column: str, probed: Sequence[tuple[str, str]], fewest: int
) -> dict[str, pd.DataFrame]:
    """The tables of NAMES, each with the columns `by` and `by_value`. `detection` is empty if runs have no methods."""
    values = values_by(
        column, {f"{run.paths.model}/{run.paths.dataset}": run.all_samples.reset_index() for run in runs}
    )
    parts: dict[str, list[pd.DataFrame]] = defaultdict(list)
    for run in counted(runs, "run"):
        if (own := values.get(f"{run.paths.model}/{run.paths.dataset}")) is None:
            continue
        keys = {"model": run.paths.model, "dataset": run.paths.dataset, "by": column}
        for value, ids in own[run.best.index].groupby(own).groups.items():
            narrowed = replace(run, only=list(ids))
            parts["summary"].append(labelled(study_table(_summary, [narrowed], fewest), **keys, by_value=value))
            if run.methods:
                parts["detection"].append(labelled(detection_table([narrowed], fewest), **keys, by_value=value))
        for site, token in probed:
            knockout = grouped_knockout(run.paths, site, token)
            for value, rows in knockout.groupby(knockout.id.map(own)):
                where = keys | {"by_value": str(value), "site": site, "token": token}
                parts["delta_p"] += [labelled(anchor_curve(rows, anchor), **where) for anchor in "QA"]
                parts["delta_p_control"].append(labelled(control_curves(rows), **where))
    empty = pd.DataFrame(columns=["model", "dataset", "by", "by_value"])
    return {name: pd.concat(parts[name] or [empty], ignore_index=True) for name in NAMES}


def _summary(results: Results) -> Iterator[Row]:
    best, control = results.best, results.knockout.query(f"condition == 'random' and layer == {results.layer}")
    yield row("accuracy", share(best.correct), uses_probe=False)
    yield row("flip_rate", share(best.flipped))
    yield row("flip_rate", share(control.flipped), condition="random")
    yield from main_effects(results)
