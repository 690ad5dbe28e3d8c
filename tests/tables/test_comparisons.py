"""Differences between models say what else differs, and nothing is read off a probe that is too small."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from anchorprobe.config.paths import RunPaths
from anchorprobe.runtime.storage import read_csv, write_csv, write_table
from anchorprobe.study.reading import parse_study
from anchorprobe.tables.claims import MAIN
from anchorprobe.tables.gathered.differences import TABLE
from anchorprobe.tables.paired import main_measures
from anchorprobe.tables.results import Results
from anchorprobe.tables.robustness import with_small_probes
from anchorprobe.tables.rows import study_table
from anchorprobe.tables.table import Runs

N, PROBED = 200, ("mlp", "answer_last")
IDS = list(map(str, range(N)))
SHOWN = parse_study({"models": {"a": {"id": "x/A"}, "b": {"id": "x/B"}}, "datasets": {"cities": {}}}).figure()


def stored(folder, model, right=80, layer=0, c=0.1, wordings=1, excluded=0, **notes):
    """A run of N test rows, of which the first are `right`."""
    run, correct = RunPaths(folder / model / "cities"), np.arange(N) < right
    reasons = pd.array([None] * (N - excluded) + ["refusal"] * excluded, "str")
    samples = pd.DataFrame({"id": IDS, "group": (np.arange(N) // wordings).astype(str), "excluded": reasons})
    usual = {"style": "few_shot", "prompt": "Q: {question}", "dtype": "float32", "device": "cpu"}
    write_table(run.samples, samples, **usual | notes)
    logit = np.random.default_rng(0).normal(size=N) + 2 * ~correct
    rows = pd.DataFrame({"id": IDS, "layer": layer, "correct": correct, "matched": True, "logit_before": logit})
    rows = rows.assign(p_before=expit(logit))[: N - excluded]
    cuts = [rows.assign(condition="question", anchor="Q"), rows.assign(condition="random", anchor="A")]
    write_table(run.probed(*PROBED, "knockout.parquet"), pd.concat(cuts))
    write_csv(
        run.probed(*PROBED, "probes.csv"), pd.DataFrame({"layer": [0, 1], "c": c, "best": [not layer, layer > 0]})
    )
    return run


def compared(folder, budget=16, **changes):
    """The table as it is read back, its LaTeX, and its row in the report."""
    runs = Runs([stored(folder, "a"), stored(folder, "b", **changes)], [PROBED], 20, {}, {"a": 16, "b": budget})
    write_csv(folder / "table.csv", rows := TABLE.rows(runs))
    listing = TABLE.section.listing(table := read_csv(folder / "table.csv"), SHOWN)
    cells = dict(zip(listing.headings, listing.rows[0], strict=True))
    return table.set_index("measure"), TABLE.latex(rows, SHOWN), cells


@pytest.mark.parametrize(
    ("changes", "said", "changes_answers"),
    [
        ({"style": "chat", "prompt": "<user>{question}"}, "prompt (few_shot against chat)", True),
        ({"prompt": "Question: {question}"}, "prompt (both few_shot, but not the same)", True),
        ({"budget": 64}, "max_new_tokens (16 against 64)", True),
        ({"dtype": "bfloat16", "device": "cuda"}, "dtype (float32 against bfloat16); device (cpu against cuda)", True),
        ({"quantisation": "4 bits"}, "quantisation (none against 4 bits)", True),
        ({"excluded": 9}, "usable questions (200 against 191)", True),
        ({"layer": 1, "c": 10}, "best layer (0 of 2 against 1 of 2); probe's c (0.1 against 10)", False),
    ],
)
def test_a_difference_says_what_else_differs(tmp_path, changes, said, changes_answers):
    table, latex, cells = compared(tmp_path, **changes)
    assert set(table.also_differs.drop("accuracy")) == {said} == {cells["Also differs"]}
    assert (table.also_differs.accuracy == said) == changes_answers
    assert f"Also differs: {said}.".replace("_", r"\_") in latex


def test_runs_that_are_alike_get_no_remark(tmp_path):
    table, latex, cells = compared(tmp_path, right=60)
    assert table.also_differs.isna().all() and not table.too_few.any() and table.more_questions.isna().all()
    assert r"\linewidth" not in latex and not {"Also differs", "Note"} & set(cells)


def test_a_difference_is_too_small_if_the_other_models_probe_is(tmp_path):
    table, latex, cells = compared(tmp_path, right=4)
    assert table.too_few.to_dict() == {"accuracy": False, "auroc": True, "q_share": True, "excess": True}
    assert set(table.more_questions.dropna()) == {800} and latex.count(r"\dagger") == 3
    assert cells["Note"] == "its probe was tested on too few samples; needs about 800 more questions"
    assert cells["Note"] in latex


@pytest.mark.parametrize(
    ("right", "wordings", "too_few"), [(19, 1, True), (20, 1, False), (N - 4, 1, True), (N, 1, True), (76, 4, True)]
)
def test_what_uses_the_probe_is_too_small_exactly_when_its_auroc_is(tmp_path, right, wordings, too_few):
    run = Results(stored(tmp_path, "a", right, wordings=wordings), *PROBED)
    table = study_table(main_measures, [run], 20).set_index("measure")
    using = table.drop("accuracy")
    assert set(using.too_few) == set(using.probe_too_few) == {too_few} and not table.too_few.accuracy
    assert using.more_questions.nunique(dropna=False) == 1


def test_a_part_of_the_rows_has_the_whole_runs_probe(tmp_path):
    only_wrong = replace(Results(stored(tmp_path, "a"), *PROBED), only=IDS[100:])
    too_few = study_table(main_measures, [only_wrong], 20).set_index("measure").too_few
    assert too_few.auroc and not too_few.excess


def test_rows_that_an_earlier_release_stored_follow_the_same_rule(tmp_path):
    runs = [Results(stored(tmp_path, model, right), *PROBED) for model, right in [("a", 80), ("b", 4)]]
    today = study_table(main_measures, runs, 20).query("measure != 'accuracy'").assign(setup="plain", table=MAIN)
    is_auroc = today.measure == "auroc"
    then = today.assign(too_few=today.too_few & is_auroc, more_questions=today.more_questions.where(is_auroc))
    assert not then.equals(today)
    pd.testing.assert_frame_equal(with_small_probes(then), today.reset_index(drop=True))
