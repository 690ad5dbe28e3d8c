"""The sentences with which the page opens. Each is made from the tables, and worded by what they hold."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pandas as pd

from anchorprobe.detectors.method import DEFAULT_METHOD
from anchorprobe.report.contents import Contents
from anchorprobe.report.wording import estimate, listed, models_by_verdict, number, spread
from anchorprobe.stats.estimates import kappa
from anchorprobe.stats.groups import grouped_by
from anchorprobe.tables.claims import LOW_POWER, MIXED, NOT_RUN, NOT_SUPPORTED, SUPPORTED, TOO_FEW
from anchorprobe.tables.results import Results

NEARLY, LITTLE = 0.8, 0.4  # κ from which two verdicts are nearly the same, and under which they are little alike
_IN_WORDS = {MIXED: "the datasets disagree", TOO_FEW: LOW_POWER}
_LEADS = {
    "probe": (
        "A probe can tell when the answer is wrong.",
        "No probe was shown to tell wrong answers from right ones.",
        "Can a probe tell when the answer is wrong?",
    ),
    "knockout": (
        "The probe's verdict draws on the question's key words.",
        "The key words were not shown to matter more than other words.",
        "Does the probe's verdict draw on the key words?",
    ),
    "two_groups": (
        "The samples fall into two separate groups.",
        "The samples were not shown to fall into two separate groups.",
        "Do the samples fall into two separate groups?",
    ),
}


class Finding(NamedTuple):
    lead: str
    text: str
    link: str  # the id of its evidence


def findings(
    contents: Contents, runs: pd.DataFrame, results: Sequence[Results], claims: pd.DataFrame, means: pd.DataFrame | None
) -> Iterator[Finding]:
    """`runs` are the rows of summary.csv that `results` belong to, and `means` is detection_mean.csv."""
    paper = claims[(claims.test == "paper") & (claims.verdict != NOT_RUN)]
    rarer = [min(run.best.correct.sum(), (~run.best.correct).sum()) for run in results]
    enough = [count >= contents.fewest for count in rarer]
    sound = runs[enough]
    if not all(enough):
        lead = f"{len(runs) - len(sound)} of the {len(runs)} runs" if len(sound) else "Every run"
        text = f"A run needs {contents.fewest} right and {contents.fewest} wrong answers among its test rows."
        text += " The figures in this summary are those of the others." * bool(len(sound))
        yield Finding(f"{lead} had too few samples.", text, "runs")
    if sound.empty:
        return

    def claimed(name: str, text: str) -> Finding:
        verdicts = models_by_verdict(paper[paper.claim == name], contents.shown.models)
        yes, no, question = _LEADS[name]
        if list(verdicts) in ([SUPPORTED], [NOT_SUPPORTED]):
            return Finding(yes if SUPPORTED in verdicts else no, text, f"claim-{name}")
        said = "; ".join(_IN_WORDS.get(one, one) + f" for {who}" * bool(who) for one, who in verdicts.items())
        return Finding(question, f"{said[0].upper()}{said[1:]}. {text}", f"claim-{name}")

    yield claimed(
        "probe",
        f"{spread(sound.accuracy, '%')} of the answers were right. A linear classifier on the model's activations, the "
        f"probe, ranks a wrong answer above a right one in {spread(sound.test_auroc, '%')} of pairs (its AUROC; "
        "guessing gives 50%).",
    )
    yield claimed(
        "knockout",
        f"Cutting attention to the question's key words flips {spread(sound.q_share, '%')} of the probe's verdicts, "
        f"and cutting other words flips {spread(sound.control_share, '%')}. A sample whose verdict flips is called "
        "Q-Anchored, and any other A-Anchored: that is its pathway.",
    )
    if paper.claim.eq("two_groups").any():
        yield claimed(
            "two_groups",
            "The test asks whether some samples lose the probe's evidence and others keep it, or all lose about the "
            "same share.",
        )
    yield from _agreement([run for run, kept in zip(results, enough, strict=True) if kept], contents)
    everywhere = paper.verdict.eq(SUPPORTED).groupby(paper.claim)
    held, somewhere = everywhere.all().sum(), everywhere.any().sum()
    where = "on every model" if len(contents.shown.models) > 1 else "on this model"
    yield Finding(
        f"{held} of {len(everywhere)} claims are supported {where}.",
        f"{somewhere - held} more are on some. " * bool(somewhere > held) + "Each has its rule and numbers below.",
        "claims",
    )
    if means is not None and means.auroc.notna().any():
        yield _detector(means.set_index("method"), contents)


def _agreement(results: Sequence[Results], contents: Contents) -> Iterator[Finding]:
    found = []
    for run in results:
        with grouped_by(run.groups):
            found.append(kappa(run.best.flipped, run.best.said_right))
    if values := [one.value for one in found if one.smallest >= contents.fewest]:
        how = "nearly" if min(values) >= NEARLY else "little like" if max(values) < LITTLE else "partly"
        yield Finding(
            f"The pathway is {how} the probe's own verdict.",
            f"Being Q-Anchored agrees with the probe having first said “right” at κ {spread(values, digits=2)}, where "
            "0 is chance and 1 is the same. So comparisons of the pathways are repeated with that verdict fixed.",
            "figure-experiments-verdicts" if "verdicts" in contents.experiments else "terms",
        )


def _detector(means: pd.DataFrame, contents: Contents) -> Finding:
    ours = means.loc[DEFAULT_METHOD]
    how = "beats" if ours.gain_low > 0 else "is worse than" if ours.gain_high < 0 else "was not shown to beat"
    over_rival = estimate(ours.gain_best_rival, ours.gain_best_rival_low, ours.gain_best_rival_high, "points")
    return Finding(
        f"The Combined detector {how} the plain probe.",
        "It reads every layer and the model's confidence in its tokens. On "
        f"{listed(contents.shown.datasets.values(), 'datasets')} its mean AUROC is {number(ours.auroc)}%: a gain of "
        f"{estimate(ours.gain, ours.gain_low, ours.gain_high, 'points')} over the probe, and of {over_rival} over the "
        f"best published method that was run, “{contents.methods[ours.best_rival][0]}”.",
        "detectors",
    )
