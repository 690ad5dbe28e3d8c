"""A token detector that is trained on the model's own replies, from gold answers alone."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score
from studies import ROOT, Project, blocks, rules_of, tiny_study
from tiny import made_up_questions, save_model, save_reader, write_jsonl
from transformers import AutoModelForCausalLM

from anchorprobe import Detector
from anchorprobe.engine.core import Engine
from anchorprobe.engine.every_token import read_every_token
from anchorprobe.labels.gaps import usable
from anchorprobe.long_answers.features import answers_of, layers_read
from anchorprobe.long_answers.marking import with_derived_spans
from anchorprobe.long_answers.store import StoredReadings
from anchorprobe.long_answers.whole import fit_stack, fit_view
from anchorprobe.probes.crossfit import apply
from anchorprobe.probes.ridge import RIDGE


@pytest.fixture(scope="module")
def study(tmp_path_factory, warm):
    folder = tmp_path_factory.mktemp("sentences")
    project, rows = Project(folder, tiny_study(folder, samples=150), warm), made_up_questions(150)
    rows = [row | {"answers": row["answers"][:10]} for row in rows]
    told = [
        {"question": row["question"], "response": row["subject"], "correct": n % 2 > 0} for n, row in enumerate(rows)
    ]
    project.config["datasets"] = {
        name: {"path": write_jsonl(folder / f"{name}.jsonl", own), "long_answers": True}
        for name, own in [("mine", rows), ("told", told)]
    }
    project.config["models"]["one"]["id"] = save_model(folder / "model", chat=True, tie_word_embeddings=False)
    project.config |= {"prompt": {"max_new_tokens": 6}, "spans": {"reader": save_reader(folder / "reader")}}
    project.jobs = project.run("detectors")
    return project


def samples_of(study, dataset="mine"):
    return usable(pd.read_parquet(study.results / f"runs/one/{dataset}/samples.parquet"))


def test_the_target_ends_with_the_detector_and_wrong_replies_have_one_span(study):
    assert not {"token_knockout", "generate", "probes"} & rules_of(study.jobs)
    for dataset in ("mine", "told"):
        samples = samples_of(study, dataset)
        assert 0.1 < samples.correct.mean() < 0.9 and list(samples.spans.map(len)) == list(1 - samples.correct)
        about = json.loads((study.results / f"detectors/one/{dataset}/detector.json").read_text())
        assert about["methods"] == ["tokens"] and about["trained_on"]["supplied_datasets"] == (dataset == "told")
    assert "gold" not in pd.read_parquet(study.results / "runs/one/mine/replies.parquet")


def test_what_generation_records_is_what_a_second_pass_reads(study):
    samples = samples_of(study)[::-7]
    engine = Engine(AutoModelForCausalLM.from_pretrained(study.config["models"]["one"]["id"]))
    again = read_every_token(engine, answers_of(samples), layers_read(engine.layers), attention=False)
    stored = StoredReadings(study.results / "runs/one/mine/features/index.json", samples.id)
    for one, other in zip(stored, again, strict=True):
        for name in ("hidden", "ratings", "start"):
            torch.testing.assert_close(getattr(one, name), getattr(other, name), atol=1e-4, rtol=1e-4)


def test_the_saved_detector_writes_and_scores_as_the_study_did_and_knows_its_ground(study):
    detector, test = Detector.load(study.results / "detectors/one/mine"), samples_of(study).query("split == 'test'")
    stored = pd.read_parquet(study.results / "runs/one/mine/token_scores.parquet").query("method == 'tokens'")
    scored = detector.score(test.question)
    assert list(scored.response) == list(test.response) and scored.note.eq("unfamiliar").mean() < 0.2
    np.testing.assert_allclose(scored.p_hallucination, stored.set_index("id").score[test.id], atol=1e-3)
    assert set(detector.score(test.question, (test.response + " ") * 9).note) == {"unfamiliar"}


def test_other_gold_answers_regrade_without_writing_again_and_the_report_shows_it(study):
    write_jsonl(
        study.folder / "mine.jsonl", [row | {"answers": row["answers"][10:20]} for row in made_up_questions(150)]
    )
    before, shards = samples_of(study), set((study.results / "runs/one/mine/features").glob("shard-*"))
    assert {"mark_replies", "token_detector"} <= rules_of(study.run())
    assert set((study.results / "runs/one/mine/features").glob("shard-*")) == shards
    assert (samples_of(study).correct != before.correct).any()
    assert "model-labelled" in (study.results / "report.html").read_text()


def test_a_span_is_sought_in_the_answer_and_not_in_its_reasoning():
    responses = ["<think>Peru?</think> Peru, yes", "Ghana", "Chad"]
    rows = pd.DataFrame({"question": "?", "response": responses, "correct": [False, True, False]})
    marked = with_derived_spans(rows.assign(excluded=[None, None, "refusal"]), lambda pairs: [(0, 4)] * len(pairs))
    assert list(marked.spans) == [[[21, 25]], [], []]


@pytest.mark.parametrize(("rows", "signal"), [(40, 0), (1000, 0), (1000, 1)])
def test_the_stack_keeps_to_token_confidence_unless_other_evidence_earns_more(rows, signal):
    torch.manual_seed(0)
    gains = []
    for _ in range(10):
        wrong = torch.rand(rows + 2000) < 0.7
        evidence = 5 + 3 * (torch.randn(len(wrong), 5) + wrong[:, None] * torch.tensor([1, 0, 0, 0, signal]))
        scores = apply(fit_stack(evidence[:rows], wrong[:rows]), evidence[rows:])
        gains.append(roc_auc_score(wrong[rows:], scores) - roc_auc_score(wrong[rows:], evidence[rows:, 0]))
    assert np.mean(gains) > 0.05 if signal else abs(np.mean(gains)) < 0.01


def test_a_whole_view_is_scikit_learns_ridge():
    torch.manual_seed(0)
    rows, wrong = 9 + torch.randn(60, 2, 50), torch.rand(60) < 0.5
    centre, weight, _ = fit_view(rows, wrong, torch.arange(60) % 5)
    standard = ((rows - centre) / rows.std(0, correction=0)).flatten(1).numpy()
    theirs = Ridge(RIDGE * 100).fit(standard, wrong).predict(standard) - wrong.float().mean().item()
    np.testing.assert_allclose(((rows - centre) * weight).sum((1, 2)), theirs, atol=1e-4)


def test_the_guides_code_runs(study, tmp_path, monkeypatch):
    shutil.copytree(study.config["models"]["one"]["id"], tmp_path / "HuggingFaceTB/SmolLM2-360M-Instruct")
    shutil.copytree(study.results / "detectors/one/mine", tmp_path / "results/detectors/assistant/mine")
    monkeypatch.chdir(tmp_path)
    code = "\n".join(blocks(ROOT / "docs/assistant.md", "python"))
    exec(code.replace("risk=0.5", "risk=0.99").replace("=64", "=6"), names := {})  # this model is seldom right
    assert len(names["replies"]) == 4 and names["best"].p_hallucination == names["replies"].p_hallucination.min()
