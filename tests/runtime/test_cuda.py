"""A GPU that is there and cannot be used stops the run. nvidia-smi and torch's answers are stand-ins."""

import os

import pytest
import torch

from anchorprobe import AnchorprobeError
from anchorprobe.engine.model.loading import choose_device
from anchorprobe.runtime import cuda, gpus

MISMATCH = "echo 'Failed to initialize NVML: Driver/library version mismatch\nNVML library version: 535.183'; exit 18"


def card(driver):
    return f"echo 'GPU-aaa1, 24576, {driver}.54.03'"


@pytest.fixture
def nvidia_smi(tmp_path, monkeypatch):
    def install(script):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)
        gpus.ask_driver.cache_clear()

    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    yield install
    gpus.ask_driver.cache_clear()


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (MISMATCH, r"version mismatch.*Restart the machine.*Driver 535 suits .*cu126"),
        ("echo 'cannot communicate with the NVIDIA driver'; exit 9", r"cannot communicate.*from 580 on suits .*cu130"),
        (card(550), r"torch .*Driver 550 suits .*cu126"),
        (card(580), r"Driver 580 suits .*cu130"),
        (card(470), "Driver 470 is too old"),
    ],
)
def test_the_cause_the_build_and_the_way_on_are_named(nvidia_smi, monkeypatch, script, message):
    nvidia_smi(script)
    with pytest.raises(AnchorprobeError, match=f"{message}.*`compute.device: cpu`"):
        choose_device("auto")
    assert choose_device("cpu") == "cpu"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert cuda.gpu_problem("auto") is None


def test_a_machine_without_a_card_is_no_problem(nvidia_smi):
    nvidia_smi("echo 'No devices were found'; exit 6")
    assert cuda.gpu_problem("auto") is None


@pytest.mark.parametrize(
    ("capability", "usable"), [((7, 0), False), ((7, 5), True), ((8, 9), True), ((11, 0), False), ((13, 0), True)]
)
def test_a_card_for_which_torch_has_no_code_is_named(nvidia_smi, monkeypatch, capability, usable):
    nvidia_smi(card(580))
    answers = {"is_available": True, "device_count": 1, "get_device_capability": capability, "get_device_name": "Card"}
    answers["get_arch_list"] = ["sm_75", "sm_80", "sm_86", "sm_90a", "sm_100", "sm_120", "compute_120"]
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    problem = cuda.gpu_problem("auto", cuda.torch_failure)
    assert problem is None if usable else "has no code for Card. Cards before Turing need" in problem


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a torch that can use no GPU")
@pytest.mark.parametrize("script", [MISMATCH, card(535)], ids=["mismatch", "listed"])
def test_a_study_stops_before_its_first_job_unless_it_needs_no_model(done, nvidia_smi, tmp_path, script):
    nvidia_smi(script)
    machine = {"PATH": os.environ["PATH"], "CUDA_VISIBLE_DEVICES": "0"}
    done.config["compute"]["device"] = "auto"
    assert done.run("tables", "--forcerun", "tables", env=machine) == {"tables"}
    done.config["seed"] = 1
    assert done.run(env=machine, succeeds=False) == set() and "Driver 535 suits" in done.output
    done.config["compute"]["device"] = "cpu"
    assert "generate/one/mine" in done.run("my results/runs/one/mine/answers.parquet", env=machine)
