"""Hybrids, wrappers and quantised weights as a user meets them: in `check`, in a study and in a detector."""

import json
import shutil
from importlib import import_module
from pathlib import Path

import pandas as pd
import pytest
import torch
import yaml
from families import WRAPPERS, family_model
from safetensors.torch import load_file, save_file
from studies import only
from tiny import made_up_questions, save_model, word_tokenizer
from transformers import AutoModelForCausalLM, AutoTokenizer, BitsAndBytesConfig

from anchorprobe import AnchorprobeError, Detector, cli
from anchorprobe.answers.prompts import load_tokenizer
from anchorprobe.detectors.signature import signature
from anchorprobe.engine.core import Engine
from anchorprobe.engine.flows import Replay
from anchorprobe.engine.literal import literal_read
from anchorprobe.engine.model.loading import load_model
from anchorprobe.engine.trace import Flow, Trace
from anchorprobe.models.checkpoints import resolve
from anchorprobe.models.preflight import preflight
from anchorprobe.study.registry import load_registry

QUESTIONS = [row["question"] + " really?" * (number % 3) for number, row in enumerate(made_up_questions(12, seed=5))]


def save_family(folder, name):
    tokenizer = word_tokenizer()
    family_model(name, vocab_size=len(tokenizer), tie_word_embeddings=False).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "refused"), [("gpt-oss", set()), ("Qwen3.5", {"windows", "heads", "reasoning"})])
def test_every_experiment_and_detector_runs_on_the_plain_backend(project, name, refused):
    folder = save_family(project.folder / "other", name)
    project.config |= {
        "models": {"one": {"id": folder}},
        "detectors": {"seeds": 1},
        "robustness": {"without": ["pr", "saliency"]},
    }
    project.config["experiments"] = only(*set(load_registry().experiments) - refused)
    project.run()
    assert set(pd.read_csv(project.results / "tables/summary.csv").backend) == {"plain"}

    model = AutoModelForCausalLM.from_pretrained(folder)
    detector = Detector.load(
        project.results / "detectors/one/mine", model=model, tokenizer=AutoTokenizer.from_pretrained(folder)
    )
    model.generation_config.eos_token_id = detector._about.end_ids
    with detector.watch() as watched:
        output = model.generate(**detector.inputs(QUESTIONS[::3]), max_new_tokens=2, do_sample=False)
    scored = detector.score(QUESTIONS[::3])
    pd.testing.assert_frame_equal(watched.scores(output), scored, atol=2e-3)
    assert scored.p_hallucination.std() > 0


def test_a_run_refuses_a_cut_without_meaning_before_it_needs_weights(project):
    project.config["models"]["one"]["id"] = save_family(project.folder / "other", "LFM2")
    jobs = project.run("--config", "knockout={softmax: after}", succeeds=False)
    assert "has no meaning in it" in project.output and not any("weights" in job for job in jobs)


@pytest.mark.parametrize("name", WRAPPERS)
def test_a_wrapper_loads_and_has_the_size_that_was_foretold(tmp_path, name):
    checkpoint, _ = preflight(resolve(save_family(tmp_path, name), None), ["mlp"])
    model, trace = load_model(tmp_path, "float32", "cpu"), Trace(list(range(10, 22)), [11], [9])
    found = Engine(model).read([trace], ["mlp"])["mlp"][:, 0]
    saved = family_model(name, vocab_size=len(word_tokenizer()), tie_word_embeddings=False)
    torch.testing.assert_close(found, literal_read(saved, trace, ["mlp"])["mlp"], atol=3e-4, rtol=1e-4)
    assert (checkpoint.layers, checkpoint.width, checkpoint.parameters) == (3, 32, saved.num_parameters())


def test_check_tells_size_backend_and_sites_or_the_refusal(project, monkeypatch, capsys):
    monkeypatch.chdir(project.folder)

    def check(name, **more):
        config = project.config | {"models": {"one": {"id": save_family(project.folder / name, name)}}} | more
        (project.folder / "study.yaml").write_text(yaml.safe_dump(config))
        try:
            cli.main(["check", "--configfile", "study.yaml"])
        except SystemExit as stop:
            return f"{stop.code} {''.join(capsys.readouterr())}"
        return capsys.readouterr().out

    count = family_model("Qwen3.5", vocab_size=len(word_tokenizer()), tie_word_embeddings=False).num_parameters()
    told = check("Qwen3.5")
    assert f"{count:,} parameters. Sites: attn, mlp, resid." in told and "plain, since it has recurrent" in told
    assert "Probe the site resid instead" in check("Nemotron-H")
    assert "Sites: resid." in check("Nemotron-H", probe={"sites": ["resid"]})


def test_a_config_that_leaves_out_its_defaults_has_its_true_size(tmp_path):
    """Gemma-3-27B's states no vocabulary, for one."""
    text = {"hidden_size": 5376, "intermediate_size": 21504, "num_hidden_layers": 62, "head_dim": 128}
    text |= {"model_type": "gemma3_text", "num_attention_heads": 32, "num_key_value_heads": 16}
    vision = {"hidden_size": 1152, "intermediate_size": 4304, "num_hidden_layers": 27, "num_attention_heads": 16}
    vision |= {"model_type": "siglip_vision_model", "image_size": 896, "patch_size": 14, "vision_use_head": False}
    save_model(tmp_path)
    (tmp_path / "config.json").write_text(
        json.dumps({"model_type": "gemma3", "text_config": text, "vision_config": vision})
    )
    assert round(preflight(resolve(str(tmp_path), None))[0].parameters / 1e9, 1) == 27.4


def in_4_bits(parent):
    pytest.importorskip("bitsandbytes")
    whole, folder = save_model(parent / "whole", hidden_size=64, intermediate_size=128), parent / "nf4"
    shutil.copytree(whole, folder)
    bits = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
    AutoModelForCausalLM.from_pretrained(whole, quantization_config=bits, device_map="cpu").save_pretrained(folder)
    return folder


@pytest.mark.parametrize("used", [False, True])
def test_4_bit_weights_keep_their_gradients_and_signature_on_a_cpu_that_repacks_them(tmp_path, used):
    folder = in_4_bits(tmp_path)
    plain, model = (load_model(folder, "float32", "cpu") for _ in range(2))
    for one, repacks in [(plain, False), (model, True)]:
        for layer in one.modules():
            if hasattr(layer, "support_avx512bf16_for_cpu"):
                layer.support_avx512bf16_for_cpu, state = repacks, layer.weight.quant_state
                state.absmax = state.absmax.bfloat16().float()  # as repacking rounds them
    if used:
        if not import_module("bitsandbytes.functional").has_avx512bf16():
            pytest.skip("bitsandbytes runs repacked weights only on a CPU with AVX512-BF16")
        model(torch.tensor([[10, 11]]))
    before = [weight.clone() for weight in model.parameters()]
    assert all(map(torch.equal, before, plain.parameters())) != used

    flows = [Flow(list(range(10, 22)), 11, [3, 4], [9, 10, 11])]
    found, expected = (Replay(Engine(one), flows, "mlp", 1).saliency(torch.ones(64))[0] for one in (model, plain))
    assert expected.all() and torch.allclose(found, expected, rtol=1e-3)
    assert all(map(torch.equal, signature(model).values(), signature(plain).values()))
    assert all(map(torch.equal, before, model.parameters()))


def test_a_study_in_4_bits_and_its_detector_record_that(project):
    folder, whole = in_4_bits(project.folder), project.folder / "whole"
    model, trace = load_model(folder, "float32", "cpu"), Trace(list(range(10, 22)), [11], [9])
    found, expected = Engine(model).read([trace], ["mlp"])["mlp"][:, 0], literal_read(model, trace, ["mlp"])["mlp"]
    assert (found - expected).norm() < 0.02 * expected.norm()

    project.config |= {"models": {"one": {"id": str(folder)}}, "detectors": {"seeds": 1}}
    project.run()
    assert set(pd.read_csv(project.results / "tables/summary.csv").quantisation) == {"bitsandbytes, 4 bits"}
    detector = project.results / "detectors/one/mine"
    assert "quantised by `bitsandbytes, 4 bits`" in (detector / "card.md").read_text()
    assert Detector.load(detector).score(QUESTIONS).p_hallucination.std() > 0
    with pytest.raises(AnchorprobeError, match="is not quantised, as that was"):
        Detector.load(detector, model=AutoModelForCausalLM.from_pretrained(whole), tokenizer=word_tokenizer())


def save_quantised(folder, weights, **settings):
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"quantization_config": settings}))


def test_fp8_weights_are_unpacked(tmp_path):
    model = AutoModelForCausalLM.from_pretrained(save_model(tmp_path, intermediate_size=64))
    weights = load_file(tmp_path / "model.safetensors")
    for name in [name for name in weights if name.endswith("_proj.weight")]:
        weights[name] = (weights[name] * 100).to(torch.float8_e4m3fn)
        weights[f"{name}_scale_inv"] = torch.full([side // 16 for side in weights[name].shape], 0.01)
        model.get_parameter(name).data = weights[name].float() * 0.01
    save_quantised(tmp_path, weights, quant_method="fp8", weight_block_size=[16, 16])
    assert {one.dtype for one in load_model(tmp_path, "bfloat16", "cpu").parameters()} == {torch.bfloat16}
    assert preflight(resolve(str(tmp_path), None))[0].quantisation == "fp8, unpacked"
    traces = [Trace(list(range(10, 22)), [11], [9])]
    found, expected = (Engine(one).read(traces, ["mlp"]) for one in (load_model(tmp_path, "float32", "cpu"), model))
    torch.testing.assert_close(found, expected, atol=3e-4, rtol=1e-4)


def test_mxfp4_experts_are_unpacked(tmp_path):
    """Every weight is the code of 1.0 under a scale of 2 to the power of -3."""
    family_model("gpt-oss", intermediate_size=32).save_pretrained(tmp_path)
    weights = load_file(tmp_path / "model.safetensors")
    for name in [name for name in weights if name.endswith(("experts.gate_up_proj", "experts.down_proj"))]:
        experts, _, outputs = weights.pop(name).shape
        weights[f"{name}_blocks"] = torch.full([experts, outputs, 1, 16], 0x22, dtype=torch.uint8)
        weights[f"{name}_scales"] = torch.full([experts, outputs, 1], 124, dtype=torch.uint8)
    save_quantised(tmp_path, weights, quant_method="mxfp4")
    model = load_model(tmp_path, "float32", "cpu")
    assert model.model.layers[0].mlp.experts.down_proj.unique().tolist() == [0.125]
    assert Engine(model).backend == "plain"


def test_mistrals_tekken_tokenizer_has_offsets(tmp_path):
    data = Path(pytest.importorskip("mistral_common").__file__).parent / "data"
    shutil.copy(data / "tekken_240911.json", Path(save_model(tmp_path, "mistral"), "tekken.json"))
    assert not getattr(AutoTokenizer.from_pretrained(tmp_path), "is_fast", False)
    tokenizer = load_tokenizer(resolve(str(tmp_path), None))
    assert tokenizer("What is", add_special_tokens=False, return_offsets_mapping=True).offset_mapping == [
        (0, 4),
        (5, 7),
    ]
