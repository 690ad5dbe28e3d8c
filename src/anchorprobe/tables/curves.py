"""From per-sample knockout results to statistics by layer, with 95% intervals."""

import pandas as pd
from scipy import special

from anchorprobe.stats.estimates import paired_interval, wilson_interval

CURVE_COLUMNS = ["condition", "anchor", "layer", "n", "delta_p", "ci_low", "ci_high"]
CURVE_COLUMNS += ["total", "share", "share_low", "share_high"]
BY_LAYER = ["condition", "layer"]
# The predicted class starts with at least half of the probability, so it can lose all of it or gain half.
DELTA_P_RANGE = (-100, 50)


def anchor_curve(knockout: pd.DataFrame, anchor: str, among: pd.Series | None = None) -> pd.DataFrame:
    """Mean ΔP of one anchor's samples, and their share of all samples (or of the rows marked in `among`).

    Every condition and layer has a row. An empty group has no mean, and a group of one has no interval.
    """
    grid = pd.MultiIndex.from_frame(knockout[BY_LAYER].drop_duplicates())
    rows = knockout if among is None else knockout[among]
    total = rows.groupby(BY_LAYER).size().reindex(grid, fill_value=0)
    group = rows[rows.anchor == anchor].groupby(BY_LAYER).delta_p.agg(["size", "mean", "sem"]).reindex(grid)
    n = group["size"].fillna(0).astype(int)
    margin = group["sem"] * special.stdtrit(n.where(n > 1) - 1, 0.975)
    share_low, share_high = wilson_interval(n, total)
    columns = {
        "anchor": anchor,
        "n": n,
        "delta_p": group["mean"],
        "ci_low": (group["mean"] - margin).clip(*DELTA_P_RANGE),
        "ci_high": (group["mean"] + margin).clip(*DELTA_P_RANGE),
        "total": total,
        "share": 100 * n / total,
        "share_low": 100 * share_low,
        "share_high": 100 * share_high,
    }
    return pd.DataFrame(columns).reset_index()[CURVE_COLUMNS]


def anchoring(knockout: pd.DataFrame) -> pd.DataFrame:
    """The Q-Anchored share by layer within subsets that might explain it, such as the right answers."""
    said_wrong = knockout.p_before > 0.5
    subsets = {
        "all": None,
        "matched": knockout.matched,
        "probe_said_right": ~said_wrong,
        "probe_said_wrong": said_wrong,
        "right": knockout.correct,
        "wrong": ~knockout.correct,
        "echo": knockout.echo,
        "no_echo": ~knockout.echo,
    }
    shares = pd.concat(anchor_curve(knockout, "Q", among).assign(subset=name) for name, among in subsets.items())
    return shares[["condition", "subset", "layer", "n", "total", "share", "share_low", "share_high"]]


def excess_over_control(knockout: pd.DataFrame) -> pd.DataFrame:
    """By how many points more verdicts flip under the knockout than under the control, on the matched rows."""
    layers = pd.Index(knockout.layer.unique(), name="layer")
    flipped = knockout[knockout.matched].set_index(["condition", "layer", "id"]).anchor.eq("Q").astype(int)
    signed = flipped.where(flipped.index.get_level_values("condition") == "question", -flipped)
    change = signed.groupby(["layer", "id"]).sum()
    pairs = pd.DataFrame({"n": 1, "only_question": change > 0, "only_control": change < 0})
    counts = pairs.groupby("layer").sum().reindex(layers, fill_value=0)
    low, high = paired_interval(counts.only_question, counts.only_control, counts.n.where(counts.n > 0))
    excess = 100 * (counts.only_question - counts.only_control) / counts.n
    return counts.assign(excess=excess, excess_low=low, excess_high=high).reset_index()


def labelled(table: pd.DataFrame, **keys: str) -> pd.DataFrame:
    """The table with constant columns in front."""
    return table.assign(**keys)[[*keys, *table.columns]]
