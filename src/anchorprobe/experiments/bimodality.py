"""Bimodality: whether the knockout splits the samples into two groups at all."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd

from anchorprobe.experiments.base import Experiment
from anchorprobe.figures.layout import Layout, Panel, conditions
from anchorprobe.questions.groups import facts
from anchorprobe.spans.positions import probed_position
from anchorprobe.stats.clusters import MOST_ALIKE
from anchorprobe.stats.estimates import ALPHA, ENOUGH_POWER, Estimate
from anchorprobe.tables.claims import Claim, Criterion
from anchorprobe.tables.curves import DELTA_P_RANGE
from anchorprobe.tables.results import Results
from anchorprobe.tables.rows import Row, density, row
from anchorprobe.text import canonical

DELTA_P_BINS = np.linspace(*DELTA_P_RANGE, 31)
CLUSTERS = ["group", "gold", "response"]  # rows that share one of these are not independent
FEW_LABELS = 10  # the values that a mere label has at most
_TWO = Criterion(
    "share that depends on the question, if there are two groups",
    {"measure": "two_pathways", "condition": "question"},
    None,
    unit="%",
)
_COUNTED = (
    "the test rows that do not repeat another, since repeats could pass for a group. Wordings of one fact count once, "
    "and so do rows that the cut leaves with the same tokens, as when one template gets the same answer twice. Of "
    f"related questions at most {MOST_ALIKE} count, and as many with the same gold answer or response, unless those "
    f"have at most {FEW_LABELS} values"
)


def estimates(results: Results) -> Iterator[Row]:
    """At the best layer, the test of two pathways and the histogram of ΔP."""
    for condition, rows in results.knockout[results.knockout.layer == results.layer].groupby("condition"):
        yield from density("density", rows.delta_p, DELTA_P_BINS, condition=condition)
        yield _tested(_distinct(results, rows, str(condition)), condition=condition)
    yield _tested(_distinct(results, results.best[results.best.said_right], "question"), subset="probe_said_right")


def _distinct(results: Results, rows: pd.DataFrame, condition: str) -> pd.DataFrame:
    """The rows to test, with the columns CLUSTERS.

    Wordings of one fact count once, and so do rows that the cut leaves with the same tokens: those have nearly the
    same logit after it, so one frequent answer to a template would pass for a group.
    """
    samples, left = results.samples.loc[rows.index], []
    for sample in samples.itertuples():
        cut = set(getattr(sample, "control_tokens" if condition == "random" else f"{condition}_tokens"))
        seen = range(probed_position(sample, results.token) + 1)
        left.append(tuple(sample.input_ids[at] for at in seen if at not in cut))
    golds = [canonical(gold[0]) if len(gold) else name for name, gold in samples.gold.items()]
    rows = rows.assign(group=results.groups[rows.index], gold=golds, response=samples.response.map(canonical))
    for same in (facts(samples), pd.Series(left, rows.index, dtype=object)):
        rows = rows[~same[rows.index].duplicated()]
    for name in _clustered_by(rows):
        rows = rows[rows.groupby(name).cumcount() < MOST_ALIKE]
    return rows


def _clustered_by(rows: pd.DataFrame) -> list[str]:
    """A label such as yes or no is shared by so many that it makes no cluster."""
    return [name for name in CLUSTERS if name == "group" or rows[name].nunique() > FEW_LABELS]


def _tested(rows: pd.DataFrame, **keys: object) -> Row:
    """A row with the share of the group that depends on the question, and the test's other findings."""
    from anchorprobe.stats.two_pathways import FEWEST, two_pathways

    n, groups, columns = len(rows), rows.group.nunique(), ("p_value", "power", "q_kept", "a_kept")
    if n < FEWEST or rows.logit_before.nunique() < 2:
        return row("two_pathways", Estimate(n, groups), **keys, **dict.fromkeys(columns, math.nan), needed=FEWEST)
    found = two_pathways(rows.logit_before, rows.logit_after, clusters=[rows[name] for name in _clustered_by(rows)])
    estimate = Estimate(n, groups, *(100 * share for share in (found.q_share, *found.q_interval)))
    lacking = {"needed": found.needed} if found.power < ENOUGH_POWER and found.p_value >= ALPHA else {}
    return row("two_pathways", estimate, **keys, **{name: getattr(found, name) for name in columns}, **lacking)


EXPERIMENT = Experiment(
    name="bimodality",
    version=4,
    order=15,
    estimates=estimates,
    description="**Ours.** Are there two groups at all? It runs [the test of two pathways](two-pathways.md) on the "
    "logits at the best layer. It also gives the distribution of ΔP, on which no verdict rests.",
    figure=Layout(
        "One mechanism or two?",
        "First, the distribution of ΔP at the best layer, which can have two peaks under one mechanism. Then the "
        "share of samples that lose their logit if there are two groups. It means something only where the claim's "
        "p-value is small.",
        [
            Panel("best layer", "Density (% per unit)", {"measure": "density"}, "bins", "ΔP"),
            Panel("if there are two groups", "Depend on the cut (%)", {"measure": "two_pathways"}, "subset"),
        ],
        conditions(question="Key words cut", random="Random control"),
    ),
    claims=[
        Claim(
            "two_groups", "The knockout splits the samples into two groups", _TWO, _TWO.with_verdict_fixed(), _COUNTED
        )
    ],
)
