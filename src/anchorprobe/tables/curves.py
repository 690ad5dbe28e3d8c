"""From per-sample knockout results to statistics by layer, with 95% intervals."""

import numpy as np
import pandas as pd
from scipy import special

from anchorprobe.config.paths import RunPaths
from anchorprobe.questions.groups import with_groups
from anchorprobe.runtime.storage import read_table
from anchorprobe.stats.estimates import paired_interval, wilson_interval
from anchorprobe.stats.groups import jackknife

CURVE_COLUMNS = ["condition", "anchor", "layer", "n", "delta_p", "ci_low", "ci_high"]
CURVE_COLUMNS += ["total", "share", "share_low", "share_high"]
BY_LAYER = ["condition", "layer"]
# The predicted class starts with at least half of the probability, so it can lose all of it or gain half.
DELTA_P_RANGE = (-100, 50)


def grouped_knockout(run: RunPaths, site: str, token: str) -> pd.DataFrame:
    """The run's knockout.parquet, with a number for each sample's `group`. The functions below take this."""
    samples = with_groups(read_table(run.samples))
    knockout = read_table(run.probed(site, token, "knockout.parquet"))
    return knockout.assign(group=knockout.id.map(pd.Series(pd.factorize(samples.group)[0], samples.id)))


def anchor_curve(knockout: pd.DataFrame, anchor: str, among: pd.Series | None = None) -> pd.DataFrame:
    """Mean ΔP of one anchor's samples, and their share of all samples (or of the rows marked in `among`).

    Every condition and layer has a row. Without samples there is no mean, and with one group of them no interval.
    """
    cells, grid = _cells(knockout)
    counted = np.ones(len(knockout), bool) if among is None else among.to_numpy()
    members, groups = counted & (knockout.anchor == anchor).to_numpy(), knockout.group.to_numpy()
    found = jackknife(knockout.delta_p[members], groups[members], cells[members], len(grid))
    mean, margin = found.mean, found.error * special.stdtrit(found.groups - 1, 0.975)
    band = {"ci_low": (mean - margin).clip(*DELTA_P_RANGE), "ci_high": (mean + margin).clip(*DELTA_P_RANGE)}
    shares = _shares(cells, groups, members, counted)
    return pd.DataFrame({**grid, "anchor": anchor, "delta_p": mean, **band, **shares}, columns=CURVE_COLUMNS)


def control_curves(knockout: pd.DataFrame) -> pd.DataFrame:
    """The random control's ΔP, for the samples that the cut of E_Q makes Q-Anchored and A-Anchored at each layer.

    In `knockout`, a control row's `anchor` says whether the control itself flips it. Those groups would give a deep Q
    line whatever was cut, since a flip is a large ΔP.
    """
    pathways = knockout[knockout.condition == "question"].set_index(["layer", "id"]).anchor
    control = knockout[knockout.condition == "random"].drop(columns="anchor").join(pathways, on=["layer", "id"])
    return pd.concat([anchor_curve(control, anchor) for anchor in "QA"], ignore_index=True)


def anchoring(knockout: pd.DataFrame) -> pd.DataFrame:
    """The Q-Anchored share by layer within subsets that might explain it, such as the right answers."""
    said_wrong = knockout.p_before > 0.5
    subsets = {
        "all": knockout.layer >= 0,
        "matched": knockout.matched,
        "probe_said_right": ~said_wrong,
        "probe_said_wrong": said_wrong,
        "right": knockout.correct,
        "wrong": ~knockout.correct,
        "echo": knockout.echo,
        "no_echo": ~knockout.echo,
    }
    (cells, grid), flipped = _cells(knockout), (knockout.anchor == "Q").to_numpy()
    tables = []
    for name, among in subsets.items():
        shares = _shares(cells, knockout.group.to_numpy(), flipped & among.to_numpy(), among.to_numpy())
        tables.append(pd.DataFrame({"condition": grid.condition, "subset": name, "layer": grid.layer, **shares}))
    return pd.concat(tables)


def excess_over_control(knockout: pd.DataFrame) -> pd.DataFrame:
    """By how many points more verdicts flip under the knockout than under the control, on the matched rows."""
    layers = pd.Index(knockout.layer.unique(), name="layer")
    paired = knockout.matched & knockout.condition.isin(["question", "random"])
    flipped = knockout[paired].set_index(["condition", "layer", "group", "id"]).anchor.eq("Q").astype(int)
    signed = flipped.where(flipped.index.get_level_values("condition") == "question", -flipped)
    change = signed.groupby(["layer", "group", "id"]).sum()
    pairs = pd.DataFrame({"n": 1, "only_question": change > 0, "only_control": change < 0})
    counts = pairs.groupby("layer").sum().reindex(layers, fill_value=0)
    layer, group = (change.index.get_level_values(name) for name in ("layer", "group"))
    worth = jackknife(change, group, layers.get_indexer(layer), len(layers)).effective / counts.n  # of each row
    low, high = paired_interval(worth * counts.only_question, worth * counts.only_control, worth * counts.n)
    excess = 100 * (counts.only_question - counts.only_control) / counts.n
    return counts.assign(excess=excess, excess_low=low, excess_high=high).reset_index()


def labelled(table: pd.DataFrame, **keys: str) -> pd.DataFrame:
    """The table with constant columns in front."""
    return table.assign(**keys)[list(dict.fromkeys([*keys, *table.columns]))]


def _cells(knockout: pd.DataFrame) -> tuple[np.ndarray, pd.DataFrame]:
    """The number of each row's (condition, layer), and a row for each of those numbers."""
    cells = knockout.groupby(BY_LAYER, sort=False).ngroup().to_numpy()
    return cells, knockout[BY_LAYER].iloc[np.unique(cells, return_index=True)[1]].reset_index(drop=True)


def _shares(cells: np.ndarray, groups: np.ndarray, members: np.ndarray, counted: np.ndarray) -> dict[str, np.ndarray]:
    """For each cell: its `n` members among a `total` of counted rows, and their percentage with its interval."""
    n, total = (np.bincount(cells[rows], minlength=cells.max() + 1) for rows in (members, counted))
    effective = jackknife(members[counted], groups[counted], cells[counted], len(n)).effective
    with np.errstate(invalid="ignore", divide="ignore"):
        low, high = wilson_interval(n / total * effective, effective)
        return {"n": n, "total": total, "share": 100 * n / total, "share_low": 100 * low, "share_high": 100 * high}
