"""An audit of stored detectors of both kinds, and their cards."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score
from studies import ROOT
from tiny import WORDS, made_up_questions, marked_rows, write_jsonl

from anchorprobe import Detector, cli, evaluate
from anchorprobe.config.paths import DetectorPaths
from anchorprobe.detectors.baseline_scores import store_baselines
from anchorprobe.detectors.card import card
from anchorprobe.detectors.saved import load_detector
from anchorprobe.detectors.sharing import for_upload


@pytest.fixture
def stored(tmp_path, monkeypatch):
    def load(name):
        monkeypatch.chdir(shutil.copytree(ROOT / "tests/stored" / name, tmp_path / name))
        return Detector.load(".")

    return load


def answers(detector, count, seed):
    """The detector's lower scores are called right."""
    rows = pd.DataFrame(made_up_questions(count, seed))[["question"]]
    rows["response"] = np.random.default_rng(seed).choice(WORDS, count)
    p = detector.score(rows.question, rows.response).p_hallucination
    return rows.assign(correct=p < p.median())


def figures(table):
    return table[table.subset == "all"].set_index(["method", "measure"]).value


def test_the_promise_is_checked_on_the_rows_that_score_accepts(stored, capsys):
    detector = stored("detector-3")
    detector.calibrate(*answers(detector, 240, 1).T.values).save("new")
    assert "| all | " in (text := Path("new/card.md").read_text()) and "strongest baseline" in text
    rows = answers(detector, 120, 2)
    rows.loc[:29, "correct"], rows.loc[110:117, "response"], rows.loc[118:, "question"] = False, " ".join(WORDS), ""
    rows.to_csv("rows.csv", index=False)
    cli.main(["evaluate", "new", "--risk", "0.3", "rows.csv", "--output", "audit"])
    found, scored = figures(pd.read_csv("audit/metrics.csv")), detector.score(rows.question, rows.response, risk=0.3)
    own, wrong = found["combined"], ~rows.correct
    assert own.error_rate_at_risk == pytest.approx(100 * wrong[scored.accept].mean()) and own.promised_risk == 30
    assert own.accepted_at_risk == pytest.approx(100 * scored.accept.mean()) and 0 < own.error_rate_at_risk < 100
    assert own.note_unfamiliar == pytest.approx(100 * (scored.note == "unfamiliar").mean())
    assert own.note_no_question == pytest.approx(100 - own.scored) == pytest.approx(200 / 120)
    for method, scores in [("combined", scored.p_hallucination), ("token_min", -scored.p_token_min)]:
        assert found[method, "auroc"] == pytest.approx(100 * roc_auc_score(wrong[:118], scores[:118]), abs=0.1)
    assert "At a risk of 30% it accepts" in capsys.readouterr().out


def test_the_model_answers_questions_that_have_only_gold_answers(stored):
    detector, rows = stored("detector-3"), pd.DataFrame(made_up_questions(40))[["question"]]
    scored = detector.score(rows.question)
    rows["answer"] = scored.response.where(rows.index % 2 == 0, "nothing alike")
    known = scored[scored.response != ""].dropna(subset="p_hallucination")
    expected = 100 * roc_auc_score(known.index % 2, known.p_hallucination)
    assert figures(evaluate(rows, detector))["combined", "auroc"] == pytest.approx(expected)


def test_a_token_detectors_spans_and_least_likely_token(stored, tmp_path):
    detector, rows = stored("token-detector-3"), pd.DataFrame(marked_rows(30))
    rows["response"], rows["spans"] = " " + rows.response, rows.spans.map(lambda own: (np.array(own) + 1).tolist())
    scored = detector.score(rows.question, rows.response, contexts=rows.context)
    file = write_jsonl(tmp_path / "rows.jsonl", rows.assign(again=scored.spans).to_dict("records"))
    found = figures(evaluate(file, detector, spans={"again": "again"}))
    assert found["tokens", "f1_characters"] == found["again", "f1_characters"] > 0
    tokens = detector.claims(rows.question[0], rows.response[0], context=rows.context[0]).tokens
    assert scored.p_token_min[0] == pytest.approx(tokens.p_token.min(), rel=1e-3)


def test_a_pools_card_shows_a_detector_that_only_knows_the_dataset():
    about, weights = load_detector(DetectorPaths(ROOT / "tests/stored/detector-3"))
    about = about.model_copy(update={"methods": ["combined"]})
    about.trained_on["datasets"] = {"secret easy": "a.csv", "secret hard": "b.csv"}
    datasets, wrong = np.arange(200) // 100, np.r_[np.arange(100) < 10, np.arange(100) < 90]
    weights["combined.held_out"] = torch.tensor(np.array([0.1 + 0.8 * datasets, wrong]))
    weights["combined.held_out_groups"] = torch.arange(200)
    assert "Its figures pool its datasets" in card(about, weights)
    store_baselines(
        weights, {"length": np.zeros(200), "token_min": 1.0 * (wrong & (np.arange(200) % 2 == 0))}, datasets
    )
    lines = {line.split(" | ")[0][2:]: line for line in card(about, weights).splitlines()}
    for name in ("`secret easy`", "`secret hard`", "within each dataset"):
        assert "| 50.0 (50.0 to 50.0) | `token_min`, 75.0 | −25.0" in lines[name]
    assert "| 90.0 (" in lines["pooled"] and "the dataset alone, 90.0 | 0.00" in lines["pooled"]
    assert "secret" not in (uploaded := card(for_upload(about, False), weights)) and "| `dataset 2` | 100" in uploaded


@pytest.mark.parametrize("name", ["detector-1", "detector-2", "detector-3", "token-detector-3"])
def test_every_stored_detector_gets_a_card(name):
    text = card(*load_detector(DetectorPaths(ROOT / "tests/stored" / name)))
    assert "saved without" in text and ("AUROC" in text) == (name != "detector-1") and "nan" not in text
