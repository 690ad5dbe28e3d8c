"""What an audit found, in the few sentences with which its page begins and which the command prints."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from anchorprobe.audit.methods import Method
from anchorprobe.audit.metrics import MOST_SUBSETS, numbered
from anchorprobe.audit.rows import Rows
from anchorprobe.stats.measures import WHOLE
from anchorprobe.tables.describe import FEW_TEST_ROWS
from anchorprobe.tables.wording import estimate_in, number


@dataclass(frozen=True)
class Audit:
    rows: Rows
    groups: int
    methods: Sequence[Method]
    metrics: pd.DataFrame

    def figure(self, method: str, measure: str, subset: str = WHOLE) -> Any:
        """That row of the metrics, or None if it has no value."""
        return self._figures.get((method, measure, subset))

    @cached_property
    def within(self) -> list[str]:
        return list(numbered(self.rows.by))

    @cached_property
    def judged(self) -> list[Method]:
        return [one for one in self.methods if not one.is_baseline]

    @cached_property
    def _figures(self) -> dict[tuple[str, str, str], Any]:
        return {(row.method, row.measure, row.subset): row for row in self.metrics.dropna(subset="value").itertuples()}


def summary(audit: Audit) -> str:
    wrong, reasons = audit.rows.wrong, audit.rows.left_out.items()
    left_out = ", ".join(f"{count:,} {reason}" for reason, count in reasons)
    said = f"{len(wrong):,} answers in {audit.groups:,} groups, of which {wrong.sum():,} are wrong."
    if graded := audit.rows.table.graded.sum():
        said += f" {graded:,} were graded by rule against their gold answers."
    return said + f" Left out: {left_out}." * bool(left_out)


def findings(audit: Audit) -> Iterator[str]:
    """For each method that is judged: its AUROC beside the strongest baseline's and within columns, F1 and promise."""
    baselines = [row for one in audit.methods if one.is_baseline and (row := audit.figure(one.name, "auroc"))]
    best = max(baselines, key=lambda row: row.value, default=None)
    for place, name in enumerate(one.name for one in audit.judged):
        auroc = audit.figure(name, "auroc")
        said = [f"{name} has an AUROC of {estimate_in(auroc)}." if auroc else f"{name} has no AUROC."]
        if best and (gain := audit.figure(name, f"auroc_over_{best.method}")):
            verdict = "beats" if gain.ci_low > 0 else "loses to" if gain.ci_high < 0 else "is not shown to beat"
            said.append(
                f"It {verdict} the strongest baseline, {best.method}, which has {number(best.value)}: the paired "
                f"difference is {estimate_in(gain)}."
            )
        for column in audit.within:
            if within := audit.figure(name, f"auroc_within_{column}"):
                alone = audit.figure(f"{column}_alone", "auroc")
                beside = f", and {column} alone gives {number(alone.value)}" if alone else ""
                said.append(f"Within each {column} it has {estimate_in(within)}{beside}.")
        for measure, kind in [("f1_answers", "answers"), ("f1_characters", "characters")]:
            if f1 := audit.figure(name, measure):
                gains = (audit.figure(name, f"{measure}_over_{other.name}") for other in audit.judged[place + 1 :])
                beside = "".join(f"; minus that of {gain.over}, {estimate_in(gain)}" for gain in gains if gain)
                said.append(f"Its F1 of {kind} is {estimate_in(f1)}{beside}.")
        if promise := audit.figure(name, "promised_risk"):
            accepted, errors = audit.figure(name, "accepted_at_risk"), audit.figure(name, "error_rate_at_risk")
            wrong = f", and {estimate_in(errors, '%')} of those are wrong" if errors else ""
            said.append(f"At a risk of {promise.value:g}% it accepts {estimate_in(accepted, '%')} of the rows{wrong}.")
        yield " ".join(said)


def cautions(audit: Audit) -> Iterator[str]:
    """What a reader should know before trusting the figures."""
    wrong, whole = audit.rows.wrong, audit.metrics[audit.metrics.subset == WHOLE]
    yield from audit.rows.warnings
    if wrong.all() or not wrong.any():
        yield f"All answers are {'wrong' if wrong.any() else 'right'}, so there is no AUROC. Add the other kind."
    elif (smallest := whole.smallest[whole.measure == "auroc"].max()) < FEW_TEST_ROWS:
        yield (
            f"Only {smallest:.0f} groups have answers of the rarer kind, right or wrong. With fewer than "
            f"{FEW_TEST_ROWS}, the intervals are too narrow. Add rows, or name smaller groups with --column group=NAME."
        )
    if audit.groups < 2:
        yield "All rows are one group, so there are no intervals, and nothing can be fitted out of fold."
    if not audit.rows.table.given.ne("").any():
        yield "The file has no responses, so there are no baselines of length and text."
    if audit.rows.table[["question", "subject", "context", "group"]].eq("").all(axis=None):
        yield "Nothing says which rows belong together, so all count as independent. If not, add --column group=NAME."
    for name in (name for name, values in audit.rows.by.items() if values.nunique() > MOST_SUBSETS):
        yield f"{name} has more than {MOST_SUBSETS} values, so they get no tables of their own."
    for name in (one.name for one in audit.judged):
        yield from _of_method(audit, name, whole[whole.method == name])


def _of_method(audit: Audit, name: str, own: pd.DataFrame) -> Iterator[str]:
    if (scored := audit.figure(name, "scored")).value < 100:
        yield (
            f"{name} has no prediction for {scored.n * (1 - scored.value / 100):,.0f} of the {scored.n:,} rows. Its "
            "figures are of the others, and each paired difference is of the rows that both methods have."
        )
    if name in audit.rows.rivals:
        if (auroc := audit.figure(name, "auroc")) and auroc.ci_high < 50:
            yield f"{name} is worse than chance. If a high value of its own means a right answer, add --reverse {name}."
        if "spans" in audit.rows.rivals[name] and not audit.rows.are_marked:
            yield f"The file has no marked spans, so those of {name} are not compared by character."
    for row in own[own.measure.str.startswith("note_")].itertuples():
        yield f"{name} gives {number(row.value)}% of the rows the note {row.measure.removeprefix('note_')}."
    for row in audit.metrics.query("method == @name and measure == 'error_rate_at_risk'").itertuples():
        if row.ci_low > (promise := audit.figure(name, "promised_risk").value):
            where = "these rows" if row.subset == WHOLE else f"the rows with {row.subset}"
            yield (
                f"On {where}, {estimate_in(row, '%')} of the answers that {name} accepts are wrong, which is more "
                f"than the promised {promise:g}%. Use `calibrate` with other rows of this kind."
            )
