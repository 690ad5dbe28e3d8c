"""A run that cannot be probed is a gap, and the rest of the study is finished."""

import html
import re

import pandas as pd
import pytest
from studies import Project, only, tiny_study
from tiny import GRAMMAR, NAMES, WORDS, made_up_questions, save_model, write_jsonl

from anchorprobe import AnchorprobeError, Detector, Probes

ROWS = made_up_questions(80, seed=2)
WEAK = {
    "wrong": ([row | {"answers": ["never said"]} for row in ROWS], "too few right answers: 0 right"),
    "right": ([row | {"response": "badan", "correct": True} for row in ROWS], "too few wrong answers"),
    "twelve": (ROWS[:12], "Use more questions|split empty"),
    "two": (ROWS[:2], "2 questions leave the .* split empty"),
    "plain": (
        [{"question": "What is" + " the" * n, "answers": WORDS + NAMES + GRAMMAR} for n in range(40)],
        "no_key_words",
    ),
    "long": (
        [row | {"question": "in " * 600 + row["question"]} for row in ROWS],
        "80 prompt_too_long.*max_prompt_tokens",
    ),
}


def dataset(folder, name):
    return {"path": write_jsonl(folder / f"{name}.jsonl", WEAK[name][0])}


@pytest.fixture(scope="module")
def study(tmp_path_factory, warm):
    """The model `short` has no room for any prompt, so that all its runs are gaps."""
    folder = tmp_path_factory.mktemp("gaps")
    project = Project(folder, tiny_study(folder), warm)
    project.config["models"]["short"] = {"id": save_model(folder / "short", max_position_embeddings=16)}
    project.config["datasets"] = {"wrong": dataset(folder, "wrong")} | project.config["datasets"]
    project.config["experiments"] = only("echo", "stability")
    project.config["experiments"]["free_form"] = {"models": ["one"], "datasets": ["wrong"], "max_new_tokens": 2}
    project.config["detectors"] = {"seeds": 1, "p_true": False, "pooled": {"both": ["wrong", "mine"]}}
    project.config["figures"] = {"main": {}, "empty": {"datasets": ["wrong"]}}
    project.config["robustness"] = {"models": ["short"]}
    project.run()
    return project


def test_each_gap_is_named_in_the_terminal_and_at_the_top_of_the_report(study):
    gaps = pd.read_csv(study.results / "tables/gaps.csv")
    assert list(gaps.model + "/" + gaps.dataset) == ["one/wrong", "short/wrong", "short/mine", "one/wrong"]
    top, ending = (
        (study.results / "report.html").read_text().partition("<main>")[0],
        study.output.rpartition("Site mlp")[2],
    )
    assert all(cause in html.unescape(top) and cause in ending for cause in gaps.cause)
    assert "Warning: one/wrong+free cannot be probed" in ending and "Traceback" not in study.output


def test_the_other_runs_numbers_are_those_of_a_study_without_the_gaps(study, project):
    project.config["detectors"] = {"seeds": 1, "p_true": False}
    project.run("tables", "detectors")
    alone, among = project.tables(), study.tables()
    assert all(alone[f"{name}.csv"] == among[f"{name}.csv"] for name in ("delta_p", "probes", "detection", "coverage"))
    summary = pd.read_csv(study.results / "tables/summary.csv").set_index(["model", "dataset"])
    assert summary.accuracy["one", "wrong"] == 0 and list(summary.test_auroc.notna()) == [False, True, False, False]
    assert set(pd.read_csv(study.results / "tables/claims.csv").query("model == 'short'").datasets) == {0}
    assert pd.read_csv(study.results / "figures/empty.csv").empty
    assert set(pd.read_csv(study.results / "tables/robustness.csv").verdict) == {"too few samples", "not run"}


def test_a_gap_loads_no_model_and_leaves_nothing_that_passes_for_a_result(study):
    assert not study.loaded_a_model({f"{rule}/one/wrong" for rule in ("activations", "features", "detector")})
    with pytest.raises(AnchorprobeError, match=r"cannot be probed.*too few right"):
        Detector.load(study.results / "detectors/one/wrong")
    with pytest.raises(AnchorprobeError, match="cannot be probed"):
        Probes.load(study.results / "runs/one/wrong/mlp.answer_last/probes.safetensors")
    assert Detector.load(study.results / "detectors/one/both").score(ROWS[0]["question"]).p_hallucination.notna().all()


@pytest.mark.slow
def test_if_no_run_can_be_probed_the_study_fails_with_every_cause_and_its_old_report_is_retired(done):
    project = done
    project.config["datasets"] = {name: dataset(project.folder, name) for name in WEAK}
    project.run("--keep-going", succeeds=False)
    ending = project.output.rpartition("Error: No run can be probed")[2]
    assert all(re.search(f"one/{name}: .*({cause})", ending) for name, (_, cause) in WEAK.items()), ending
    assert "Traceback" not in project.output and (project.results / "runs/one/wrong/samples.parquet").exists()
    assert not (project.results / "report.html").exists() and not (project.results / "figures/main.pdf").exists()
    assert "out of date" in (project.results / "outdated/report.html").read_text() and "outdated/report.html" in ending


@pytest.mark.parametrize("split", ["validation", "test"])
@pytest.mark.slow
def test_a_split_with_one_kind_of_answer_stops_nothing(project, split):
    project.run("my results/datasets/mine/questions.parquet")
    questions = pd.read_parquet(project.results / "datasets/mine/questions.parquet")
    hopeless = set(questions.question[questions.split == split])
    rows = [row | {"answers": ["never said"]} if row["question"] in hopeless else row for row in made_up_questions(100)]
    write_jsonl(project.folder / "my questions.jsonl", rows)
    project.config |= {"detectors": {"seeds": 1}, "experiments": split == "test"}
    advice = {"validation": "Raise `samples`", "test": r"Warning: .* 0 right.* more questions"}[split]
    assert "report" in project.run() and re.search(advice, project.output)
