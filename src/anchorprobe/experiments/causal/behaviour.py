"""Behaviour: whether the knockout changes the model's answer, and not only the probe's verdict."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pandas as pd

from anchorprobe.experiments.base import Experiment
from anchorprobe.figures.layout import PATHWAYS, Layout, Panel
from anchorprobe.stats.estimates import paired_excess, share
from anchorprobe.tables.claims import SIZE_MATCHED, Claim, Criterion
from anchorprobe.tables.results import Results
from anchorprobe.tables.rows import Row, by_pathway, row

if TYPE_CHECKING:
    from anchorprobe.knockout.run import ExperimentRun


def measure(run: "ExperimentRun") -> pd.DataFrame:
    """Answer each test question untouched, with E_Q cut (`question`), and with its control cut (`random`)."""
    from anchorprobe.knockout.answering import answers_under

    def cuts(sample: Any) -> list[tuple[dict[str, object], dict[str, Any]]]:
        both = {"question": sample.question_tokens, "random": sample.control_tokens}
        return [({"condition": condition}, {"cut": cut}) for condition, cut in both.items()]

    return answers_under(run, run.test, cuts)


def estimates(results: Results) -> Iterator[Row]:
    """For each cut, the answers that change and that are right. The excess is among cuts of one size."""
    answers, best = dict(iter(results.measured.groupby("condition"))), results.best
    for condition, rows in answers.items():
        yield row("accuracy", share(rows.correct.dropna().astype(bool)), condition=condition, uses_probe=False)
        if condition != "untouched":
            yield row("changed", share(rows.changed), condition=condition, uses_probe=False)
            yield from by_pathway("changed", rows.changed, best, share, condition=condition)
    excess = (answers["question"].changed.astype(int) - answers["random"].changed.astype(int))[best.index[best.matched]]
    yield row("changed_minus_control", paired_excess(excess), uses_probe=False)
    yield from by_pathway("changed_minus_control", excess, best, paired_excess)


EXPERIMENT = Experiment(
    name="behaviour",
    order=96,
    default=False,
    needs=["model", "labels"],
    passes=2.2,
    measure=measure,
    estimates=estimates,
    description="**Ours.** Does the knockout [change the model's answer](experiments.md#interventions), and more so "
    "for Q-Anchored samples?",
    figure=Layout(
        "Answers under the knockout",
        "How often the model gives another answer when the key words (question), or as many other tokens (random), are "
        "cut while it answers. The middle panel has the difference, for cuts of one size.",
        [
            Panel("answers that change", "Changed (%)", {"measure": "changed", "subset": "all"}, "condition"),
            Panel("beyond the control", "Points", {"measure": "changed_minus_control"}, "subset", reference=0),
            Panel("accuracy", "Right (%)", {"measure": "accuracy"}, "condition", paired=False),
        ],
        PATHWAYS,
    ),
    claims=[
        Claim(
            "behaviour",
            "Cutting the key words changes more answers than cutting other words",
            Criterion("changed answers over the size-matched control", {"measure": "changed_minus_control"}),
            counted=SIZE_MATCHED,
        ).in_unit("points"),
        Claim.q_minus_a(
            "behaviour_by_pathway",
            "Cutting the key words changes Q-Anchored answers more",
            "changed answers over the size-matched control",
            "changed_minus_control",
        )
        .in_unit("points")
        .among(SIZE_MATCHED),
    ],
)
