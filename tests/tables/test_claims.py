"""Every claim and control, judged on simulated samples by its own estimates: with the effect, and without it."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from anchorprobe.config.paths import RunPaths
from anchorprobe.errors import AnchorprobeError
from anchorprobe.stats.estimates import Estimate
from anchorprobe.study.registry import DETECTION, load_registry
from anchorprobe.tables import detection
from anchorprobe.tables.claims import MAIN, Claim, Criterion, claims_by_dataset, judge_claims, main_effects
from anchorprobe.tables.describe import describe_verdicts
from anchorprobe.tables.paired import differences
from anchorprobe.tables.results import Results
from anchorprobe.tables.robustness import holds
from anchorprobe.tables.rows import row, study_table

N = 400
IDS = pd.Index(map(str, range(N)), name="id")
REGISTRY = load_registry()


def frame(**columns):
    return pd.DataFrame({"layer": 0, **columns}, IDS)


def simulated(table, effect, dataset="d", fragile=False, tested=None):
    """The rows of a table, from samples in which all that is claimed holds if `effect` is 1, and nothing if it is 0."""
    draw = np.random.default_rng(4)

    def noise():
        return draw.normal(size=N)

    def chance(p):
        return draw.random(N) < p

    before = 2 * noise() - 1
    after = 1 + (chance(0.5) if effect else 0.5) * (before - 1) + 0.3 * noise()
    if table == "wordings" and effect:  # both wordings of a fact keep the same share
        after = 1 + chance(0.5)[::2].repeat(2) * (before - 1) + 0.3 * noise()
    elif table == "wordings":
        after = 1 + chance(0.5) * (before - 1) + 0.3 * noise()
    q = (before > 0) != (after > 0)
    correct = chance(expit(effect * (2 * q - before - 2)))

    def cut(condition, flips):
        logits = {"logit_before": before, "logit_after": after, "p_before": expit(before), "delta_p": after - before}
        flags = {"flipped": flips, "anchor": np.where(flips, "Q", "A"), "said_right": before <= 0, "matched": True}
        return frame(condition=condition, correct=correct, **logits, **flags)

    def swapped(condition, extra):
        return frame(condition=condition, matched=True, flipped=chance(0.1 + 0.4 * fragile * q + extra))

    def salient(target):
        values = np.abs(1 + 0.3 * noise() + 2 * effect * chance(0.4))
        return frame(target=target, saliency=values, sensitivity=values)

    def part(condition, extra):
        return frame(condition=condition, flipped=(np.arange(N) % 10 == 0) | chance(effect * extra))

    parts = {"subject": 0.5, "subject_control": 0, "property": 0.2, "property_control": 0}
    measured = {
        "patching": pd.concat([swapped("question", effect * (0.1 + 0.3 * q)), swapped("random", 0)]),
        "answer_only": frame(delta_p=10 * (noise() - effect * q)),
        "saliency": pd.concat([salient("answer"), salient("later")]),
        "knowledge_boundary": frame(refused=chance(0.5 - 0.3 * effect * q)),
        "self_awareness": frame(p_q_anchored=expit(noise() + 4 * effect * q)),
    }
    measured["subject_property"] = pd.concat(part(*one) for one in parts.items())
    if table == "reasoning":  # without an effect, a cut does just what its control does
        sound, lost = expit(2.0 * ~correct + noise()), expit(noise())
        measured[table] = pd.concat(
            frame(
                condition=name,
                group=group,
                p_before=sound,
                p_after=lost if acts else sound,
                delta_p=0.0,
                flipped=chance(acts / 2),
            )
            for name in ("question", "reasoning")
            for group, acts in [("cut", effect), ("control", 0)]
        )
    tokens = {
        "correct": correct,
        "input_ids": [[0, 0, n] for n in range(N)],
        "prompt_length": 2,
        "answer_tokens": [[2]] * N,
    }
    tokens |= {"question_tokens": [[0]] * N, "control_tokens": [[1]] * N, "response": IDS, "gold": [["x"]] * N}
    tokens |= {"subject_tokens": [[0]] * N, "property_tokens": [[0]] * N}
    tokens["subject"] = [str(n // 2 if table == "wordings" else n) for n in range(N)]
    names = ["probe", "mop_blind", "mop", "pr_blind", "pr"]
    listed = [detection.ComparedMethod(name, name, False, name in ("mop", "pr"), f"{name}_blind") for name in names]
    results = detection.Scores(RunPaths(Path("m", dataset)), "mlp", "answer_last", methods=listed)
    vars(results).update(
        layer=0,
        all_samples=frame(group=IDS),
        knockout=pd.concat([cut("question", q), cut("random", chance(q.mean() * (1 - 0.8 * effect)))]),
        samples=frame(popularity=10 ** (3 + 0.5 * noise() + effect * q), **tokens),
        measured=measured.get(table),
        by_method={name: (noise() + ~correct * (1 + effect * (name in ("mop", "pr"))))[None] for name in names},
    )
    if tested:
        vars(results).update(probe_tested_on=tested)
    estimates = {MAIN: main_effects, DETECTION: detection.pathways}.get(table) or REGISTRY.experiments[table].estimates
    return study_table(estimates, [results], 20)


def verdicts(table, rows):
    claims = [(name, claim) for name, claim in REGISTRY.claims() if name == table]
    return judge_claims(claims, {table: rows}, ["m"]).set_index(["claim", "test"]).verdict


CAUSAL = ["behaviour", "steering", "erasure", "tracing"]  # test_causal.py does the same for these


@pytest.mark.parametrize("table", dict.fromkeys(name for name, _ in REGISTRY.claims() if name not in CAUSAL))
def test_every_verdict_comes_out_both_ways(table):
    assert set(verdicts(table, simulated(table, 1))) == {"supported"}
    assert set(verdicts(table, simulated(table, 0))) == {"not supported"}


@pytest.mark.parametrize("table", [MAIN, "patching", "subject_property", DETECTION])
def test_no_claim_is_decided_by_a_probe_that_is_too_small_for_its_own(table):
    claims = [(name, claim) for name, claim in REGISTRY.claims() if name == table]
    judged = judge_claims(claims, {table: simulated(table, 1, tested=4)}, ["m"])
    assert set(judged.conclusion) == {"too few samples"} and set(judged.more_questions) == {4 * N}


@pytest.mark.parametrize("table", dict.fromkeys(name for name, _ in REGISTRY.claims()))
def test_an_experiment_that_measured_nothing_has_too_few_samples(table):
    assert set(verdicts(table, study_table(main_effects, [], 20))) == {"too few samples"}


def test_a_claim_that_picks_rows_by_an_unknown_column_is_refused():
    claim = Claim("own", "It holds", Criterion("AUROC", {"measure": "auroc", "conditon": "question"}))
    with pytest.raises(AnchorprobeError, match="picks rows by 'conditon'"):
        judge_claims([(MAIN, claim)], {MAIN: simulated(MAIN, 1)}, ["m"])


def test_verdicts_that_any_swap_flips_are_no_evidence_for_patching():
    rows = simulated("patching", 0, fragile=True)
    raw = rows.query("measure == 'flip_rate' and condition == 'question' and group == 'Q-A'")
    assert (raw.ci_low > 20).all() and set(verdicts("patching", rows)) == {"not supported"}


@pytest.mark.parametrize(
    ("tests", "verdict"),
    [
        ([(0.01, 0.2)], "supported"),
        ([(0.5, 0.9)], "not supported"),
        ([(0.5, 0.4)], "too few samples to tell"),
        ([(0.01, 0.4), (0.5, 0.4), (0.5, 0.4)], "too few samples to tell"),
        ([(0.01, 1), (0.5, 0.9), (0.5, 0.9), (0.5, 0.1)], "mixed"),
        ([(0.04, 1), (0.5, 0.9), (0.5, 0.9), (0.5, 0.1)], "not supported"),
        ([(0.01, 1), (0.01, 1), (0.5, 0.9)], "mixed"),
        ([(0.01, 1), (0.01, 1), (0.5, 0.4)], "supported"),
    ],
)
def test_a_test_without_power_refutes_nothing(tests, verdict):
    rows = pd.DataFrame(tests, columns=["p_value", "power"]).rename_axis("dataset").reset_index()
    rows = rows.assign(model="m", measure="two_pathways", condition="question", answers="study", subset="all")
    rows = rows.assign(group="all", best=True, too_few=False, n=99, value=50, ci_low=40, ci_high=60)
    assert verdicts("bimodality", rows)["two_groups", "paper"] == verdict


@pytest.mark.parametrize("side", [1, -1])
@pytest.mark.parametrize(
    ("found", "verdict"),
    [
        ([(-12.1, 20), (43.9, 10)], "mixed"),
        ([(0.2, 2), (12, 4)], "mixed"),
        ([(5, 6), (12, 4)], "supported"),
        ([(4, 2), (40, 4)], "supported"),
        ([(-5, 2), (1, 4)], "not supported"),
    ],
)
def test_datasets_that_disagree_make_a_verdict_mixed(found, verdict, side):
    rows = pd.DataFrame(found, columns=["value", "margin"]).rename_axis("dataset").reset_index()
    rows = rows.assign(model="m", answers="study", subset="all", group="all", best=True, too_few=False, n=99)
    rows = rows.eval(f"value = {side} * value").eval("ci_low = value - margin").eval("ci_high = value + margin")
    given = [("t", Claim("c", "It is so", Criterion("it", {}, side=side)))], {"t": rows}, ["m"]
    assert judge_claims(*given).verdict.item() == verdict
    assert list(claims_by_dataset(*given).passes) == [value > margin for value, margin in found]


@pytest.mark.parametrize(
    ("control", "conclusion"),
    [
        ({}, "supported"),
        ({"ci_low": -1}, "supported, but its control failed"),
        ({"too_few": True, "more_questions": 700}, "supported, but its control is untested"),
    ],
)
def test_a_claim_is_plainly_supported_only_with_its_control(control, conclusion):
    own = {"model": "m", "dataset": "d", "answers": "study", "subset": "all", "group": "all", "best": True}
    own |= {"too_few": False, "n": 99, "value": 5, "ci_low": 1, "ci_high": 9}
    rows, criterion = pd.DataFrame([own, own | {"subset": "probe_said_right"} | control]), Criterion("it", {})
    judged = judge_claims(
        [("t", Claim("c", "It is so", criterion, criterion.with_verdict_fixed()))], {"t": rows}, ["m"]
    )
    assert judged.verdict[0] == "supported" and set(judged.conclusion) == {conclusion}
    lacking = " (about 700 more questions)" * ("more_questions" in control)
    assert describe_verdicts(judged).endswith(f"It is so: {conclusion}{lacking}")


def test_too_few_says_how_many_more_questions_would_do():
    def estimates(results):
        return [
            row("m", Estimate(90, smallest, 1, 0, 2), **more)
            for smallest, more in [(5, {}), (20, {}), (30, {"needed": 135})]
        ]

    results = Results(RunPaths(Path("m", "d")), "mlp", "final")
    vars(results).update(layer=0, all_samples=frame(group=IDS), probe_tested_on=100)
    np.testing.assert_array_equal(study_table(estimates, [results], 20).more_questions, [3 * N, np.nan, N / 2])


@pytest.mark.parametrize("better", [0, 0.4])
def test_models_are_compared_on_the_questions_that_they_share(better):
    draw, runs = np.random.default_rng(1), []
    hard, signal = draw.random(N), draw.normal(size=N)
    for model, gain, kept in [("large", better, slice(None)), ("small", 0, slice(40, None))]:
        correct = hard + 0.03 * draw.normal(size=N) < 0.4 + gain / 5
        logit = signal + 0.1 * draw.normal(size=N) + (1 + gain) * ~correct
        rows = frame(correct=correct, logit_before=logit, flipped=logit < 0, matched=True)[kept]
        runs.append(results := Results(RunPaths(Path(model, "d")), "mlp", "final"))
        knockout = pd.concat([rows.assign(condition="question"), rows.assign(condition="random", flipped=False)])
        vars(results).update(layer=0, all_samples=frame(group=IDS), knockout=knockout)
    found = pd.DataFrame(differences(*runs)).set_index("measure")
    large, small = (roc_auc_score(~run.best.correct[IDS[40:]], run.best.logit_before[IDS[40:]]) for run in runs)
    assert set(found.n) == {N - 40} and found.value.auroc == pytest.approx(100 * (large - small))
    assert list(found.ci_low[["accuracy", "auroc"]] > 0) == [bool(better)] * 2
    assert found.ci_high.auroc - found.ci_low.auroc < 6  # each one's own interval is about 10 wide


def test_samples_that_the_cut_leaves_alike_count_once():
    draw = np.random.default_rng(0)
    answers = np.where(draw.random(N) < 0.3, 0, draw.permutation(N) + 1)  # one answer is frequent
    after = np.where(answers, draw.normal(size=N), 2)
    before = after + draw.normal(size=N)
    knockout = frame(condition="question", logit_before=before, logit_after=after, delta_p=0.0, said_right=False)
    results = Results(RunPaths(Path("m", "d")), "mlp", "answer_last")
    samples = frame(input_ids=[[n, answer] for n, answer in enumerate(answers)], prompt_length=1)
    vars(results).update(layer=0, knockout=knockout, samples=samples.assign(question_tokens=[[0]] * N))
    vars(results).update(all_samples=frame(group=IDS), probe_tested_on=100)
    results.samples["answer_tokens"], results.samples["gold"] = [[1]] * N, [[]] * N
    results.samples[["subject", "response"]] = ""
    rows = study_table(REGISTRY.experiments["bimodality"].estimates, [results], 20)
    tested = rows.query("measure == 'two_pathways' and subset == 'all'").iloc[0]
    assert tested.n == len(set(answers)) and tested.p_value > 0.05


@pytest.mark.parametrize(
    ("found", "words"),
    [
        ("yyy", "under all 3 set-ups"),
        ("nn?", "under none of the 3 set-ups"),
        ("yn?", "only under study"),
        ("ny-", "only under plain"),
        ("yy?", "except under resid"),
        ("y--", "not varied"),
    ],
)
def test_a_finding_says_how_far_it_holds(found, words):
    meaning = {"y": "supported", "n": "not supported", "?": "too few samples", "-": "not run"}
    assert holds(pd.DataFrame({"setup": ["study", "plain", "resid"], "verdict": [*map(meaning.get, found)]})) == words


def test_the_mean_over_runs_is_no_surer_for_asking_the_same_questions_again():
    draw = np.random.default_rng(0)
    wrong = draw.random(N) < 0.5
    scores = {name: expit(wrong + draw.normal(size=N))[None] for name in detection.RIVALS.values()}
    compared = pd.DataFrame({"method": list(scores), "auprc": 0, "ece": 0})
    compared["auroc"] = [100 * roc_auc_score(wrong, p[0]) for p in scores.values()]

    def width(*prefixes):
        runs = [detection.Scores(RunPaths(Path(str(number), "d")), "mlp", "final") for number in range(len(prefixes))]
        for run, prefix in zip(runs, prefixes, strict=True):
            vars(run).update(layer=0, by_layer={0: frame(correct=~wrong)}, by_method=scores)
            vars(run).update(samples=frame(group=prefix + IDS))
        means = detection.mean_over_runs(runs, compared).set_index("method")
        assert means.gain_token_min.probe == pytest.approx(means.auroc.probe - means.auroc.token_min)
        np.testing.assert_allclose(means.auroc, compared.auroc)
        assert set(means.best_rival) == {means.auroc.idxmax()}  # none of these is ours
        return means.gain_high.token_min - means.gain_low.token_min

    assert width(*"aaaa") == pytest.approx(width("a")) == pytest.approx(2 * width(*"abcd"), rel=0.15)
