"""The detection table for a paper. It needs the packages booktabs and longtable."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from anchorprobe.config.options import FigureSettings

_ESCAPES = str.maketrans(
    {char: f"\\{char}" for char in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "\n": " ", "\r": " "}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)


def detection_latex(detection: pd.DataFrame, titles: Mapping[str, str], options: FigureSettings) -> str:
    """The table `detection` as a longtable, with a block per model and a column per dataset."""
    datasets = options.datasets
    lines = [
        r"% AUROC with its 95% interval. Bold: the highest. Star: the paired interval of the gain over the probe is",
        r"% above zero. Dagger: too few samples. Needs \usepackage{booktabs,longtable}.",
        rf"\begin{{longtable}}{{l{'c' * len(datasets)}}}",
        r"\toprule",
        " & ".join(["Method", *(title.translate(_ESCAPES) for title in datasets.values())]) + r" \\",
    ]
    for model, title in options.models.items():
        rows = detection[detection.model == model]
        rows = rows.assign(top=rows.auroc == rows.groupby("dataset").auroc.transform("max"))
        heading = rf"\multicolumn{{{len(datasets) + 1}}}{{l}}{{\emph{{{title.translate(_ESCAPES)}}}}} \\"
        lines += [r"\midrule", heading]
        for method, runs in rows.groupby("method", sort=False):
            cells = map(_cell, runs.set_index("dataset").reindex(list(datasets)).itertuples())
            lines.append(" & ".join([titles[str(method)].translate(_ESCAPES), *cells]) + r" \\")
    return "\n".join([*lines, r"\bottomrule", r"\end{longtable}", ""])


def _cell(run: Any) -> str:
    if pd.isna(run.auroc):
        return "--"
    value = rf"\textbf{{{run.auroc:.1f}}}" if run.top else f"{run.auroc:.1f}"
    marks = "*" * bool(run.gain_low > 0) + r"\dagger" * bool(run.too_few)
    return value + (f"$^{{{marks}}}$" if marks else "") + rf" {{\scriptsize [{run.ci_low:.1f}, {run.ci_high:.1f}]}}"
