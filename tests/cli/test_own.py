"""A user's own responses, prompt and adapter, and the commands that help to set a study up."""

import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from peft import LoraConfig, PromptTuningConfig, get_peft_model
from recompute import assert_knockout_is_literal
from studies import ROOT, tiny_study
from tiny import CHAT, WORDS, byte_tokenizer, fallback_tokenizer, made_up_questions, tiny_model, write_jsonl
from transformers import AutoModelForCausalLM

from anchorprobe import AnchorprobeError, Detector, cli
from anchorprobe.answers.prompts import prompt_frame
from anchorprobe.answers.responses import ResponseFormat
from anchorprobe.config.files import read_config
from anchorprobe.engine.model.adapters import merge_adapter
from anchorprobe.models.checkpoints import resolve
from anchorprobe.study.reading import parse_study, study_of


def test_own_responses_and_labels_need_no_generation(project):
    rows = pd.DataFrame(made_up_questions(80)).drop(columns="answers")
    rows = rows.assign(Response=[f"{WORDS[i % 30]} {WORDS[i % 7]}" for i in range(80)], Correct=np.arange(80) % 3 == 0)
    rows.to_excel(project.folder / "my answers.xlsx", index=False)
    project.config["datasets"]["mine"]["path"] = "my answers.xlsx"
    project.run()
    assert not project.loaded_a_model({"generate/one/mine"}) and "none is generated" in project.output
    samples = pd.read_parquet(project.results / "runs/one/mine/samples.parquet").merge(rows, on="question")
    assert len(samples) == 80 and samples.correct.equals(samples.Correct) and samples.response.equals(samples.Response)
    model = AutoModelForCausalLM.from_pretrained(project.config["models"]["one"]["id"])
    assert_knockout_is_literal(project.results / "runs/one/mine", model, "mlp", "answer_last", rows=2)


@pytest.mark.parametrize("tokenizer", [byte_tokenizer(), fallback_tokenizer()], ids=["bytes", "sentencepiece"])
@pytest.mark.parametrize("text", ["lima", "北京 zoë 🐎", "007"])
def test_a_given_response_gets_the_tokens_that_it_would_have_in_the_prompt(tokenizer, text):
    for chat, prompt in [(False, "Q: who\nA: "), (True, "assistant\n")]:
        response = ResponseFormat(tokenizer, frozenset([2]), chat).given(text)
        assert response.text == text and response.offsets[-1][1] == len(text)
        assert tokenizer(prompt.rstrip(" ")).input_ids + response.ids == tokenizer(prompt + text).input_ids


def test_a_template_is_the_whole_prompt_unless_more_is_given():
    def frame(tokenizer, **prompt):
        study = parse_study({"models": {"m": {"id": "a/b", "prompt": prompt}}, "datasets": {"cities": {}}})
        return prompt_frame(tokenizer, study.prompt_for("m"))[1:]

    template, example = "{} Frage: {question}\nAntwort: ", [{"question": "Wo?", "answer": "Da"}]
    assert frame(byte_tokenizer(), template=template) == ("{} Frage: ", "\nAntwort:")
    assert frame(byte_tokenizer(), template=template, examples=example)[0] == "{} Frage: Wo?\nAntwort: Da\n\n{} Frage: "
    chat = frame(byte_tokenizer(chat_template=CHAT), template=template)
    assert chat == ("<s><|start|>user\n{} Frage: ", "\nAntwort:<|end|>\n<|start|>assistant\n")
    with pytest.raises(AnchorprobeError, match=r"write \{question\} once"):
        frame(None, template="Q: {text}")


def lora(model, folder, **options):
    torch.manual_seed(1)
    tuned = get_peft_model(
        model, LoraConfig(r=2, target_modules=["q_proj", "down_proj"], init_lora_weights=False, **options)
    )
    tuned.save_pretrained(folder, save_embedding_layers=False)
    return tuned.eval()


def test_an_adapter_gives_what_peft_gives_and_its_detector_refuses_the_base_model(project):
    base = project.config["models"]["one"]["id"]
    tuned = lora(AutoModelForCausalLM.from_pretrained(base), project.folder / "my lora")
    project.config["models"]["one"]["adapter"] = "my lora"
    project.config["detectors"] = {"seeds": 1, "pr": False, "p_true": False}
    project.run("my results/detectors/one/mine/detector.json", "my results/tables/summary.csv")
    assert_knockout_is_literal(project.results / "runs/one/mine", tuned.base_model.model, "mlp", "answer_last", rows=2)
    assert pd.read_csv(project.results / "tables/summary.csv").adapter[0].startswith("my lora@")
    assert resolve(str(project.folder / "my lora"), None).id == base  # an adapter names its base

    folder = project.results / "detectors/one/mine"
    assert Detector.load(folder).score("What is the colour of Badania?", "badan").p_hallucination.notna().all()
    for other, reason in [(base, "other weights"), (tuned, "merge_and_unload")]:
        with pytest.raises(AnchorprobeError, match=reason):
            Detector.load(folder, other)


def test_an_adapter_that_does_not_fit_is_refused(tmp_path):
    lora(tiny_model(), tmp_path / "lora")
    for other in (
        tiny_model(hidden_size=64),
        tiny_model(num_hidden_layers=4),
        tiny_model(num_hidden_layers=2),
        tiny_model("gpt2"),
    ):
        with pytest.raises(AnchorprobeError, match="does not fit"):
            merge_adapter(other, tmp_path / "lora")
    get_peft_model(tiny_model(), PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)).save_pretrained(
        tmp_path
    )
    with pytest.raises(AnchorprobeError, match="virtual tokens"):
        merge_adapter(tiny_model(), tmp_path)
    (tmp_path / "adapter_model.safetensors").rename(tmp_path / "adapter_model.bin")
    with pytest.raises(AnchorprobeError, match="pickled"):
        merge_adapter(tiny_model(), tmp_path)


def test_init_writes_a_study_whose_comments_are_valid_too(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cli.main(["init"])
    assert list(parse_study(read_config(tmp_path / "study.yaml")).datasets) == ["cities"]
    body = (tmp_path / "study.yaml").read_text().partition("\n\n")[2]
    assert len(study_of(yaml.safe_load(re.sub(r"(?m)^( *)# ", r"\1", body))).datasets) == 7
    (tmp_path / "study.yaml").write_text("mine")
    with pytest.raises(SystemExit, match="exists"):
        cli.main(["init"])
    assert (tmp_path / "study.yaml").read_text() == "mine"


def test_check_shows_the_prompt_and_every_problem_and_writes_nothing(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    config = tiny_study(tmp_path)
    (tmp_path / "s.yaml").write_text(yaml.safe_dump(config))
    cli.main(["check", "--configfile", "s.yaml"])
    shown = capsys.readouterr().out
    assert "80 of 100 questions" in shown and "  | Q: {question}\n  | A:" in shown and "No problem found" in shown
    assert len(re.findall(r"What is the \[colour\] of \[\w+ \w+\] in .*\n +tokens \['colour', ", shown)) == 3

    config["datasets"]["bad"] = {"path": write_jsonl(tmp_path / "bad.jsonl", [{"text": "a"}])}
    config["datasets"]["few"] = {"path": write_jsonl(tmp_path / "few.jsonl", made_up_questions(2))}
    config["prompt"]["style"] = "chat"
    (tmp_path / "s.yaml").write_text(yaml.safe_dump(config))
    with pytest.raises(
        SystemExit,
        match=r"(?s)no column 'question'.*few cannot be probed.*split empty.*Error: This model has no chat template",
    ):
        cli.main(["check", "--configfile", "s.yaml"])
    assert not (tmp_path / "my results").exists()


def test_help_imports_nothing_slow():
    code = "import sys, atexit, anchorprobe.cli as c; atexit.register(lambda: print(*sys.modules)); c.main(['-h'])"
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True, cwd=ROOT).stdout
    assert "score" in printed and {"torch", "pandas", "pydantic", "snakemake"}.isdisjoint(printed.split())
