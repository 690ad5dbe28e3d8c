"""Each claim with its evidence: the rule, the numbers of every dataset, and what the page's chart draws."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd

from anchorprobe.report.contents import Contents, ReportedClaim
from anchorprobe.report.rules import FAILS, LEFT_OUT, PASSES, WEAK, steps
from anchorprobe.stats.estimates import ALPHA, ENOUGH_POWER
from anchorprobe.tables.claims import MIXED, NOT_RUN, SUPPORTED, TOO_FEW, Criterion
from anchorprobe.tables.describe import in_words
from anchorprobe.tables.listing import Listing
from anchorprobe.tables.wording import estimate_in, listed, models_by_conclusion, number, p_value


@dataclass(frozen=True)
class Test:
    """A claim's own criterion, or its control."""

    measured: str
    steps: list[str]
    table: Listing
    chart: dict[str, Any]


@dataclass(frozen=True)
class Judged:
    stated: ReportedClaim
    conclusions: dict[str, str]  # each with the models that have it, and what they lack
    tests: list[Test]  # none if it was not run


def judged(contents: Contents, claims: pd.DataFrame, by_dataset: pd.DataFrame) -> Iterator[Judged]:
    """From claims.csv, with the column `holds`, and claims_by_dataset.csv, with each run's `test_rows`."""
    for stated in contents.claims:
        tests, (own, evidence) = [], (table[table.claim == stated.claim.name] for table in (claims, by_dataset))
        for kind, criterion in [("paper", stated.claim.criterion), ("control", stated.claim.control)]:
            means, parts = own[own.test == kind], evidence[evidence.test == kind]
            if criterion and means.verdict.ne(NOT_RUN).any():
                table, chart = _table(criterion, means, parts, contents), _chart(criterion, means, parts, contents)
                control = stated.claim.control or criterion  # which shares the scale if it has the same unit
                alike = (
                    evidence
                    if (control.unit, control.null) == (stated.claim.criterion.unit, stated.claim.criterion.null)
                    else parts
                )
                ends = alike[["value", "ci_low", "ci_high"]].stack().dropna()
                chart["range"] = [] if ends.empty else [ends.min(), ends.max()]
                tests.append(Test(criterion.description, steps(criterion, contents.fewest), table, chart))
        yield Judged(stated, models_by_conclusion(own, contents.shown.models), tests)


def _table(test: Criterion, means: pd.DataFrame, parts: pd.DataFrame, contents: Contents) -> Listing:
    shown, rows = contents.shown, list[dict[str, str]]()
    for mean in means.itertuples():
        own = parts[parts.model == mean.model]
        for part in own.itertuples():
            rows.append(
                {"Model": shown.models[mean.model], "Dataset": shown.datasets[part.dataset]}
                | {"Test rows": number(part.test_rows, 0), "Counted": number(part.n, 0)}
                | {"Smallest group": number(part.smallest, 0)}
                | {"Value (95% interval)": estimate_in(part, test.unit)}
                | ({"p": p_value(part.p_value), "Power": number(part.power, 2)} if test.null is None else {})
                | dict(zip(["Result", "Why"], _result(test, part, contents.fewest), strict=True))
            )
        holds = f"; this test passes {mean.holds.replace('_', ' ')}" * (mean.holds not in ("", "not varied"))
        rows.append(
            {"Model": shown.models[mean.model], "Dataset": "mean" if len(own) else "none has this measure"}
            | {"Test rows": "", "Counted": number(mean.n, 0), "Smallest group": ""}
            | {"Value (95% interval)": estimate_in(mean, test.unit)}
            | ({"p": "", "Power": ""} if test.null is None else {})
            | {"Result": mean.verdict}
            | {"Why": _reason(test, mean, own.assign(title=own.dataset.map(shown.datasets))) + holds}
        )
    return Listing.of(rows)


def _result(test: Criterion, part: Any, fewest: int) -> tuple[str, str]:
    more = in_words(part.more_questions)
    if part.too_few:
        cause = (
            f"the probe was tested on under {fewest} right or wrong answers"
            if part.probe_too_few
            else f"under {fewest}"
        )
        return LEFT_OUT, f"{cause}; needs {more}" if more else "it has no interval"
    if _lacks_power(part):
        return WEAK, f"needs {more}" * bool(more)
    if part.passes:
        return PASSES, ""
    if not part.disagrees or test.null is None:
        return FAILS, ""
    other_way = test.side * (part.value - test.null) < 0
    return FAILS, "points the other way" if other_way else "falls short of one that passes"


def _lacks_power(part: Any) -> bool:
    return bool(not part.passes and part.power < ENOUGH_POWER)


def _reason(test: Criterion, mean: Any, parts: pd.DataFrame) -> str:
    if mean.verdict == MIXED:
        passing, failing = (
            listed(parts.title[parts[name].astype(bool)], "datasets") for name in ("passes", "disagrees")
        )
        return f"it passes on {passing}, and clearly not on {failing}"
    needs = [f"needs {in_words(mean.more_questions)}"] * bool(pd.notna(mean.more_questions))
    if mean.verdict == TOO_FEW:
        return "".join(needs)
    if test.null is None:
        weak = sum(_lacks_power(part) and not part.too_few for part in parts.itertuples())
        return "; ".join([f"passing: {mean.datasets_passed} of {mean.datasets}; lacking power: {weak}", *needs])
    return "the mean passes" if mean.verdict == SUPPORTED else "the mean does not pass"


def _chart(test: Criterion, means: pd.DataFrame, parts: pd.DataFrame, contents: Contents) -> dict[str, Any]:
    """The quantity that is judged: p-values, or else values with their intervals."""
    weak = [part.too_few or _lacks_power(part) for part in parts.itertuples()]
    rows = parts.assign(row=parts.dataset.map(contents.shown.datasets), too_few=weak)
    if test.null is None:
        rows = rows.assign(value=rows.p_value, ci_low=None, ci_high=None)
    else:
        rows = pd.concat([rows, means[means.datasets > 1].assign(row="(mean)", too_few=False)])
    rows = rows.dropna(subset="value")[["model", "row", "value", "ci_low", "ci_high", "too_few", "dataset"]]
    unit = f", {test.unit}" * (test.unit not in test.description)
    return {
        "label": "p-value" if test.null is None else test.description + unit,
        "null": ALPHA if test.null is None else test.null,
        "log": test.null is None,
        "rows": rows.astype(object).where(rows.notna(), None).to_dict("records"),
    }
