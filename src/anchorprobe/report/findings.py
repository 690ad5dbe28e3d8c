"""The sentences with which the page opens. Each is made from the tables, and worded by what they hold."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat

import pandas as pd

from anchorprobe.detectors.method import DEFAULT_METHOD
from anchorprobe.report.contents import Contents
from anchorprobe.stats.baselines import BASELINES
from anchorprobe.stats.estimates import kappa
from anchorprobe.stats.groups import grouped_by
from anchorprobe.tables.claims import NOT_RUN, NOT_SUPPORTED, SUPPORTED
from anchorprobe.tables.describe import in_words
from anchorprobe.tables.listing import Finding
from anchorprobe.tables.results import Results
from anchorprobe.tables.rows import more_questions
from anchorprobe.tables.wording import estimate, listed, models_by_conclusion, number, spread

NEARLY, LITTLE = 0.8, 0.4  # κ from which two verdicts are nearly the same, and under which they are little alike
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


def findings(
    contents: Contents,
    runs: pd.DataFrame,
    results: Sequence[Results],
    claims: pd.DataFrame,
    experiments: Iterable[Finding],
    detection: pd.DataFrame | None,
) -> Iterator[Finding]:
    """`runs` are the rows of summary.csv that `results` belong to. `detection` is detection_mean.csv."""
    paper = claims[(claims.test == "paper") & (claims.verdict != NOT_RUN)]
    rarer = [run.probe_tested_on for run in results]
    enough = [count >= contents.fewest for count in rarer]
    sound = runs[enough]
    if not all(enough):
        lead = f"{len(runs) - len(sound)} of the {len(runs)} runs" if len(sound) else "Every run"
        more = pd.Series(map(more_questions, rarer, repeat(contents.fewest), runs.questions)).max()
        text = f"A run needs {contents.fewest} right and {contents.fewest} wrong answers among its test rows, which"
        text += f" takes {in_words(more)} in the weakest."
        text += " The figures in this summary are those of the others." * bool(len(sound))
        yield Finding(f"{lead} had too few samples.", text, "runs")
    if sound.empty:
        return

    def claimed(name: str, text: str) -> Finding:
        found = models_by_conclusion(claims[claims.claim == name], contents.shown.models)
        yes, no, question = _LEADS[name]
        if list(found) in ([SUPPORTED], [NOT_SUPPORTED]):
            return Finding(yes if SUPPORTED in found else no, text, f"claim-{name}")
        said = "; ".join(one + f" ({note})" * bool(note) for one, note in found.items())
        return Finding(question, f"{said[0].upper()}{said[1:]}. {text}", f"claim-{name}")

    yield claimed(
        "probe",
        f"{spread(sound.test_accuracy, '%')} of the test answers were right. A linear classifier on the model's "
        f"activations, the probe, ranks a wrong one above a right one in {spread(sound.test_auroc, '%')} of pairs (its "
        "AUROC; guessing gives 50%).",
    )
    yield from experiments
    yield claimed(
        "knockout",
        f"Cutting attention to the question's key words flips the probe's verdict on {spread(sound.q_share, '%')} of "
        f"the test answers, and cutting other words on {spread(sound.control_share, '%')}. A sample whose verdict "
        "flips is called Q-Anchored, and any other A-Anchored: that is its pathway.",
    )
    if paper.claim.eq("two_groups").any():
        yield claimed(
            "two_groups",
            "The test asks whether some samples lose the probe's evidence and others keep it, or all lose about the "
            "same share.",
        )
    yield from _agreement([run for run, kept in zip(results, enough, strict=True) if kept], contents)
    yield _tally(paper, len(contents.shown.models))
    if detection is not None and detection.auroc.notna().any():
        yield _detector(detection.set_index("method"), contents)


def _tally(paper: pd.DataFrame, models: int) -> Finding:
    """Counts each judged claim once, by the badges that it has."""
    badges = Counter(tuple(sorted(set(own))) for _, own in paper.conclusion.groupby(paper.claim, sort=False))
    total, held = badges.total(), badges.pop((SUPPORTED,), 0)
    text = ""
    for opening, alike in [("Of the rest", True), ("Depending on the model", False)]:
        counts = [
            f"{count} {'is' if count == 1 else 'are'} {' or '.join(f'“{one}”' for one in own)}"
            for own, count in badges.most_common()
            if (len(own) == 1) == alike
        ]
        text += f"{opening}, {'; '.join(counts)}. " * bool(counts)
    where = "on every model" if models > 1 else "on this model"
    return Finding(
        f"{held} of {total} claims {'is' if held == 1 else 'are'} supported {where}.",
        f"{text}Each has its rule and numbers below.",
        "claims",
    )


def _agreement(results: Sequence[Results], contents: Contents) -> Iterator[Finding]:
    found = []
    for run in results:
        with grouped_by(run.groups):
            found.append(kappa(run.best.flipped, run.best.said_right))
    if values := [one.value for one in found if one.smallest >= contents.fewest]:
        how = "nearly" if min(values) >= NEARLY else "little like" if max(values) < LITTLE else "partly"
        yield Finding(
            f"The pathway is {how} the probe's own verdict.",
            "Among test answers, being Q-Anchored agrees with the probe having first said “right” at κ "
            f"{spread(values, digits=2)}, where 0 is chance and 1 is the same. So comparisons of the pathways are "
            "repeated with that verdict fixed.",
            "figure-experiments-verdicts" if "verdicts" in contents.experiments else "terms",
        )


def _detector(means: pd.DataFrame, contents: Contents) -> Finding:
    ours = means.loc[DEFAULT_METHOD]
    low, high = ours.gain_best_rival_low, ours.gain_best_rival_high
    how = "beats" if low > 0 else "is worse than" if high < 0 else "was not shown to beat"
    # One method may have several of these roles, and is named once.
    roles: dict[str, list[str]] = {ours.best_rival: ["the best of all methods that are not ours"]}
    roles.setdefault(str(means.auroc.filter(BASELINES).idxmax()), []).append("the strongest baseline")
    roles.setdefault("question_only", []).append("a probe that never sees the answer")
    rival, *others = (
        f"“{contents.methods[method][0]}”, {' and '.join(own)}, reaches {number(means.auroc[method])}%."
        for method, own in roles.items()
    )
    return Finding(
        f"The Combined detector {how} its best rival.",
        "It reads every layer and the model's confidence in its tokens. On "
        f"{listed(contents.shown.datasets.values(), 'datasets')} its mean test AUROC is {number(ours.auroc)}%. {rival} "
        f"The gain over that is {estimate(ours.gain_best_rival, low, high, 'points')}. {' '.join(others)}".strip(),
        "detectors",
    )
