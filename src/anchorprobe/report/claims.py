"""Each claim with its evidence: the rule, the numbers of every dataset, and what the page's chart draws."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd

from anchorprobe.report.contents import Contents, ReportedClaim
from anchorprobe.report.tables import Table
from anchorprobe.report.wording import estimate_in, models_by_verdict, number, p_value, with_unit
from anchorprobe.tables.claims import ALPHA, ENOUGH_POWER, NOT_RUN, Criterion


@dataclass(frozen=True)
class Test:
    """A claim's own criterion, or its control."""

    verdicts: dict[str, str]  # each with the models that have it
    rule: str
    table: Table
    chart: dict[str, Any]


@dataclass(frozen=True)
class Judged:
    stated: ReportedClaim
    tests: list[Test]  # none if it was not run


def judged(contents: Contents, claims: pd.DataFrame, by_dataset: pd.DataFrame) -> Iterator[Judged]:
    """From claims.csv, with the column `holds`, and claims_by_dataset.csv."""
    for stated in contents.claims:
        tests = []
        for kind, criterion in [("paper", stated.claim.criterion), ("control", stated.claim.control)]:
            means, parts = (t[(t.claim == stated.claim.name) & (t.test == kind)] for t in (claims, by_dataset))
            if criterion and means.verdict.ne(NOT_RUN).any():
                verdicts = models_by_verdict(means, contents.shown.models)
                table, chart = _table(criterion, means, parts, contents), _chart(criterion, means, parts, contents)
                tests.append(Test(verdicts, _rule(criterion), table, chart))
        yield Judged(stated, tests)


def _rule(test: Criterion) -> str:
    if test.null is None:
        return (
            f"Measured: {test.description}. Supported if its test gives p < {ALPHA} on most datasets. A test with a "
            f"power under {ENOUGH_POWER} cannot count against it."
        )
    return (
        f"Measured: {test.description}. Supported if the interval of the mean over the datasets lies wholly "
        f"{'above' if test.side > 0 else 'below'} {with_unit(f'{test.null:g}', test.unit)}."
    )


def _table(test: Criterion, means: pd.DataFrame, parts: pd.DataFrame, contents: Contents) -> Table:
    shown, rows = contents.shown, list[dict[str, str]]()
    for mean in means.itertuples():
        own, holds = parts[parts.model == mean.model], mean.holds not in ("", "not varied")
        for part in own.itertuples():
            rows.append(
                {"Model": shown.models[mean.model], "Dataset": shown.datasets[part.dataset]}
                | {"Samples": number(part.n, 0), "Value (95% interval)": estimate_in(part, test.unit)}
                | ({"p": p_value(part.p_value), "Power": number(part.power, 2)} if test.null is None else {})
                | {"Result": "too few: left out" if part.too_few else "passes" if part.passes else "does not pass"}
            )
        rows.append(
            {"Model": shown.models[mean.model], "Dataset": "mean" if len(own) else "none has this measure"}
            | {"Samples": number(mean.n, 0), "Value (95% interval)": estimate_in(mean, test.unit)}
            | ({"p": "", "Power": ""} if test.null is None else {})
            | {"Result": mean.verdict + f"; supported {mean.holds.replace('_', ' ')}" * holds}
        )
    return Table.of(rows)


def _chart(test: Criterion, means: pd.DataFrame, parts: pd.DataFrame, contents: Contents) -> dict[str, Any]:
    """The quantity that is judged: p-values, or else values with their intervals."""
    rows = parts.assign(row=parts.dataset.map(contents.shown.datasets), mean=False)
    if test.null is None:
        rows = rows.assign(value=rows.p_value, ci_low=None, ci_high=None)
    else:
        rows = pd.concat([rows, means[means.datasets > 1].assign(row="(mean)", mean=True, too_few=False)])
    rows = rows.dropna(subset="value")[["model", "row", "value", "ci_low", "ci_high", "too_few", "mean"]]
    unit = f", {test.unit}" * (test.unit not in test.description)
    return {
        "label": "p-value" if test.null is None else test.description + unit,
        "null": ALPHA if test.null is None else test.null,
        "log": test.null is None,
        "rows": rows.astype(object).where(rows.notna(), None).to_dict("records"),
    }
