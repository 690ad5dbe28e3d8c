"""Each claim with its evidence: the rule, the numbers of every dataset, and what the page's chart draws."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd

from anchorprobe.report.contents import Contents, ReportedClaim
from anchorprobe.stats.estimates import ALPHA, ENOUGH_POWER
from anchorprobe.tables.claims import LOW_POWER, MIXED, NOT_RUN, SUPPORTED, TOO_FEW, Criterion
from anchorprobe.tables.describe import in_words
from anchorprobe.tables.listing import Listing
from anchorprobe.tables.wording import estimate_in, listed, models_by_conclusion, number, p_value, with_unit


@dataclass(frozen=True)
class Test:
    """A claim's own criterion, or its control."""

    rule: str
    table: Listing
    chart: dict[str, Any]


@dataclass(frozen=True)
class Judged:
    stated: ReportedClaim
    conclusions: dict[str, str]  # each with the models that have it, and what they lack
    tests: list[Test]  # none if it was not run


def judged(contents: Contents, claims: pd.DataFrame, by_dataset: pd.DataFrame) -> Iterator[Judged]:
    """From claims.csv, with the column `holds`, and claims_by_dataset.csv."""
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
                tests.append(Test(_rule(criterion, contents.fewest), table, chart))
        yield Judged(stated, models_by_conclusion(own, contents.shown.models), tests)


def _rule(test: Criterion, fewest: int) -> str:
    counted = f"Measured: {test.description}. A dataset counts if its smallest group has {fewest} independent samples."
    counted += " Where the probe has a part, its right and its wrong test answers are two of those groups."
    if test.null is None:
        return (
            f"{counted} Mixed if p < {ALPHA} on most datasets, or on one after Bonferroni's correction, while another "
            f"with a power of {ENOUGH_POWER} or more does not pass. Otherwise supported if most pass, and too few "
            "samples to tell if most pass or lack that power."
        )
    side, other = ("above", "below")[:: test.side]
    null = with_unit(f"{test.null:g}", test.unit)
    return (
        f"{counted} It passes if its interval lies wholly {side} {null}. Mixed if one passes, while another does not "
        f"and has a value {other} {null} or an interval wholly {other} the first one's. Otherwise supported if the "
        "mean over the datasets passes."
    )


def _table(test: Criterion, means: pd.DataFrame, parts: pd.DataFrame, contents: Contents) -> Listing:
    shown, rows = contents.shown, list[dict[str, str]]()
    for mean in means.itertuples():
        own = parts[parts.model == mean.model]
        for part in own.itertuples():
            rows.append(
                {"Model": shown.models[mean.model], "Dataset": shown.datasets[part.dataset]}
                | {"Test rows": number(part.n, 0), "Smallest group": number(part.smallest, 0)}
                | {"Value (95% interval)": estimate_in(part, test.unit)}
                | ({"p": p_value(part.p_value), "Power": number(part.power, 2)} if test.null is None else {})
                | dict(zip(["Result", "Why"], _result(test, part, contents.fewest), strict=True))
            )
        holds = f"; this test passes {mean.holds.replace('_', ' ')}" * (mean.holds not in ("", "not varied"))
        rows.append(
            {"Model": shown.models[mean.model], "Dataset": "mean" if len(own) else "none has this measure"}
            | {"Test rows": number(mean.n, 0), "Smallest group": ""}
            | {"Value (95% interval)": estimate_in(mean, test.unit)}
            | ({"p": "", "Power": ""} if test.null is None else {})
            | {"Result": mean.conclusion if mean.test == "paper" else mean.verdict}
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
        return "too few: left out", f"{cause}; needs {more}" if more else "it has no interval"
    if _lacks_power(part):
        return "too few to tell", f"needs {more}"
    if part.passes:
        return "passes", ""
    if not part.disagrees or test.null is None:
        return "does not pass", ""
    other_way = test.side * (part.value - test.null) < 0
    return "does not pass", "points the other way" if other_way else "falls short of one that passes"


def _lacks_power(part: Any) -> bool:
    return bool(not part.passes and part.power < ENOUGH_POWER)


def _reason(test: Criterion, mean: Any, parts: pd.DataFrame) -> str:
    if mean.verdict == MIXED:
        passing, failing = (
            listed(parts.title[parts[name].astype(bool)], "datasets") for name in ("passes", "disagrees")
        )
        return f"it passes on {passing}, and clearly not on {failing}"
    if mean.verdict in (TOO_FEW, LOW_POWER):
        return f"needs {in_words(mean.more_questions)}" * bool(pd.notna(mean.more_questions))
    if test.null is None:
        return f"{mean.datasets_passed} of {mean.datasets} datasets pass"
    return "the mean passes" if mean.verdict == SUPPORTED else "the mean does not pass"


def _chart(test: Criterion, means: pd.DataFrame, parts: pd.DataFrame, contents: Contents) -> dict[str, Any]:
    """The quantity that is judged: p-values, or else values with their intervals."""
    weak = [part.too_few or _lacks_power(part) for part in parts.itertuples()]
    rows = parts.assign(row=parts.dataset.map(contents.shown.datasets), mean=False, too_few=weak)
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
