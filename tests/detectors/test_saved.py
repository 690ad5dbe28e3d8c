"""What a saved detector checks before it scores, and before it promises a risk."""

import json
import re
import shutil

import pandas as pd
import pytest
from studies import ROOT
from tiny import ARCHITECTURES, WORDS, made_up_questions, tiny_config

from anchorprobe import AnchorprobeError, Detector
from anchorprobe.detectors.model_config import arithmetic_of, difference

QUESTION = "What is the colour of Badania?"


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """A copy of a stored detector. It names its model by a relative path."""

    def copy(name):
        monkeypatch.chdir(folder := shutil.copytree(ROOT / "tests/stored" / name, tmp_path / name))
        return folder

    return copy


def change(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_settings_that_change_no_activation_make_no_difference(architecture):
    harmless = {"use_cache": False, "pad_token_id": 3, "attention_dropout": 0.3, "dtype": "bfloat16", "run": "/home/me"}
    other = tiny_config(architecture, **harmless)
    assert difference(other, arithmetic_of(tiny_config(architecture))) is None
    assert "/home/me" not in json.dumps(arithmetic_of(other))


@pytest.mark.parametrize(
    ("architecture", "setting"),
    [
        ("llama", {"rope_parameters": {"rope_type": "default", "rope_theta": 10001.0}}),
        ("llama", {"rope_parameters": {"rope_type": "linear", "rope_theta": 10000.0, "factor": 2.0}}),
        ("llama", {"rms_norm_eps": 0.1}),
        ("llama", {"hidden_act": "gelu"}),
        ("llama", {"sliding_window": 4}),
        ("gemma2", {"attn_logit_softcapping": None}),
        ("mixtral", {"num_experts_per_tok": 1}),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}),
    ],
)
def test_a_setting_that_changes_the_arithmetic_is_named(architecture, setting):
    usual, other = tiny_config(architecture), tiny_config(architecture, **setting)
    for found, trained_on in [(usual, other), (other, usual)]:
        assert difference(found, arithmetic_of(trained_on)).startswith(next(iter(setting)))


def test_a_config_that_another_release_stored_is_read_as_transformers_reads_it():
    config = tiny_config("llama")
    older = {key: value for key, value in arithmetic_of(config).items() if key not in ("rope_parameters", "mlp_bias")}
    assert difference(config, older | {"rope_theta": 10000.0}) is None
    assert "rope_parameters" in difference(config, older | {"rope_theta": 500.0})


@pytest.mark.parametrize("name", ["detector-2", "detector-3", "token-detector-3"])
def test_a_detector_without_its_models_config_goes_by_the_revision(stored, name, caplog):
    folder = stored(name)
    assert Detector.load(folder).methods == Detector.load(folder, "model").methods and "RoPE" not in caplog.text
    change(folder / "model/config.json", rope_parameters={"rope_theta": 500.0})
    with pytest.raises(AnchorprobeError, match=r"no longer those of revision.*`model=`"):
        Detector.load(folder)
    Detector.load(folder, "model")
    assert "RoPE" in caplog.text


def test_a_detector_of_format_1_opens_on_a_copy_of_its_model_but_not_at_another_layer(stored):
    folder = stored("detector-1")
    Detector.load(folder).save("again")
    assert Detector.load("again").score(QUESTION, "badan").p_hallucination.notna().all()
    change(folder / "detector.json", layer=2)
    with pytest.raises(AnchorprobeError, match="not that of layer 2"):
        Detector.load(folder)


def test_a_description_may_be_laid_out_anew_but_not_edited(stored):
    file = stored("detector-3") / "again/detector.json"
    Detector.load(".").save("again")
    change(file)
    assert Detector.load("again").methods
    change(file, token="answer_before")
    with pytest.raises(AnchorprobeError, match="has been edited"):
        Detector.load("again")


def test_a_detector_sends_nothing_to_an_extractor_unless_it_may(stored):
    folder = stored("detector-3")
    change(folder / "detector.json", spans={"answer": "llm", "extractor": {"url": "http://localhost", "model": "m"}})
    with pytest.raises(AnchorprobeError, match="would send your questions"):
        Detector.load(folder)


@pytest.mark.parametrize("name", ["detector-3", "token-detector-3"])
def test_a_detector_without_a_ground_scores_and_promises_nothing(stored, name):
    detector = Detector.load(stored(name))
    found = detector.score("badan kefer?", "badan", contexts=["kefer"] if detector.reads_passages else None)
    assert found.p_hallucination.notna().all() and list(found.note) == [""]
    with pytest.raises(AnchorprobeError, match=r"unlike its training rows.*`calibrate`"):
        detector.threshold(0.99)


def test_a_detector_without_groups_promises_nothing_until_it_is_calibrated(stored):
    folder = stored("detector-2")
    Detector.load(folder).save("again")
    assert re.search(r"`combined` \| [\d.]+ \| [\d.]+ \| none", (folder / "again/card.md").read_text())  # no interval
    detector = Detector.load("again")
    assert detector.score(QUESTION, "badan", contexts=["kefer"]).p_hallucination.notna().all()
    for promise in (lambda: detector.threshold(0.99), lambda: detector.score(QUESTION, contexts=["kefer"], risk=0.99)):
        with pytest.raises(AnchorprobeError, match=r"can promise no risk.*`calibrate`"):
            promise()

    rows = pd.DataFrame(made_up_questions(120))
    passages = [f"{WORDS[number % 20]} {WORDS[number // 20]}" for number in rows.index]
    detector.calibrate(rows.question, ["badan"] * 120, rows.index % 2 == 0, contexts=passages).save("calibrated")
    assert Detector.load("calibrated").threshold(0.99).accepted > 0 and (folder / "calibrated/card.md").exists()
