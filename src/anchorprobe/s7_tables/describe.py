"""The few lines that a finished run prints."""

import pandas as pd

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
    """The first site and token of each run, with what a reader should know before trusting the figures."""
    runs = summary.drop_duplicates(["model", "dataset"])
    runs = runs.astype(dict.fromkeys(["accuracy", "echo_share", "test_auroc", "q_share", "control_share"], float))
    lines = [
        f"Site {runs.site.iloc[0]}, token {runs.token.iloc[0]}. From echo on: test rows, best validation layer.",
        runs[list(_HEADINGS)].rename(columns=_HEADINGS).to_string(index=False, float_format="{:.1f}".format),
    ]
    return "\n".join(lines + cautions(summary, exclusions, probes))


def cautions(summary: pd.DataFrame, exclusions: pd.DataFrame, probes: pd.DataFrame) -> list[str]:
    lines = []
    for run in summary.drop_duplicates(["model", "dataset"]).itertuples():
        name = f"{run.model}/{run.dataset}"
        left_out, scores = (t[(t.model == run.model) & (t.dataset == run.dataset)] for t in (exclusions, probes))
        for stage, rows in left_out.groupby("stage"):
            counts = ", ".join(f"{row.n} {row.reason}" for row in rows.itertuples())
            lines.append(f"{name}: {'excluded' if stage == 'sample' else 'left out before sampling'}: {counts}")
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
            lines.append(f"Warning: {name}: AUROC rests on {right} right and {wrong} wrong answers. Raise `samples`.")
    return lines
