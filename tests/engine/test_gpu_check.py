"""`make gpu-check`, at the tiny size that it has without a GPU."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager

import psutil
import pytest
import torch
from pretend_gpus import PretendGpus, put
from studies import ROOT
from transformers import AutoModelForCausalLM, AutoTokenizer

from anchorprobe.engine import attention, edit, flows, selfcheck
from anchorprobe.engine.core import Engine
from anchorprobe.engine.model import offloaded
from anchorprobe.engine.tree import TokenTree
from anchorprobe.errors import AnchorprobeError
from anchorprobe.runtime.gpus import Gpu
from benchmarks.gpu import (
    agreement,
    bounded,
    busy,
    engine,
    engines,
    installed,
    made_up,
    models,
    probes,
    profile,
    speed,
    study,
)
from benchmarks.gpu.record import Record


@pytest.fixture(autouse=True)
def few_samples(monkeypatch):
    monkeypatch.setattr(agreement, "SAMPLES", 2)
    monkeypatch.setattr(speed, "NEW_TOKENS", 2)
    monkeypatch.setattr(speed, "LITERAL_SAMPLES", 1)
    monkeypatch.setitem(speed.SAMPLES, "cpu", 2)
    monkeypatch.setattr(engine, "missing", lambda: {"all": "that `plan` needs, which is slow to start"})


@pytest.fixture
def record(tmp_path):
    return Record.new(tmp_path / "out" / "part.txt")


def said(record):
    return " ".join(record.path.read_text().split())


def test_the_engine_passes(record, tmp_path):
    engine.check_engine("cpu", record, tmp_path, ["Mistral-7B-v0.3"])
    assert record.failures == []
    for line in ("recipe plain error", "tree, edited", "plain, generation", "offloaded, saliency", "samples/s"):
        assert line in said(record)


@pytest.mark.slow
def test_the_command_runs_and_profiles_the_figure(tmp_path):
    command = [sys.executable, "-m", "benchmarks.gpu", "--device", "cpu", "--only", "profile", "--out", tmp_path]
    subprocess.run(command, cwd=ROOT, check=True)
    for line in ("NO GPU", "plan's estimate about", "usable answers 200", "(imports)", "This part passed"):
        assert line in said(Record(tmp_path / "profile.txt"))


def test_its_own_gpu_branches(monkeypatch, record, tmp_path):
    def from_shape(shape, dtype, device):
        model = real(shape, dtype, "meta" if device == "meta" else "cpu")
        put(model, device)
        return model

    real = models.from_shape
    monkeypatch.setattr(models, "from_shape", from_shape)
    monkeypatch.setitem(models.SHAPES, "Qwen3-8B", models.SHAPES["Qwen3-8B"] | models.TINY)
    for sizes in (speed.SAMPLES, speed.ROUNDS, speed.MATRIX_SIZES):
        monkeypatch.setitem(sizes, "cuda", sizes["cpu"])
    monkeypatch.setitem(probes.SIZES, "cuda", probes.SIZES["cpu"])
    monkeypatch.setattr(engine, "_offloaded", lambda *_: None)  # pretended tensors cannot be offloaded
    answers = {"is_available": True, "is_bf16_supported": True, "mem_get_info": [8e10]}
    answers |= {"reset_peak_memory_stats": None, "max_memory_reserved": 1.5e9, "is_current_stream_capturing": False}
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
    with PretendGpus():
        engine.check_engine("cuda", record, tmp_path, ["Qwen3-8B"])
    assert record.failures == []
    assert "saliency, peak GB 1.5" in said(record)


def test_a_fault_in_the_engine_fails_it_in_both_types(monkeypatch, record, tmp_path):
    def ignoring_cuts(tree, trace):
        return add(tree, type(trace)(trace.ids, trace.read))

    add, gradients = TokenTree.add, flows._gradients
    monkeypatch.setattr(TokenTree, "add", ignoring_cuts)
    monkeypatch.setattr(attention.ForwardContext, "cut", lambda *_: None)
    monkeypatch.setattr(flows, "_gradients", lambda *given: [2 * slope for slope in gradients(*given)])
    monkeypatch.setattr(selfcheck, "check_engine", lambda _: None)
    monkeypatch.setattr(edit.Change, "__call__", lambda _, rows, heads: rows)
    engine.check_engine("cpu", record, tmp_path, ["Llama-3-8B"])
    failures = "\n".join(record.failures)
    for dtype in ("float32", "bfloat16"):
        for quantity in ("cut before", "cut after", "edited", "reweighting gradients", "saliency"):
            assert f"{dtype}, tree, {quantity}" in failures
        assert f"{dtype}, plain, edited" in failures
    assert "large batches" in failures and "untouched" not in failures


def test_a_fault_in_bringing_weights_in_fails_it(monkeypatch, tmp_path):
    product = offloaded._product
    monkeypatch.setattr(offloaded, "_product", lambda *given: 1.01 * product(*given))
    model, engine_for = engines.offloaded("Llama-3-8B", "cpu", tmp_path)
    assert not next(agreement.compare(model, ["float32"], {"offloaded": engine_for})).agrees


def test_an_engine_that_fell_back_to_the_plain_backend_fails_it(monkeypatch):
    def check_engine(checked):
        if not checked.is_plain:
            raise AnchorprobeError("The token tree is wrong.")

    monkeypatch.setattr(selfcheck, "check_engine", check_engine)
    with pytest.raises(RuntimeError, match="chose the backend plain"):
        engines.BACKENDS["tree"](models.build("Llama-3-8B", torch.float32, "cpu"))


def test_probes_that_differ_or_were_not_fitted_on_the_card_fail_it(monkeypatch):
    monkeypatch.setitem(probes.SIZES, "cuda", probes.SIZES["cpu"])
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(RuntimeError, match="were fitted on cpu"):
        probes.compare_probes("plain", "cuda")
    fit, factors = probes.fit_by_recipe, iter([1, 1.1, 1])  # to warm up, on the device, and on the CPU
    monkeypatch.setattr(probes, "fit_by_recipe", lambda *given: next(factors) * fit(*given))
    assert not probes.compare_probes("tuned", "cpu")[0].agrees


def test_forgetting_while_generating_fails_it(monkeypatch):
    write = attention.KeyValues.write
    monkeypatch.setattr(attention.KeyValues, "write", lambda *given: write(*given) * (len(given[-1]) > 2))
    model, samples = models.build("Llama-3-8B", torch.bfloat16, "cpu"), agreement.draw_samples(2, 300)
    assert (
        agreement.generation_shortfall(Engine.of_checked(model), model, samples)
        > agreement.SHORTFALL_LIMITS["bfloat16"]
    )


def test_the_random_model_is_whole_and_says_only_words_that_can_be_gold(tmp_path):
    made_up.write_study(tmp_path, "cpu")
    model, report = AutoModelForCausalLM.from_pretrained(tmp_path / "model", output_loading_info=True)
    assert not report["missing_keys"]
    tokens = model(torch.arange(100)[None]).logits[0].argmax(-1)
    words = {word.strip() for word in AutoTokenizer.from_pretrained(tmp_path / "model").batch_decode(tokens[:, None])}
    assert len(words) > 10 and words <= set(made_up.WORDS)


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_run_that_fell_back_to_the_cpu_or_was_killed_fails_with_its_figures(is_killed, monkeypatch, record, tmp_path):
    def anchorprobe(folder, config, command, target, follow=None, imports=()):
        if command == "plan":
            return "Time: about 2 min for these targets."
        logs = folder / "results" / "logs"
        for job, text in {"generate": "Loaded LlamaForCausalLM in float32 on cpu.\n" + usage, "probes": ""}.items():
            (logs / job).mkdir(parents=True)
            (logs / job / "random.log").write_text(text)
        follow("half done")
        if is_killed:
            raise AnchorprobeError("killed")

    @contextmanager
    def sampling_utilisation():
        yield [20, 80]

    usage = "Finished: seconds=3.5 model_seconds=2.0 fitting_seconds=0.0"
    monkeypatch.setattr(study, "write_study", lambda *_: {"samples": 1, "compute": {"device": "cuda"}})
    monkeypatch.setattr(study, "anchorprobe", anchorprobe)
    monkeypatch.setattr(study, "sampling_utilisation", sampling_utilisation)
    study.check_figure("cuda", record, tmp_path)
    assert ("killed" if is_killed else "loaded it on ['cpu']") in "\n".join(record.failures)
    for line in ("busy 50% | half done", "busy share 50% plan's estimate about 2 min", "generate 3.5 2.0 0.0"):
        assert line in said(record)


def test_a_part_that_runs_out_of_time_can_sum_up_and_leaves_no_process(monkeypatch, tmp_path):
    wait, started = subprocess.Popen.wait, tmp_path / "started"

    def time_is_up_once_it_has_started(process, timeout=None):
        while not started.exists():
            time.sleep(0.01)
        monkeypatch.setattr(subprocess.Popen, "wait", wait)
        raise subprocess.TimeoutExpired(process.args, timeout)

    monkeypatch.setattr(subprocess.Popen, "wait", time_is_up_once_it_has_started)
    script = f"cd {tmp_path}; sleep 600 & echo $! > pid; touch started; wait; touch summed-up"
    assert bounded.run_within(["sh", "-c", script], 600) is None
    assert (tmp_path / "summed-up").exists() and not psutil.pid_exists(int((tmp_path / "pid").read_text()))
    assert bounded.run_within(["sleep", "600"], 0.1) is None
    assert bounded.run_within(["sh", "-c", "exit 3"], 600) == 3


def test_a_job_that_is_killed_leaves_its_samples(tmp_path):
    (tmp_path / "results" / "logs" / "generate").mkdir(parents=True)
    job = """
import logging, os, time
logging.FileHandler("results/logs/generate/random.log")
def until_saved():
    while not os.path.exists("generate.random.folded"):
        time.sleep(0.01)
until_saved()
os._exit(0)
"""
    env = os.environ | {"PYTHONPATH": str(profile.SAMPLER), "ANCHORPROBE_STACKS": str(tmp_path)}
    subprocess.run([sys.executable, "-c", job], cwd=tmp_path, env=env, timeout=60, check=True)
    assert "__main__.<module>:7;__main__.until_saved:" in (tmp_path / "generate.random.folded").read_text()


def test_the_profile_is_of_the_rule_whose_jobs_take_longest_together(record, tmp_path):
    (tmp_path / "generate.one.folded").write_text("anchorprobe.work:1;anchorprobe.decode:2 3000\n")
    (tmp_path / "probes.one.folded").write_text("anchorprobe.work:1;anchorprobe.fit:5;torch.mm:9 2000\n")
    (tmp_path / "probes.two.folded").write_text(
        "anchorprobe.work:1;anchorprobe.fit:6;anchorprobe.fit:5 1000\nanchorprobe.work:2;(imports) 1000\n"
    )
    profile.show_slowest(record, tmp_path)
    for line in ("probes 4.0 s", "call 3.00 s 75% anchorprobe.fit 1.00", "75% anchorprobe.fit:5", "50% torch.mm:9"):
        assert line in said(record)
    assert "decode" not in said(record)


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
    """Like many programs, the stand-in holds its lines back unless it writes to a terminal."""
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\ntest -t 1 && printf '0\\n[N/A]\\n80\\n'; exec sleep 60\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setattr(busy, "visible_gpus", lambda: [Gpu("0", "GPU-aa")])
    with busy.sampling_utilisation() as found:
        for _ in range(3000):
            time.sleep(0.01 * (len(found) < 2))
    assert found == [0, 80]
