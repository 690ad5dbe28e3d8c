"""Wordings: whether a fact keeps its pathway when it is asked in other words."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from anchorprobe.experiments.base import Experiment
from anchorprobe.figures.layout import Layout, Panel
from anchorprobe.questions.groups import facts
from anchorprobe.stats.estimates import Estimate, bootstrapped, kappa, resamples
from anchorprobe.stats.groups import group_numbers
from anchorprobe.tables.claims import Claim, Criterion
from anchorprobe.tables.results import Results
from anchorprobe.tables.rows import Row, row

BINS = 10  # of the probe's logit, on each side of its verdict


def estimates(results: Results) -> Iterator[Row]:
    """How two wordings of a fact agree at the best layer, and how much more than their logits before the cut predict.

    If both got the same answer, the cut leaves them nearly the same tokens. So the other pairs are reported apart.
    """
    best = results.best.assign(fact=facts(results.samples), response=results.samples.response)
    # What is left of a flip, and of the logit after the cut, once the verdict, and how sure it was, are known.
    rank = best.groupby("said_right").logit_before.rank(pct=True)
    alike = [best.said_right, np.ceil(BINS * rank)]
    best["surprise"] = best.flipped - best.flipped.groupby(alike).transform("mean")
    best["left"] = best.logit_after - best.logit_after.groupby(alike).transform("mean")
    pairs = best.reset_index().merge(best.reset_index(), on="fact", suffixes=("", "_other")).query("id < id_other")
    pairs = pairs.set_index("id")
    for subset, own in [("all", pairs), ("other_answer", pairs[pairs.response != pairs.response_other])]:
        for name, column in [("pathway", "flipped"), ("verdict", "said_right")]:
            agreement = kappa(own[column], own[f"{column}_other"]) if len(own) else Estimate(0, 0)
            yield row("kappa", agreement, condition=name, subset=subset)
        for name, column in [("pathway", "surprise"), ("logit_after", "left")]:
            yield row(
                "beyond_verdict", _correlation(own[column], own[f"{column}_other"]), condition=name, subset=subset
            )


def _correlation(one: pd.Series, other: pd.Series) -> Estimate:
    """Of two wordings' deviations. Few pairs may have any, so the rarer sign decides what is too few."""
    if one.empty:
        return Estimate(0, 0)
    first, second, groups = one.to_numpy(float), other.to_numpy(float), group_numbers(one)
    weights = resamples(groups).astype(float)
    with np.errstate(invalid="ignore"):
        found = weights @ (first * second) / np.sqrt((weights @ first**2) * (weights @ second**2))
    return bootstrapped(found, len(one), min(len(set(groups[side * first > 0])) for side in (1, -1)))


_BEYOND = {"measure": "beyond_verdict", "condition": "pathway"}
EXPERIMENT = Experiment(
    name="wordings",
    order=95,
    default=False,
    estimates=estimates,
    description="**Ours.** Does a fact keep its pathway when it is asked in other words? Test rows with the same "
    "subject and gold answers are wordings of one fact. The verdict predicts most flips, so it correlates what is "
    "left of two wordings' flips within tenths of the probe's logit. Its control takes the pairs that got different "
    "answers.",
    figure=Layout(
        "The same fact in other words",
        "First, how well two wordings of a fact agree in their pathway, and in the probe's verdict. Then how their "
        "pathways, and their logits after the cut, go together beyond what the logits before it predict.",
        [
            Panel("two wordings agree", "Cohen's κ", {"measure": "kappa"}, "condition", reference=0),
            Panel("beyond the verdict", "Correlation", {"measure": "beyond_verdict"}, "condition", reference=0),
        ],
        {"All pairs": {"subset": "all"}, "With different answers": {"subset": "other_answer"}},
    ),
    claims=[
        Claim(
            "wordings",
            "A fact keeps its pathway in other words, beyond the probe's verdict",
            Criterion("correlation of two wordings' flips, given the probe's logits", {**_BEYOND}),
            Criterion("the same, among wordings that got different answers", {**_BEYOND, "subset": "other_answer"}),
            "the pairs of test rows that word the same fact",
        )
    ],
)
