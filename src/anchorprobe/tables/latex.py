"""The main tables for a paper. They need the packages booktabs and longtable."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from anchorprobe.config.figure import FigureSettings
from anchorprobe.tables.claims import NOT_RUN

Blocks = Iterable[tuple[str, Iterable[Sequence[str]]]]  # each with its heading, and its rows of LaTeX

MEASURES = {"accuracy": "Right", "auroc": "AUROC", "q_share": "Q-Anchored", "control_share": "Control"}
MEASURES["excess"] = "Excess"
_ESCAPES = str.maketrans(
    {char: f"\\{char}" for char in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "\n": " ", "\r": " "}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)
INTERVALS = "Test rows at the best validation layer, in percent or points, with 95% intervals."


def detection_latex(detection: pd.DataFrame, titles: Mapping[str, str], options: FigureSettings) -> str:
    """The table `detection`, with a block per model and a column per dataset."""

    def cell(run: Any) -> str:
        return _cell(run.auroc, run.ci_low, run.ci_high, run.too_few, run.top, run.gain_low > 0)

    def lines(rows: pd.DataFrame) -> Iterator[list[str]]:
        rows = rows.assign(top=rows.auroc == rows.groupby("dataset").auroc.transform("max"))
        for method, runs in rows.groupby("method", sort=False):
            cells = map(cell, runs.set_index("dataset").reindex(list(options.datasets)).itertuples())
            yield [_text(titles[str(method)]), *cells]

    note = "AUROC with its 95% interval. Bold: the highest. Star: its paired gain over the probe is above zero."
    blocks = ((title, lines(detection[detection.model == model])) for model, title in options.models.items())
    return longtable(note, ["Method", *options.datasets.values()], blocks)


def summary_latex(estimates: pd.DataFrame, options: FigureSettings) -> str:
    """From a table of estimates that has MEASURES."""
    return by_run(estimates, "measure", MEASURES, options, f"{INTERVALS} The excess is on size-matched rows.")


def claims_latex(claims: pd.DataFrame, options: FigureSettings) -> str:
    judged = claims[(claims.test == "paper") & (claims.verdict != NOT_RUN)]
    blocks = (
        (
            title,
            (
                [_text(row.statement), _estimate(row), row.conclusion]
                for row in judged[judged.model == model].itertuples()
            ),
        )
        for model, title in options.models.items()
    )
    columns = r"p{0.42\linewidth}cp{0.24\linewidth}"
    return longtable(
        "Means over the datasets. claims.csv names each measure.", ["Claim", "Value", "Conclusion"], blocks, columns
    )


def by_run(table: pd.DataFrame, key: str, columns: Mapping[str, str], options: FigureSettings, note: str) -> str:
    blocks = (
        (title, by_dataset(table[table.model == model], key, columns, options))
        for model, title in options.models.items()
    )
    return longtable(note, ["Dataset", *columns.values()], blocks)


def by_dataset(rows: pd.DataFrame, key: str, columns: Iterable[str], options: FigureSettings) -> Iterator[list[str]]:
    for dataset, title in options.datasets.items():
        own = rows[rows.dataset == dataset].set_index(key).reindex(list(columns))
        yield [_text(title), *map(_estimate, own.itertuples())]


def remark(text: str, columns: int) -> list[str]:
    """A row of small print across so many columns."""
    return [rf"\multicolumn{{{columns}}}{{p{{0.9\linewidth}}}}{{\scriptsize {_text(text)}}}"]


def longtable(note: str, headings: Sequence[str], blocks: Blocks, columns: str = "") -> str:
    lines = [
        f"% {note}",
        r"% Dagger: too few samples. Needs \usepackage{booktabs,longtable}.",
        rf"\begin{{longtable}}{{{columns or 'l' + 'c' * (len(headings) - 1)}}}",
        r"\toprule",
        " & ".join(map(_text, headings)) + r" \\",
    ]
    for title, rows in blocks:
        lines += [r"\midrule", rf"\multicolumn{{{len(headings)}}}{{l}}{{\emph{{{_text(title)}}}}} \\"]
        lines += [" & ".join(cells) + r" \\" for cells in rows]
    return "\n".join([*lines, r"\bottomrule", r"\end{longtable}", ""])


def _text(text: str) -> str:
    """After the end of a row, LaTeX would take a bracket or a star for an argument."""
    return "{}" * text.startswith(("[", "*")) + text.translate(_ESCAPES)


def _estimate(row: Any) -> str:
    return _cell(row.value, row.ci_low, row.ci_high, getattr(row, "too_few", False))


def _cell(value: float, low: float, high: float, too_few: bool, bold: bool = False, star: bool = False) -> str:
    if pd.isna(value):
        return "--"
    digits = 2 if max(abs(value), abs(low), abs(high)) < 2 else 1
    number, start, end = (f"{one:z.{digits}f}".replace("-", "$-$") for one in (value, low, high))
    marks = "*" * bool(star) + r"\dagger" * bool(too_few)
    interval = "" if pd.isna(low) else rf" {{\scriptsize [{start}, {end}]}}"
    return (rf"\textbf{{{number}}}" if bold else number) + (f"$^{{{marks}}}$" if marks else "") + interval
