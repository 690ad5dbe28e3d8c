"""`make gpu-check`, at the tiny size that it has without a GPU."""

import os
import subprocess
import sys
import time

import pytest
import torch
from pretend_gpus import PretendGpus, put
from studies import ROOT, Project

from anchorprobe.engine import attention, flows, selfcheck
from anchorprobe.engine.tree import TokenTree
from anchorprobe.errors import AnchorprobeError
from anchorprobe.runtime.gpus import Gpu
from benchmarks.gpu import busy

sys.path.append(str(ROOT))
from benchmarks.gpu import agreement, installed, models, speed, study
from benchmarks.gpu.check import check


@pytest.fixture(autouse=True)
def few_samples(monkeypatch):
    monkeypatch.setattr(agreement, "SAMPLES", 2)
    monkeypatch.setattr(speed, "NEW_TOKENS", 2)
    monkeypatch.setattr(speed, "LITERAL_SAMPLES", 1)
    monkeypatch.setitem(speed.SAMPLES, "cpu", 2)


def test_it_passes_with_its_study(warm, capsys):
    """The experiments and detectors are only planned here. Their own tests run them."""

    def run(folder, config):
        project = Project(folder, config, warm)
        project.run("--dry-run")
        assert all(name in project.output for name in ("saliency", "patching", "detector"))
        project.config |= {"experiments": False, "detectors": False}
        project.run("--scheduler", "greedy")
        return 0, project.output

    assert check("cpu", run, ["Mistral-7B-v0.3"]) == []
    printed = capsys.readouterr().out
    assert all(part in printed for part in ("NO GPU", "bfloat16, saliency", "plan's estimate", "ran to its report"))


def test_its_own_gpu_branches(monkeypatch, capsys):
    def from_shape(shape, dtype, device):
        model = real(shape, dtype, "meta" if device == "meta" else "cpu")
        put(model, device)
        return model

    real = models.from_shape
    monkeypatch.setattr(models, "from_shape", from_shape)
    monkeypatch.setitem(models.SHAPES, "Qwen3-8B", models.SHAPES["Qwen3-8B"] | models.TINY)
    for sizes in (speed.SAMPLES, speed.ROUNDS, speed.MATRIX_SIZES):
        monkeypatch.setitem(sizes, "cuda", sizes["cpu"])
    answers = {"is_available": True, "is_bf16_supported": True, "get_device_name": "Pretend", "mem_get_info": [8e10]}
    answers |= {"reset_peak_memory_stats": None, "max_memory_reserved": 1.5e9, "is_current_stream_capturing": False}
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
    with PretendGpus():
        assert check("cuda", None, ["Qwen3-8B"]) == []
    assert "saliency, peak GB 1.5" in " ".join(capsys.readouterr().out.split())


def test_a_fault_in_the_engine_fails_it_in_both_types(monkeypatch):
    def ignoring_cuts(tree, trace):
        return add(tree, type(trace)(trace.ids, trace.read))

    add, gradients = TokenTree.add, flows._gradients
    monkeypatch.setattr(TokenTree, "add", ignoring_cuts)
    monkeypatch.setattr(attention.ForwardContext, "cut", lambda *_: None)
    monkeypatch.setattr(flows, "_gradients", lambda *given: [2 * slope for slope in gradients(*given)])
    monkeypatch.setattr(selfcheck, "check_engine", lambda _: None)
    failures = "\n".join(check("cpu", lambda *_: (1, "its last words"), ["Llama-3-8B"]))
    for dtype in ("float32", "bfloat16"):
        for quantity in ("cut before the softmax", "cut after the softmax", "reweighting gradients", "saliency"):
            assert f"{dtype}, {quantity}" in failures
    assert "large batches" in failures and "its last words" in failures and "untouched" not in failures


def test_forgetting_while_generating_fails_it(monkeypatch):
    write = attention.KeyValues.write
    monkeypatch.setattr(attention.KeyValues, "write", lambda *given: write(*given) * (len(given[-1]) > 2))
    model, samples = models.build("Llama-3-8B", torch.bfloat16, "cpu"), agreement.draw_samples(2, 300)
    assert agreement.generation_shortfall(model, samples) > agreement.SHORTFALL_LIMITS["bfloat16"]


def test_a_study_that_fell_back_to_the_cpu_fails_it(tmp_path):
    def run(folder, config):
        (folder / "results").mkdir()
        (folder / "results" / "report.html").touch()
        (folder / "results" / "job.log").write_text("Loaded LlamaForCausalLM in float32 on cpu.\n")
        return 0, ""

    assert "on cuda" in study.check_study(tmp_path, "cuda", run)


@pytest.mark.parametrize(("name", "billions"), [("Llama-3-8B", 8.03), ("Mistral-7B-v0.3", 7.25), ("Qwen3-8B", 8.19)])
def test_the_shapes_have_the_published_sizes_and_shrink_to_the_card(name, billions):
    shape = models.SHAPES[name]
    assert round(models.from_shape(shape, torch.float32, "meta").num_parameters() / 1e9, 2) == billions
    assert models.layers_that_fit(shape, torch.float32, 78 * 2**30) == shape["num_hidden_layers"]
    assert 2 <= models.layers_that_fit(shape, torch.float32, 15 * 10**9) < 10
    with pytest.raises(AnchorprobeError, match="too little"):
        models.layers_that_fit(shape, torch.float32, 10**9)


def test_what_is_missing_is_named(tmp_path):
    (tmp_path / "pyproject.toml").write_text('[project]\ndependencies = ["torch>=99", "numpy", "not-installed>=1"]')
    lacking = installed.missing(tmp_path / "pyproject.toml")
    assert list(lacking) == ["torch", "not-installed"] and "torch>=99 (it has 2." in lacking["torch"]
    command = ["make", "gpu-check", f"PYTHON={sys.executable} -S"]  # which hides all that is installed
    done = subprocess.run(command, cwd=ROOT, env=os.environ | {"PYTHONPATH": ""}, capture_output=True, text=True)
    assert done.returncode and "lacks packaging" in done.stderr and "pip" not in done.stdout


def test_the_cards_utilisation_is_read_from_the_driver(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text(
        f"#!/bin/sh\nprintf '0\\n[N/A]\\n80\\n'; touch {tmp_path}/said; exec sleep 60\n"
    )
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setattr(busy, "visible_gpus", lambda: [Gpu("0", "GPU-aa")])
    with busy.sampling_utilisation() as found:
        while not (tmp_path / "said").exists():
            time.sleep(0.01)
    assert found == [0, 80]
