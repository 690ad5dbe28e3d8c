"""An audit of rivals' columns, which needs no model."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score, roc_auc_score

from anchorprobe import AnchorprobeError, cli, evaluate
from anchorprobe.audit.methods import _flags
from anchorprobe.stats.baselines import folds_of

HOSTILE = "<img src=x onerror=alert(1)>"


@pytest.fixture
def rows():
    """`judge` sees the errors. `shortcut` only knows the task, one of which has far more of them."""
    random = np.random.default_rng(0)
    hard = np.arange(160) % 2 == 0
    wrong = random.random(160) < np.where(hard, 0.85, 0.15)
    return pd.DataFrame(
        {
            "question": [f"Question {number // 4}?" for number in range(160)],
            "response": ["yes" + " indeed" * count for count in random.integers(3, size=160)],
            "hallucinated": wrong.astype(int),
            "task": np.where(hard, HOSTILE, "easy"),
            "judge": (0.3 * wrong + 0.7 * random.random(160)).round(4),
            "shortcut": 5 * hard + random.normal(size=160),
        }
    )


@pytest.fixture
def run(tmp_path, capsys):
    def run(rows, *options, name="rows.csv"):
        (tmp_path / name).write_text(rows if isinstance(rows, str) else rows.to_csv(index=False))
        cli.main(["evaluate", str(tmp_path / name), "--output", str(tmp_path / "out"), *options])
        run.said = capsys.readouterr().out
        return pd.read_csv(tmp_path / "out/metrics.csv").set_index(["method", "subset", "measure"]).sort_index()

    return run


def test_a_detector_that_only_tells_tasks_apart_is_shown_up(rows, run, tmp_path):
    found = run(rows, "--score", "judge", "--score", "shortcut", "--by", "task")
    value, easy = found.value, rows[rows.task == "easy"]
    assert found.index.is_unique and "160 answers in 40 groups" in run.said
    assert value["shortcut", "all", "auroc"] == pytest.approx(100 * roc_auc_score(rows.hallucinated, rows.shortcut))
    assert value["judge", "task=easy", "auroc"] == pytest.approx(100 * roc_auc_score(easy.hallucinated, easy.judge))
    assert value["task_alone", "all", "auroc"] == pytest.approx(
        100 * roc_auc_score(rows.hallucinated, rows.task != "easy")
    )
    assert value["shortcut", "all", "auroc_within_task"] < 65 < 75 < value["judge", "all", "auroc_within_task"]
    assert found.ci_low["judge", "all", "auroc_within_task_over_shortcut"] > 0
    assert "is not shown to beat the strongest baseline, task_alone" in run.said
    assert ("judge", "all", "ece") in value and ("shortcut", "all", "ece") not in value
    assert ("task_alone", "all", "auroc_within_task") not in value and "; minus that of shortcut, " in run.said
    page = (tmp_path / "out/audit.html").read_text()
    assert HOSTILE not in page and "&lt;img src=x" in page and "<script" not in page


def test_a_value_in_another_spelling_is_the_same_value(rows, run):
    rows.loc[[1, 3], "task"] = ["EASY", "ｅａｓｙ"]
    assert run(rows, "--score", "judge", "--by", "task").n["judge", "task=easy", "auroc"] == 80 and "'EASY'" in run.said
    assert run(rows, "--score", "judge", "--where", "task=easy").n["judge", "all", "auroc"] == 80


def test_no_cutoff_has_seen_the_labels_of_the_rows_that_it_flags(rows):
    wrong, scores = rows.hallucinated.to_numpy(bool), rows.judge.to_numpy()
    folds = folds_of(wrong, rows.question.to_numpy())
    before, after = (_flags(scores, labels, folds) for labels in (wrong, wrong | (folds == 0)))
    assert (before == after)[folds == 0].all() and (before != after).any()
    assert pd.Series(folds).groupby(rows.question).nunique().eq(1).all()


def test_a_score_that_points_the_other_way_is_named_and_can_be_reversed(rows, run):
    rows["trust"] = 1 - rows.judge
    assert run(rows, "--score", "trust").value["trust", "all", "auroc"] < 30 and "--reverse trust" in run.said
    options = ["--reverse", "trust", "--cutoff", "trust=0.6", "--cutoff", "judge=0.4"]
    found = run(rows, "--score", "trust", "--score", "judge", *options).value
    assert found["trust", "all", "f1_answers"] == pytest.approx(100 * f1_score(rows.hallucinated, rows.judge > 0.4))
    for measure in ("auroc", "ece", "f1_answers"):
        assert found["trust", "all", f"{measure}_over_judge"] == pytest.approx(0, abs=1e-6)


def test_missing_scores_and_labels_are_counted(rows, run):
    rows = rows.astype({"judge": object, "hallucinated": object})
    rows.loc[:9, "judge"], rows.loc[150:, "hallucinated"] = [None, "N/A"] * 5, None
    rows.loc[10, "judge"] = "inf"
    found, kept = run(rows, "--score", "judge").loc["judge", "all"], rows[10:150]
    expected = roc_auc_score(kept.hallucinated.astype(int), kept.judge.astype(float).clip(upper=9))
    assert (found.n["auroc"], found.value["auroc"]) == pytest.approx((140, 100 * expected))
    assert "10 no_label" in run.said and "no prediction for 10 of the 150 rows" in run.said


@pytest.mark.parametrize("change", ["hallucinated = 0", "hallucinated = 1", "question = 'Why?'"])
def test_one_class_or_one_group_gives_no_interval_of_auroc(rows, run, change):
    found = run(rows.eval(change), "--score", "judge", "--by", "task")
    assert np.isnan(found.ci_low["judge", "all", "auroc"]) and "Warning: All" in run.said


def test_labels_and_scores_need_no_text_and_a_rival_may_have_a_roles_name(rows, run):
    bare = pd.DataFrame({"correct": 1 - rows.hallucinated, "hallucination": rows.judge > 0.5, "prediction": rows.judge})
    found = run(bare, "--flag", "hallucination", "--score", "prediction").value
    assert found["hallucination", "all", "f1_answers"] == pytest.approx(
        100 * f1_score(rows.hallucinated, rows.judge > 0.5)
    )
    assert "160 groups" in run.said and "no baselines of length and text" in run.said


def test_gold_answers_are_graded_as_in_a_study(caplog):
    responses = ["It is Paris.", "Lyon", "paris", "I don't know.", "Rome"]
    rows = pd.DataFrame({"question": list("abcde"), "response": responses, "answer": "Paris", "p": [0, 1, 0, 0, 1]})
    found = evaluate(rows, flags={"mine": "p"}).set_index(["method", "measure"])
    assert found.loc[("mine", "f1_answers"), ["n", "value"]].tolist() == [4, 100] and "Only 2 groups" in caplog.text


def test_spans_are_compared_by_character(run):
    marked, flagged = [[[1, 4]], [], [[5, 8]], []], [[[1, 8]], [], None, [[1, 4]]]
    rows = [
        {"question": f"{number}?", "response": " one two", "spans": own, "rival": {"spans": theirs}}
        for number, (own, theirs) in enumerate(zip(marked, flagged, strict=True))
    ]
    found = run("\n".join(map(json.dumps, rows)), "--spans", "it=rival.spans", name="rows.jsonl").value["it", "all"]
    assert found[["scored", "f1_characters", "iou"]].tolist() == pytest.approx([75, 600 / 13, 100 * (3 / 7 + 1) / 3])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("", "nothing to judge"),
        ("--score jugde", "Did you mean 'judge'"),
        ("--score task", "record 1: in 'task', the score .* is not a number"),
        ("--flag judge", "neither 0 nor 1"),
        ("--score length=judge", "'length' is taken"),
        ("--flag hallucinated", "has no labels"),
        ("--score judge --risk 0.1", "is for a detector"),
        ("--score judge --reverse other", "no method with a score"),
        ("--score judge --where task=none", "No row .* has task=none"),
        ("--score judge --column correct=hallucinated", "every label would be inverted"),
    ],
)
def test_a_fault_is_named(rows, run, options, cause):
    with pytest.raises(SystemExit, match=cause):
        run(rows, *options.split())


def test_python_names_a_role_that_does_not_exist(rows):
    with pytest.raises(AnchorprobeError, match="no role 'label'"):
        evaluate(rows, scores={"judge": "judge"}, columns={"label": "hallucinated"})


def test_rivals_need_no_torch(rows, tmp_path):
    rows.to_csv(tmp_path / "rows.csv")
    code = "import sys; from anchorprobe.cli import main; main(sys.argv[1:]); sys.exit('torch' in sys.modules)"
    command = [sys.executable, "-c", code, "evaluate", tmp_path / "rows.csv", "--score", "judge", "-o", tmp_path]
    assert subprocess.run(command).returncode == 0


def test_the_published_figures_of_ragtruths_rival(shared_data, tmp_path):
    options = "--where task=qa --where official_split=test --flag it=rival_flag --spans it=rival_spans"
    cli.main(["evaluate", str(shared_data / "ragtruth_official.jsonl.gz"), "-o", str(tmp_path), *options.split()])
    found = pd.read_csv(tmp_path / "metrics.csv").query("method == 'it'").set_index("measure").value
    assert found[["f1_answers", "f1_characters"]].round(1).tolist() == [72.9, 65.2]
