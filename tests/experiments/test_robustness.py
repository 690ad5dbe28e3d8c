"""A verdict under another set-up is the one that a study with that set-up gives."""

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.numpy import load_file
from sklearn.linear_model import LogisticRegression
from studies import Project, only, tiny_study
from tiny import made_up_questions, write_jsonl

from anchorprobe.activations.store import Activations

PROBE = {"sites": ["mlp", "resid"], "tokens": ["answer_last", "answer_before"], "c": [0.1]}
STUDIES = {
    "plain": {"probe": {"recipe": "plain"}},
    "resid": {"probe": {"sites": ["resid"], "c": [0.1]}},
    "after_softmax": {"probe": {"c": [0.1]}, "knockout": {"softmax": "after"}},
    "answer_before": {"probe": {"tokens": ["answer_before"], "c": [0.1]}},
}


@pytest.fixture(scope="module")
def study(tmp_path_factory, warm):
    folder = tmp_path_factory.mktemp("robustness")
    project = Project(folder, tiny_study(folder, samples=160), warm)
    project.config |= {
        "probe": PROBE,
        "experiments": only("patching", "self_awareness", "answer_only") | {"fewest": 2},
        "detectors": {"seeds": 1, "p_true": False},
        "robustness": {"without": ["answer_only"]},
    }
    project.run()
    return project


@pytest.fixture(scope="module")
def table(study):
    return pd.read_csv(study.results / "tables/robustness.csv")


def test_the_report_says_how_far_each_finding_holds(study, table):
    assert list(table.setup.unique()) == ["study", *STUDIES, "strict_labels"]
    assert set(table.query("claim == 'answer_only'").holds) == {"not varied"}
    page = (study.results / "report.html").read_text()
    assert "tables/robustness.csv" in page and f"this test passes {table.holds[0].replace('_', ' ')}" in page
    assert set(pd.read_csv(study.results / "tables/setups.csv").setup) == {"main", *table.setup} - {"study"}
    assert study.run() == set()


@pytest.mark.filterwarnings("ignore:lbfgs failed to converge")
@pytest.mark.parametrize("setup", STUDIES)
@pytest.mark.slow
def test_a_set_up_equals_a_study_of_its_own(study, table, setup):
    experiments = study.config["experiments"] | {"answer_only": False}
    own = Project(study.folder, study.config | STUDIES[setup] | {"experiments": experiments}, study.warm)
    own.config |= {"robustness": False, "results_dir": "own"}
    own.run("claims")
    claims = pd.read_csv(own.results / "tables/claims.csv")
    varied = table[table.setup == setup][claims.columns].reset_index(drop=True)
    pd.testing.assert_frame_equal(varied, claims, atol=0.02, check_dtype=False)
    assert not varied.value.equals(table.value[table.setup == "study"].reset_index(drop=True))
    if setup == "plain":
        assert_probes_are_scikit_learns(own.results / "runs/one/mine")


def test_strict_labels_give_the_verdicts_of_a_study_that_has_them(project):
    """Half of the gold answers have an aside, which only loose matching passes over."""
    rows = made_up_questions(160)
    for row in rows[::2]:
        row["answers"] = [f"{alias} (unusual)" for alias in row["answers"]]
    project.config["datasets"]["mine"]["path"] = write_jsonl(project.folder / "asides.jsonl", rows)
    project.config |= {"samples": 160, "probe": {"c": [0.1]}, "experiments": only() | {"fewest": 2}, "robustness": True}
    project.run("robustness")
    table = pd.read_csv(project.results / "tables/robustness.csv").query("claim in ['probe', 'knockout']")
    project.config["labels"] = {"matching": "strict"}
    project.run("claims")
    strict = pd.read_csv(project.results / "tables/claims.csv").value.dropna()
    assert list(table.value[table.setup == "strict_labels"]) == pytest.approx(list(strict), abs=0.02)
    assert list(table.value[table.setup == "study"]) != pytest.approx(list(strict), abs=0.02)

    for row in rows:
        row["answers"] = [f"{alias} (rare)" for alias in row["answers"]]
    write_jsonl(project.folder / "asides.jsonl", rows)
    project.config["labels"] = {}
    project.run("robustness")
    table = pd.read_csv(project.results / "tables/robustness.csv").query("claim == 'probe'").set_index("setup")
    assert table.verdict["strict_labels"] == "too few samples" != table.verdict["study"]


def assert_probes_are_scikit_learns(run):
    samples = pd.read_parquet(run / "samples.parquet").query("excluded.isna()")
    hidden = torch.cat(
        list(Activations(run / "activations/index.json", "mlp", "answer_last", list(samples.id)).blocks("clean")), 1
    ).numpy()
    probes = load_file(run / "mlp.answer_last/probes.safetensors")
    train = (samples.split == "train").to_numpy()
    for layer, weight, bias in zip(hidden, probes["weight"], probes["bias"], strict=True):
        # In float32, rounding moves the point at which scikit-learn stops by more than the tolerance.
        theirs = LogisticRegression().fit(layer[train].astype(float), ~samples.correct[train])
        np.testing.assert_allclose(layer @ weight + bias, theirs.decision_function(layer), atol=0.05)  # both stop early
