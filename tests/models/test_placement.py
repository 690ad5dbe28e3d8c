"""Whether a model is offloaded, and that it then stays within what it is offered."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from studies import ROOT

from anchorprobe.cli import main
from anchorprobe.config.options import Size
from anchorprobe.errors import AnchorprobeError
from anchorprobe.models.placement import Hardware, place
from anchorprobe.study.reading import study_of

SMALL, MEDIUM, LARGE = (
    Size(billions=billions, layers=layers, width=width)
    for billions, layers, width in [(3.08, 36, 2048), (8.03, 32, 4096), (70.6, 80, 8192)]
)


@given(st.sampled_from([SMALL, MEDIUM, LARGE]), st.floats(5, 400), st.integers(0, 4), st.floats(8, 141))
def test_any_model_stays_within_any_machine(size, memory_gb, gpus, gpu_gb):
    bytes_each = 2 if gpus else 4
    placed = place(size, bytes_each, Hardware(memory_gb, gpus, gpu_gb), steps=17)
    assert placed.gpus <= gpus and placed.gpu_gb <= gpus * gpu_gb + 1e-6
    assert placed.memory_gb <= memory_gb + 1e-6 or (gpus and not placed.room)
    assert placed.room or size.billions * bytes_each < (gpus * gpu_gb or memory_gb)


def test_more_memory_keeps_more_layers_until_all_fit():
    on_cpu = [place(MEDIUM, 4, Hardware(gb), steps=17).room for gb in (5, 16, 32, 64)]
    assert 0 == on_cpu[0].host_gb < on_cpu[1].host_gb < on_cpu[2].host_gb == 2 * 8.03 and on_cpu[3] is None
    on_cards = [place(LARGE, 2, Hardware(32, gpus, 24), steps=17).room for gpus in (1, 4, 7)]
    assert 0 == on_cards[0].device_gb < 40 < on_cards[1].device_gb and on_cards[2] is None


def test_the_option_overrules_the_memory():
    assert place(LARGE, 2, Hardware(32, 1, 24), offload=False).gpus == 7
    forced = place(SMALL, 4, Hardware(500), offload=True, steps=17)
    assert forced.room.host_gb == 0 and forced.memory_gb < 6
    assert place(LARGE, 2, Hardware(gpus=math.inf, gpu_gb=80)).room is None  # a cluster has more cards
    assert place(LARGE, 2, Hardware(gpus=math.inf, gpu_gb=80), offload=True).gpus == 1


def test_quantised_weights_stay_resident():
    size = LARGE.model_copy(update={"quantised": True})
    assert place(size, 2, Hardware(32, 1, 24)).room is None
    with pytest.raises(AnchorprobeError, match="Quantised weights cannot be offloaded"):
        place(size, 2, Hardware(32, 1, 24), offload=True)


def test_the_option_is_a_switch_or_auto():
    def offload(value):
        return study_of({"models": {"m": {"id": "a/b", "offload": value}}, "datasets": {"nq": {}}}).models["m"].offload

    assert [offload(value) for value in ("auto", True, "false")] == ["auto", True, False]
    with pytest.raises(AnchorprobeError, match=r"models\.m\.offload"):
        offload("disk")


@pytest.fixture
def plan(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")

    def lines(study, *arguments):
        main(["plan", "--configfile", str(ROOT / "config" / study), *arguments])
        return {line.split()[0]: line.split()[1:] for line in capsys.readouterr().out.splitlines()}

    return lines


def test_plan_for_a_described_machine_says_what_is_offloaded_and_what_it_assumes(plan):
    card = plan("figures/llama-3.yaml", "--gpus", "1", "--gpu-gb", "24", "--memory-gb", "32")
    assert [(card[name][2], card[name][-1]) for name in ("llama-3-8b", "llama-3-70b")] == [("1", "no"), ("1", "yes")]
    assert "Warning:" not in card and "a disk that reads 2 GB/s" in " ".join(card["Time:"])
    resident = plan("figures/llama-3.yaml", "--gpu-gb", "24", "--config", "models={llama-3-70b: {offload: false}}")
    assert resident["llama-3-70b"][2] == "7" and "llama-3-70b." in resident["Warning:"]
    laptop = plan("figures/mistral.yaml", "--resources", "mem_mb=8000")["mistral-7b-v0.1"]
    assert (laptop[4], laptop[-1]) == ("8.00", "yes")


def test_plan_counts_only_the_jobs_of_its_targets(plan, tmp_path):
    whole = plan("paper.yaml", "--cluster")
    part = plan("paper.yaml", "--cluster", "--config", "samples=2000", "results/paper/figures/llama-3.pdf")
    assert "qwen3-8b" in whole and "qwen3-8b" not in part
    assert 0 < float(part["llama-3-70b"][-2]) < float(whole["llama-3-70b"][-2])
    assert 0 < float(part["GPU-hours:"][1]) < float(whole["GPU-hours:"][1]) / 4
    assert not (tmp_path / "results").exists()
    with pytest.raises(SystemExit, match=r"Cannot plan for results/paper/figures/lama\.pdf"):
        plan("paper.yaml", "results/paper/figures/lama.pdf")


@pytest.mark.parametrize(
    "arguments", [["--resources", "disk=1"], ["--cluster", "--memory-gb", "9"], ["--config", "sampels=3"]]
)
def test_plan_refuses_what_it_would_not_use(plan, arguments):
    with pytest.raises(SystemExit, match="Error: "):
        plan("figures/qwen3.yaml", *arguments)
