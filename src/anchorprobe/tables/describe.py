"""The few lines that a finished run prints."""

from collections.abc import Mapping

import pandas as pd

from anchorprobe.tables.claims import NOT_RUN, SUPPORTED
from anchorprobe.tables.rows import more_questions

HIGH_ECHO_SHARE = 25
FEW_TEST_ROWS = 20

_HEADINGS = {
    "model": "model",
    "dataset": "dataset",
    "questions": "questions",
    "excluded": "excluded",
    "accuracy": "accuracy %",
    "echo_share": "echo %",
    "best_layer": "layer",
    "test_auroc": "AUROC",
    "q_share": "Q-Anchored %",
    "control_share": "control %",
}


def describe(summary: pd.DataFrame, exclusions: pd.DataFrame, probes: pd.DataFrame) -> str:
    """A table of each run at its first site and token, followed by `cautions`. The arguments are the main tables."""
    runs = summary.drop_duplicates(["model", "dataset"])
    runs = runs.assign(best_layer=runs.best_layer.map("{:.0f}".format, na_action="ignore"))
    runs = runs.astype(dict.fromkeys(["accuracy", "echo_share", "test_auroc", "q_share", "control_share"], float))
    lines = [
        f"Site {runs.site.iloc[0]}, token {runs.token.iloc[0]}. From echo on: test rows, best validation layer.",
        runs[list(_HEADINGS)]
        .rename(columns=_HEADINGS)
        .to_string(index=False, float_format="{:.1f}".format, na_rep="-"),
    ]
    return "\n".join(lines + cautions(summary, exclusions, probes))


def describe_long_answers(table: pd.DataFrame) -> str:
    """Each method's main figures on all test rows, from long_answers.csv."""
    headings = {"auroc": "AUROC", "f1_answers": "F1 of answers", "f1_characters": "F1 of characters"}
    rows = table[(table.subset == "all") & table.measure.isin(headings)]
    keys = ["model", "dataset", "method"]
    wide = rows.pivot_table("value", keys, "measure", sort=False, dropna=False).dropna(how="all")
    text = wide.rename(columns=headings).reset_index().to_string(index=False, float_format="{:.1f}".format, na_rep="-")
    few = rows[rows.too_few].groupby(["model", "dataset"]).more_questions.max()
    warnings = [
        f"Warning: {'/'.join(run)} has too few test rows, and needs {in_words(more)}." for run, more in few.items()
    ]
    return "\n".join(["Unsupported spans, on test rows:", text, *warnings])


def describe_verdicts(claims: pd.DataFrame) -> str:
    """A line for each claim that was judged, from claims.csv. Models are named only where they differ."""
    lines, judged = ["Verdicts:"], claims[claims.verdict != NOT_RUN]
    for statement, rows in judged.groupby("statement", sort=False):
        said = []
        for conclusion, own in rows.groupby("conclusion", sort=False):
            models, everywhere = list(own.model.unique()), len(own) == len(rows)
            who = "" if everywhere else ", ".join(models) if rows.model.nunique() <= 3 else f"{len(models)} models"
            notes = "; ".join(filter(None, [who, lacking(own)]))
            said.append(f"{conclusion} ({notes})" if notes else str(conclusion))
        lines.append(f"  {statement}: {'; '.join(said)}")
    if off := claims.claim[claims.verdict == NOT_RUN].unique().tolist():
        lines.append(f"  Switched off: {', '.join(off)}")
    return "\n".join(lines)


def lacking(claims: pd.DataFrame) -> str:
    """How many more questions these rows of claims.csv need for a conclusion, if any do."""
    waiting = claims[(claims.test == "paper") | claims.conclusion.str.startswith(SUPPORTED)]
    return in_words(waiting.more_questions.max())


def in_words(more_questions: float) -> str:
    return "" if pd.isna(more_questions) else f"about {more_questions:,.0f} more questions"


def _more_for(have: int, questions: int) -> str:
    return in_words(more_questions(have, FEW_TEST_ROWS, questions))


def columns_table(fates: Mapping[str, str]) -> list[str]:
    """What a file's columns have become: a line for each fate, with the fields that had it."""
    kinds = dict.fromkeys(fates.values())
    lines = {fate: ", ".join(repr(name) for name in fates if fates[name] == fate) for fate in kinds}
    width = min(32, max(map(len, lines.values()), default=0))  # one long line does not widen the others
    return [f"{names:<{width}}  {fate}" for fate, names in lines.items()]


def describe_accuracy(samples: pd.DataFrame) -> str:
    """A line on a run that has just been labelled, with a warning if its test rows are too one-sided to rely on."""
    kept = samples[samples.excluded.isna()]
    said = f"{100 * kept.correct.mean():.1f}% of {len(kept)} answers are right."
    right = int(kept.correct[kept.split == "test"].sum())
    fewest, kind = min((right, "right"), (int((kept.split == "test").sum()) - right, "wrong"))
    if fewest >= FEW_TEST_ROWS:
        return said
    advice = f"Use {_more_for(fewest, len(samples))}, or {'easier' if kind == 'right' else 'harder'} ones."
    return f"Warning: {said} That leaves {fewest} {kind} ones to test a probe on, which is too few. {advice}"


def describe_gap(model: str, dataset: str, cause: str) -> str:
    return f"{model}/{dataset} cannot be probed, and is left as a gap. {cause}"


def cautions(summary: pd.DataFrame, exclusions: pd.DataFrame, probes: pd.DataFrame) -> list[str]:
    """A line for each thing that a reader should know before trusting the figures."""
    lines = [
        f"Warning: the runs of {model} differ in precision ({', '.join(dtypes.unique())}), since they began on "
        f"different devices. To make them alike, set models.{model}.dtype."
        for model, dtypes in summary.groupby("model", sort=False)["dtype"]
        if dtypes.nunique() > 1
    ]
    for run in summary.drop_duplicates(["model", "dataset"]).itertuples():
        name = f"{run.model}/{run.dataset}"
        left_out, scores = (t[(t.model == run.model) & (t.dataset == run.dataset)] for t in (exclusions, probes))
        for stage, rows in left_out.groupby("stage"):
            counts = ", ".join(f"{row.n} {row.reason}" for row in rows.itertuples())
            lines.append(f"{name}: {'excluded' if stage == 'sample' else 'left out before sampling'}: {counts}")
        if scores.empty:  # a gap
            continue
        if pd.notna(run.rounding_share):
            lines.append(f"{name}: {run.rounding_share:.1f}% of verdicts flip from {run.dtype} rounding alone")
        if run.echo_share > HIGH_ECHO_SHARE:
            lines.append(
                f"Warning: {name}: {run.echo_share:.0f}% of answers repeat the question's key words, which carries "
                "them past the cut. Ask for shorter answers, or read the no_echo rows of anchoring.csv."
            )
        if scores.validation_auroc.isna().all():
            lines.append(
                f"Warning: {name}: the validation rows lack right or wrong answers, so the middle penalty and layer "
                "stand in for the best ones. Raise `samples`."
            )
        right, wrong = scores.test_right.iloc[0], scores.test_wrong.iloc[0]
        if min(right, wrong) < FEW_TEST_ROWS:
            more = _more_for(min(right, wrong), run.questions)
            lines.append(f"Warning: {name}: AUROC rests on {right} right and {wrong} wrong answers. It needs {more}.")
    return lines
