"""Claims, and the fixed rule that says whether a model's results support one."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Literal

import pandas as pd

from anchorprobe.errors import AnchorprobeError
from anchorprobe.stats.estimates import ALPHA, ENOUGH_POWER, Estimate, combine, paired_shares, ranking
from anchorprobe.tables.results import Results
from anchorprobe.tables.rows import Row, row

MAIN = "main"  # the table of `main_effects`
SUPPORTED, NOT_SUPPORTED, TOO_FEW, NOT_RUN = "supported", "not supported", "too few samples", "not run"
LOW_POWER, MIXED = "too few samples to tell", "mixed"
# What a claim that passes its own test is called, by the verdict of a control that does not pass.
QUALIFIED = {NOT_SUPPORTED: "supported, but its control failed", MIXED: "supported, but its control is mixed"}
QUALIFIED |= dict.fromkeys([TOO_FEW, LOW_POWER, NOT_RUN], "supported, but its control is untested")
SIZE_MATCHED = "the size-matched test rows, whose question has as many other tokens to cut"
_DEFAULTS = {"answers": "study", "subset": "all", "group": "all", "best": True}
_EVIDENCE = ["dataset", "n", "value", "ci_low", "ci_high", "p_value", "power", "too_few", "passes"]
_EVIDENCE += ["smallest", "more_questions", "disagrees", "probe_too_few"]


@dataclass(frozen=True)
class Criterion:
    """Picks one row per run from a table, by the column values in `rows`, and says when they pass.

    They pass if the interval of their mean lies wholly above `null` (`side` 1) or below it (-1). With `null` None,
    they pass if most of their p-values are under 0.05, and a row whose `power` is low cannot make them fail. Unless
    `rows` says otherwise, they are at the best layer, in the subset and group `all`. The report prints `unit` after
    their values.
    """

    description: str
    rows: dict[str, bool | int | float | str]
    null: float | None = 0.0
    side: Literal[1, -1] = 1
    unit: str = ""

    def with_verdict_fixed(self) -> "Criterion":
        """This criterion among the samples that the probe first called right."""
        rows = self.rows | {"subset": "probe_said_right"}
        return replace(self, description="the same, among samples that the probe called right", rows=rows)


@dataclass(frozen=True)
class Claim:
    """A statement that the report judges for each model. Its `control` gets a verdict of its own.

    If its figures are not of all test rows, `counted` tells the report's reader of which.
    """

    name: str
    text: str
    criterion: Criterion
    control: Criterion | None = None
    counted: str = ""

    @classmethod
    def q_minus_a(
        cls, name: str, text: str, description: str, measure: str, side: Literal[1, -1] = 1, **rows: str
    ) -> "Claim":
        """That a `measure` from `by_pathway` is higher for Q than for A, or lower if `side` is -1."""
        criterion = Criterion(f"{description}, Q minus A", {"measure": measure, "group": "Q-A", **rows}, side=side)
        return cls(name, text, criterion, criterion.with_verdict_fixed())

    def in_unit(self, unit: str) -> "Claim":
        control = self.control and replace(self.control, unit=unit)
        return replace(self, criterion=replace(self.criterion, unit=unit), control=control)

    def among(self, counted: str) -> "Claim":
        return replace(self, counted=counted)


Claims = Sequence[tuple[str | None, Claim]]  # each with the name of its table, or with None if it was not run
MAIN_CLAIMS = [
    Claim(
        "probe", "A probe tells wrong answers from right ones", Criterion("AUROC", {"measure": "auroc"}, 50, unit="%")
    ),
    Claim(
        "knockout",
        "Cutting the key words flips more verdicts than cutting other words",
        Criterion("flips over the size-matched control, points", {"measure": "excess"}, unit="points"),
        counted=SIZE_MATCHED,
    ),
]


def main_effects(results: Results) -> Iterator[Row]:
    """The estimates on which MAIN_CLAIMS are judged."""
    best = results.best
    control = results.knockout.query(f"condition == 'random' and layer == {results.layer}")
    yield row("auroc", ranking(~best.correct, best.p_before))
    yield row("excess", paired_shares(best.flipped[best.matched], control.flipped[control.matched]))


def judge_claims(claims: Claims, tables: Mapping[str, pd.DataFrame], models: Sequence[str]) -> pd.DataFrame:
    """A row per claim, model and criterion. `verdict` is that criterion's, and `conclusion` the whole claim's."""
    judged = pd.DataFrame(
        keys | {"measure": criterion.description} | _judge(criterion, rows)
        for keys, criterion, rows in _cases(claims, tables, models)
    )
    verdicts = judged.set_index(["claim", "model", "test"]).verdict.to_dict()

    def conclusion(claim: str, model: str) -> str:
        own, control = verdicts[claim, model, "paper"], verdicts.get((claim, model, "control"), SUPPORTED)
        return QUALIFIED.get(control, own) if own == SUPPORTED else own

    return judged.assign(conclusion=list(map(conclusion, judged.claim, judged.model)))


def claims_by_dataset(claims: Claims, tables: Mapping[str, pd.DataFrame], models: Sequence[str]) -> pd.DataFrame:
    """The rows on which `judge_claims` rests. `passes` says whether a dataset alone would support the claim,
    and `disagrees` marks one that speaks against another which does.
    """
    found = [
        keys | own
        for keys, _, rows in _cases(claims, tables, models)
        for own in ([] if rows is None else rows.to_dict("records"))
    ]
    return pd.DataFrame(found, columns=["claim", "model", "test", *_EVIDENCE])


def _cases(
    claims: Claims, tables: Mapping[str, pd.DataFrame], models: Sequence[str]
) -> Iterator[tuple[Row, Criterion, pd.DataFrame | None]]:
    for (table, claim), model in product(claims, models):
        for kind, criterion in [("paper", claim.criterion), ("control", claim.control)]:
            if criterion:
                keys: Row = {"claim": claim.name, "statement": claim.text, "model": model, "test": kind}
                yield keys, criterion, _evidence(claim.name, criterion, tables[table], model) if table else None


def _evidence(name: str, test: Criterion, table: pd.DataFrame, model: str) -> pd.DataFrame:
    wanted = pd.Series(_DEFAULTS | test.rows | {"model": model})
    if len(table) and (unknown := set(wanted.index).difference(table)):  # without rows, it has only the usual columns
        raise AnchorprobeError(f"The claim {name} picks rows by {min(unknown)!r}, which its table lacks. Correct it.")
    rows = table[(table.reindex(columns=wanted.index) == wanted).all(axis=1)].reindex(columns=_EVIDENCE)
    if rows.dataset.duplicated().any():
        raise AnchorprobeError(
            f"The claim {name} picks several rows of one run, which would count as independent. Add the column that "
            "tells them apart, such as `condition`, to its criterion's rows."
        )
    too_few = rows.too_few.astype(bool) | rows.ci_low.isna() | rows.ci_high.isna()
    passes = rows.p_value < ALPHA if test.null is None else _margins(test, rows)[0] > 0
    rows = rows.assign(too_few=too_few, passes=passes & ~too_few)
    return rows.assign(disagrees=_disagreeing(test, rows[~too_few]).reindex(rows.index, fill_value=False))


def _disagreeing(test: Criterion, rows: pd.DataFrame) -> pd.Series:
    """The datasets that fail where another passes: by pointing the other way or falling short, or with enough power.

    A lone small p-value among several counts only if it survives Bonferroni's correction.
    """
    if test.null is None:
        found = 2 * rows.passes.sum() > len(rows) or rows.p_value.min() < ALPHA / max(1, len(rows))
        return ~rows.passes & ~(rows.power < ENOUGH_POWER) & found
    near, value, far = _margins(test, rows)
    return ~rows.passes & ((value < 0) | (far < near.max())) & rows.passes.any()


def _margins(test: Criterion, rows: Any) -> tuple[Any, Any, Any]:
    """How far the near end of the interval, the value and the far end lie on the claimed side of no effect."""
    ends = (rows.ci_low, rows.value, rows.ci_high)[:: test.side]
    near, value, far = (test.side * (end - test.null) for end in ends)
    return near, value, far


def _judge(test: Criterion, rows: pd.DataFrame | None) -> Row:
    """The verdict on the mean over the datasets whose groups are large enough, with that mean and its interval."""
    more = math.nan if rows is None else rows.more_questions.min()  # for the dataset that is nearest to enough
    if rows is None or rows.too_few.all():
        nothing: Row = {"n": 0, "value": math.nan, "ci_low": math.nan, "ci_high": math.nan}
        verdict = NOT_RUN if rows is None else TOO_FEW
        return nothing | {"datasets": 0, "datasets_passed": 0, "verdict": verdict, "more_questions": more}
    rows = rows[~rows.too_few]
    parts = [Estimate(part.n, part.n, part.value, part.ci_low, part.ci_high) for part in rows.itertuples()]
    pooled = combine(parts, [1 / len(parts)] * len(parts))
    undecided = rows[~rows.passes & (rows.power < ENOUGH_POWER)]
    if rows.disagrees.any():
        verdict = MIXED
    elif 2 * rows.passes.sum() > len(rows) if test.null is None else _margins(test, pooled)[0] > 0:
        verdict = SUPPORTED
    else:
        open_still = test.null is None and 2 * (rows.passes.sum() + len(undecided)) > len(rows)
        verdict = LOW_POWER if open_still else NOT_SUPPORTED
    return {
        **{key: getattr(pooled, key) for key in ("n", "value", "ci_low", "ci_high")},
        **{"datasets": len(parts), "datasets_passed": int(rows.passes.sum()), "verdict": verdict},
        "more_questions": undecided.more_questions.max() if verdict == LOW_POWER else math.nan,
    }
