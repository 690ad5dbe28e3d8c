"""Uploading a detector and loading it by its id, against a mock of the hub on loopback."""

import json

import pandas as pd
import pytest
from mock_hub import REPO, mock_hub
from studies import Project, tiny_study
from tiny import made_up_questions, write_jsonl

from anchorprobe import AnchorprobeError, Detector, cli

PROMPT = {"system": "secret lodan", "examples": [{"question": "secret?", "answer": "rifer"}]}
QUESTIONS = [row["question"] for row in made_up_questions(4)]


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with mock_hub(monkeypatch, tmp_path) as state:
        yield state


@pytest.fixture(scope="module")
def study(tmp_path_factory, warm):
    folder = tmp_path_factory.mktemp("secret")
    project = Project(folder, tiny_study(folder, samples=120), warm)
    project.config["datasets"] = {"secret-set": {"path": write_jsonl(folder / "secret.jsonl", made_up_questions(120))}}
    project.config["prompt"] |= PROMPT
    project.config["detectors"] = {"seeds": 1, "pr": False, "p_true": False, "attention": False}
    project.run("my results/detectors/one/secret-set/card.md")
    return project


@pytest.fixture
def detector(study):
    return Detector.load(study.results / "detectors/one/secret-set")


def test_an_upload_is_private_has_its_card_and_none_of_the_users_text(study, detector, hub):
    commit, model = detector.push_to_hub(REPO, token="hf_test"), study.config["models"]["one"]["id"]
    files = hub.commits[commit]
    assert hub.private and files["card.md"] in files["README.md"] and b"AUROC" in files["card.md"]
    uploaded = b"".join([hub.sent, *files.values()])
    assert not any(text in uploaded for text in (b"secret", b"lodan", b"colour", str(study.folder.parent).encode()))
    assert json.loads(files["detector.json"])["empty_prompt_ids"] == []
    for given, cause in [
        ({}, "without its prompt"),
        ({"prompt": {"system": "badan"}}, "the prompt that it was trained"),
    ]:
        with pytest.raises(AnchorprobeError, match=cause):
            Detector.load(REPO, model, **given)
    pd.testing.assert_frame_equal(Detector.load(REPO, model, prompt=PROMPT).score(QUESTIONS), detector.score(QUESTIONS))


def test_a_revision_pins_the_detector(study, detector, hub, tmp_path):
    first, model = detector.push_to_hub(REPO, include_prompt=True, token="hf_test"), study.config["models"]["one"]["id"]
    assert detector.push_to_hub(REPO, token="hf_test") != first
    source = write_jsonl(tmp_path / "q.jsonl", [{"question": one} for one in QUESTIONS])
    cli.main(["score", REPO, source, "--revision", first, "--model", model, "-o", str(tmp_path / "out.csv")])
    assert list(pd.read_csv(tmp_path / "out.csv").p_hallucination) == pytest.approx(
        list(detector.score(QUESTIONS).p_hallucination), nan_ok=True
    )
    with pytest.raises(AnchorprobeError, match="Cannot get someone/else"):
        Detector.load("someone/else")


def test_nothing_goes_into_a_public_repository_unless_that_is_asked_for(detector, hub):
    hub.private = False
    with pytest.raises(AnchorprobeError, match="is public"):
        detector.push_to_hub(REPO, token="hf_test")
    assert not hub.commits and detector.push_to_hub(REPO, private=False, token="hf_test") in hub.commits
