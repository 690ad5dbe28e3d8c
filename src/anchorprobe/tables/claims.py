"""Claims, and the fixed rule that says whether a model's results support one."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import pandas as pd

from anchorprobe.errors import AnchorprobeError
from anchorprobe.stats.estimates import Estimate, combine, paired_shares, ranking
from anchorprobe.tables.results import Results
from anchorprobe.tables.rows import Row, row

MAIN = "main"  # the table of `main_effects`
SUPPORTED, NOT_SUPPORTED, TOO_FEW, NOT_RUN = "supported", "not supported", "too few samples", "not run"
LOW_POWER = "too few samples to tell"
ENOUGH_POWER = 0.8
_DEFAULTS = {"answers": "study", "subset": "all", "group": "all", "best": True}


@dataclass(frozen=True)
class Criterion:
    """Picks one row per run from a table, by the column values in `rows`, and says when they pass.

    They pass if the interval of their mean lies wholly above `null` (`side` 1) or below it (-1). With `null` None,
    they pass if most of their p-values are under 0.05, and a row whose `power` is low cannot make them fail. Unless
    `rows` says otherwise, they are at the best layer, in the subset and group `all`.
    """

    description: str
    rows: dict[str, bool | int | float | str]
    null: float | None = 0.0
    side: Literal[1, -1] = 1

    def with_verdict_fixed(self) -> "Criterion":
        """This criterion among the samples that the probe first called right."""
        rows = self.rows | {"subset": "probe_said_right"}
        return replace(self, description="the same, among samples that the probe called right", rows=rows)


@dataclass(frozen=True)
class Claim:
    """A statement that the report judges for each model. Its `control` gets a verdict of its own."""

    name: str
    text: str
    criterion: Criterion
    control: Criterion | None = None

    @classmethod
    def q_minus_a(
        cls, name: str, text: str, description: str, measure: str, side: Literal[1, -1] = 1, **rows: str
    ) -> "Claim":
        """That a `measure` from `by_pathway` is higher for Q than for A, or lower if `side` is -1."""
        criterion = Criterion(f"{description}, Q minus A", {"measure": measure, "group": "Q-A", **rows}, side=side)
        return cls(name, text, criterion, criterion.with_verdict_fixed())


MAIN_CLAIMS = [
    Claim("probe", "A probe tells wrong answers from right ones", Criterion("AUROC", {"measure": "auroc"}, 50)),
    Claim(
        "knockout",
        "Cutting the key words flips more verdicts than cutting other words",
        Criterion("flips over the size-matched control, points", {"measure": "excess"}),
    ),
]


def main_effects(results: Results) -> Iterator[Row]:
    """The estimates on which MAIN_CLAIMS are judged."""
    best = results.best
    control = results.knockout.query(f"condition == 'random' and layer == {results.layer}")
    yield row("auroc", ranking(~best.correct, best.p_before))
    yield row("excess", paired_shares(best.flipped[best.matched], control.flipped[control.matched]))


def judge_claims(
    claims: Sequence[tuple[str | None, Claim]], tables: Mapping[str, pd.DataFrame], models: Sequence[str]
) -> pd.DataFrame:
    """A row per claim, model and criterion. Each claim comes with the name of its table, or None if not run."""
    rows = [
        {"claim": claim.name, "statement": claim.text, "model": model, "test": kind, "measure": criterion.description}
        | _judge(claim.name, criterion, tables[table] if table else None, model)
        for table, claim in claims
        for model in models
        for kind, criterion in [("paper", claim.criterion), ("control", claim.control)]
        if criterion
    ]
    return pd.DataFrame(rows)


def _judge(name: str, test: Criterion, table: pd.DataFrame | None, model: str) -> Row:
    """The verdict on the mean over the datasets whose groups are large enough, with that mean and its interval."""
    nothing: Row = {"n": 0, "value": math.nan, "ci_low": math.nan, "ci_high": math.nan}
    nothing |= {"datasets": 0, "datasets_passed": 0}
    if table is None:
        return nothing | {"verdict": NOT_RUN}
    wanted = pd.Series(_DEFAULTS | test.rows | {"model": model})
    if unknown := set(wanted.index).difference(table):
        raise AnchorprobeError(f"The claim {name} picks rows by {min(unknown)!r}, which its table lacks. Correct it.")
    rows = table[(table[wanted.index] == wanted).all(axis=1)]
    if rows.dataset.duplicated().any():
        raise AnchorprobeError(
            f"The claim {name} picks several rows of one run, which would count as independent. Add the column that "
            "tells them apart, such as `condition`, to its criterion's rows."
        )
    rows = rows[~rows.too_few.astype(bool)].dropna(subset=["ci_low", "ci_high"])
    if rows.empty:
        return nothing | {"verdict": TOO_FEW}
    parts = [Estimate(part.n, part.n, part.value, part.ci_low, part.ci_high) for part in rows.itertuples()]
    pooled = combine(parts, [1 / len(parts)] * len(parts))

    def beyond(estimate: Estimate, null: float) -> bool:
        return estimate.ci_low > null if test.side > 0 else estimate.ci_high < null

    otherwise = NOT_SUPPORTED
    if test.null is None:
        passed = int((rows.p_value < 0.05).sum())
        undecided = int(((rows.p_value >= 0.05) & (rows.get("power", 1) < ENOUGH_POWER)).sum())
        supported = 2 * passed > len(parts)
        otherwise = LOW_POWER if 2 * (passed + undecided) > len(parts) else NOT_SUPPORTED
    else:
        passed, supported = sum(beyond(part, test.null) for part in parts), beyond(pooled, test.null)
    return {
        **{key: getattr(pooled, key) for key in ("n", "value", "ci_low", "ci_high")},
        **{"datasets": len(parts), "datasets_passed": passed},
        "verdict": SUPPORTED if supported else otherwise,
    }
