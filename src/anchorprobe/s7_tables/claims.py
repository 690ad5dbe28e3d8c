"""The paper's claims, and the fixed rule that says whether a model's results support each."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import pandas as pd

from anchorprobe.s7_tables.estimates import Estimate, combine

MAIN = "main"  # the table of `evidence.main_effects`
SUPPORTED, NOT_SUPPORTED, TOO_FEW, NOT_RUN = "supported", "not supported", "too few samples", "not run"
_DEFAULTS = {"answers": "study", "subset": "all", "group": "all", "best": True}


class Test(NamedTuple):
    """Passed if the interval lies beyond `null` on the given side; or, without a null, if most p-values are small."""

    description: str
    table: str
    rows: dict[str, Any]
    null: float | None = 0
    side: int = 1

    def with_verdict_fixed(self) -> "Test":
        rows = self.rows | {"subset": "probe_said_right"}
        return self._replace(description="the same, among samples that the probe called right", rows=rows)


class Claim(NamedTuple):
    text: str
    test: Test
    control: Test | None = None


def _difference(text: str, description: str, table: str, measure: str, side: int = 1, **rows: str) -> Claim:
    test = Test(f"{description}, Q minus A", table, {"measure": measure, "group": "Q-A", **rows}, side=side)
    return Claim(text, test, test.with_verdict_fixed())


def _detector(text: str, method: str) -> Claim:
    rows = {"condition": method, "measure": "auroc_minus_probe"}
    blind = Test("AUROC over its pathway-blind twin", "detection_pathways", rows | {"measure": "auroc_minus_blind"})
    return Claim(text, Test("AUROC over the plain probe", "detection_pathways", rows), blind)


_DIP = Test("dip of ΔP", "bimodality", {"measure": "dip", "condition": "question"}, None)
_GATE = {"condition": "gate", "measure": "auroc"}

CLAIMS = {
    "probe": Claim("A probe tells wrong answers from right ones", Test("AUROC", MAIN, {"measure": "auroc"}, 50)),
    "knockout": Claim(
        "Cutting the key words flips more verdicts than cutting other words",
        Test("flips over the size-matched control, points", MAIN, {"measure": "excess"}),
    ),
    "two_groups": Claim("The knockout splits the samples into two groups", _DIP, _DIP.with_verdict_fixed()),
    "saliency": Claim(
        "The saliency of the key words has two peaks",
        Test("dip of saliency", "saliency", {"measure": "saliency_dip", "condition": "later"}, None),
        Test("dip without the label's factor", "saliency", {"measure": "sensitivity_dip", "condition": "later"}, None),
    ),
    "patching": _difference(
        "Patching the key words flips Q-Anchored samples more",
        "flip rate",
        "patching",
        "flip_rate",
        condition="question",
    ),
    "patching_control": Claim(
        "Patching the key words flips more verdicts than patching other words",
        Test("flips over the size-matched control, points", "patching", {"measure": "flip_rate_minus_control"}),
    ),
    "answer_only": _difference("Q-Anchored samples depend more on the question", "−ΔP", "answer_only", "minus_delta_p"),
    "accuracy": _difference("Q-Anchored answers are more often right", "accuracy", "knowledge_boundary", "accuracy"),
    "refusals": _difference(
        "Q-Anchored questions are less often refused", "refusal rate", "knowledge_boundary", "refusal_rate", side=-1
    ),
    "popularity": _difference(
        "Q-Anchored subjects are more popular", "log10 popularity", "knowledge_boundary", "log10_popularity"
    ),
    "self_awareness": Claim(
        "The activations tell which pathway a sample takes",
        Test("AUROC", "self_awareness", _GATE, 50),
        Test("AUROC over the probe's own logit", "self_awareness", _GATE | {"measure": "auroc_minus_probe_logit"}),
    ),
    "mop": _detector("A mixture of probes beats the plain probe", "mop"),
    "pr": _detector("Pathway reweighting beats the plain probe", "pr"),
}


def judge_claims(tables: Mapping[str, pd.DataFrame], models: list[str]) -> pd.DataFrame:
    """A row per claim, model and test. `tables` lacks the experiments that are switched off."""
    rows = [
        {"claim": name, "statement": claim.text, "model": model, "test": kind, "measure": test.description}
        | _judge(test, tables.get(test.table), model)
        for name, claim in CLAIMS.items()
        for model in models
        for kind, test in [("paper", claim.test), ("control", claim.control)]
        if test
    ]
    return pd.DataFrame(rows)


def _judge(test: Test, table: pd.DataFrame | None, model: str) -> dict[str, Any]:
    """The datasets whose groups are large enough weigh the same."""
    nothing = {"n": 0, "value": math.nan, "ci_low": math.nan, "ci_high": math.nan, "datasets": 0, "datasets_passed": 0}
    if table is None or not table.condition.eq(test.rows.get("condition", table.condition)).any():
        return nothing | {"verdict": NOT_RUN}
    wanted = pd.Series(_DEFAULTS | test.rows | {"model": model, "too_few": False})
    rows = table[(table[wanted.index] == wanted).all(axis=1)].dropna(subset=["ci_low", "ci_high"])
    if rows.empty:
        return nothing | {"verdict": TOO_FEW}
    parts = [Estimate(part.n, part.n, part.value, part.ci_low, part.ci_high) for part in rows.itertuples()]
    pooled = combine(parts, [1 / len(parts)] * len(parts))

    def beyond(estimate: Estimate, null: float) -> bool:
        return estimate.ci_low > null if test.side > 0 else estimate.ci_high < null

    if test.null is None:
        passed = int((rows.p_value < 0.05).sum())
        supported = 2 * passed > len(parts)
    else:
        passed, supported = sum(beyond(part, test.null) for part in parts), beyond(pooled, test.null)
    return {
        **{key: getattr(pooled, key) for key in ("n", "value", "ci_low", "ci_high")},
        **{"datasets": len(parts), "datasets_passed": passed},
        "verdict": SUPPORTED if supported else NOT_SUPPORTED,
    }
