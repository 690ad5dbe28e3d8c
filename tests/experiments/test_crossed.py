"""Crossed pairs: probes that are planted to read one thing, and the swaps themselves."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from anchorprobe.config.paths import RunPaths
from anchorprobe.experiments.crossed import estimates
from anchorprobe.knockout.crossing import kinds_of_answer, swaps
from anchorprobe.stats.crossed import split_logits
from anchorprobe.tables.results import Results
from anchorprobe.tables.rows import study_table

N = 150


def made_up_samples(draw):
    """Three relations of unequal difficulty. Right answers are to easier questions, and are the rarer answers."""
    relation = np.arange(N) % 3
    correct = draw.random(N) < 0.2 + 0.25 * relation
    answer = 100 * relation + np.where(correct, draw.integers(10, 40, N), draw.integers(0, 20, N))
    ids = list(map(str, range(N)))
    columns = {"id": ids, "group": ids, "question": "Which?", "property": relation.astype(str), "correct": correct}
    columns |= {"response": [f"w{one}" for one in answer], "answer": answer, "hardness": draw.normal(size=N) - correct}
    columns["gold"] = [
        [f"w{one if right else 100 * own + 39}"] for one, right, own in zip(answer, correct, relation, strict=True)
    ]
    columns |= {"input_ids": [[0, one] for one in answer], "prompt_length": 1, "answer_tokens": [[1]] * N}
    return pd.DataFrame(columns)


def table(question, answer, match, seed=0, noise=0.05):
    draw = np.random.default_rng(seed)
    samples = made_up_samples(draw)
    rows = [
        {"id": sample.id, "donor": donor.id, "layer": 0}
        | {"logit": question * sample.hardness - answer * donor.answer / 15 - match * (donor.response in sample.gold)}
        for sample, donors in swaps(samples, 6, True, None)
        for donor in [sample, *donors]
    ]
    measured = pd.DataFrame(rows).set_index("id")
    measured["logit"] += noise * draw.normal(size=len(rows))
    results, samples = Results(RunPaths(Path("m", "d")), "mlp", "answer_last"), samples.set_index("id")
    vars(results).update(layer=0, samples=samples, all_samples=samples, measured=measured, probe_tested_on=100)
    return study_table(estimates, [results], 20).query("measure == 'share'").set_index("group")


@pytest.mark.parametrize("read", ["question", "answer", "match"])
def test_a_probe_that_reads_one_thing_comes_out_as_that(read):
    shares = table(**{name: name == read for name in ("question", "answer", "match")})
    assert shares.value.sum() == pytest.approx(100) and not shares.too_few.any()
    assert shares.ci_low[read] > 92 and shares.drop(read)[["ci_low", "ci_high"]].abs().max(axis=None) < 8


def test_the_intervals_hold_the_shares_of_a_probe_that_reads_all_three():
    found = pd.concat([table(1, 1, 1, seed, noise=0.3) for seed in range(20)])
    truth = found.groupby("group").value.transform("mean")
    assert truth.between(28, 38).all() and truth.between(found.ci_low, found.ci_high).mean() > 0.87


def test_the_shares_of_a_probe_that_reads_nothing_have_no_interval():
    assert table(0, 0, 0).ci_low.isna().all()


def test_the_fit_is_least_squares():
    draw = np.random.default_rng(0)
    questions, answers, own = draw.integers(12, size=90), draw.integers(7, size=90), draw.integers(7, size=12)
    logits, own_logits = draw.normal(size=(90, 2)), draw.normal(size=(12, 2))
    effects = np.linalg.lstsq(np.hstack([np.eye(12)[questions], np.eye(7)[answers]]), logits)[0]
    parts, sets = split_logits(questions, answers, logits, own, own_logits)
    np.testing.assert_allclose(parts[2], own_logits - effects[:12] - effects[12 + own], atol=1e-9)
    assert set(sets) == {0} and split_logits(questions, answers, logits, own * 0 + 7, own_logits)[1].max() == -1


def test_swaps_stay_in_their_relation_and_are_never_right_by_chance():
    samples = made_up_samples(np.random.default_rng(0)).assign(group=np.arange(N) // 6)
    found = list(swaps(samples, 30, True, None))
    assert len(found) == N and any(sample.gold[0] in set(samples.response) for sample, _ in found if not sample.correct)
    for sample, donors in found:
        answers = [donor.response for donor in donors]
        assert len(set(answers) - {sample.response, *sample.gold}) == len(answers) > 5
        assert all(donor.property == sample.property and donor.group != sample.group for donor in donors)


def test_without_a_relation_answers_are_swapped_within_their_type():
    asked = [
        ("Who wrote it?", "Ann"),
        ("Where is it?", "Rome"),
        ("Who won?", "Bo"),
        ("When?", "1901"),
        ("What?", "tin"),
    ]
    kinds = kinds_of_answer(pd.DataFrame(asked, columns=["question", "response"]).assign(property=""))
    assert list(pd.factorize(kinds)[0]) == [0, 1, 0, 2, 3]
