"""What bfloat16 would save, on a stand-in for a processor that has it."""

import re
from types import SimpleNamespace

import pytest
import torch
from studies import ROOT
from tiny import tiny_model

from anchorprobe.cli import main
from anchorprobe.config.options import Size
from anchorprobe.config.paths import Wildcards
from anchorprobe.engine.model import cpu
from anchorprobe.runner.messages import show_jobs
from anchorprobe.runner.terminal.display import Display
from anchorprobe.runtime import processor
from anchorprobe.study import costs
from anchorprobe.study.reading import parse_study


@pytest.fixture
def flags(tmp_path, monkeypatch):
    def pretend(listed):
        processor.CPU_INFO.write_text(f"flags\t\t: fpu avx2 {listed}\n")
        processor.cpu_has_bfloat16.cache_clear()

    monkeypatch.setattr(processor, "CPU_INFO", tmp_path / "cpuinfo")
    monkeypatch.setattr(costs, "core_gflops", lambda: 100)
    yield pretend
    processor.cpu_has_bfloat16.cache_clear()


@pytest.mark.parametrize(
    ("listed", "dtype", "gflop", "gpus", "saved", "seconds"),
    [
        ("avx512_bf16", "auto", 102_000, 0, ["12 min"], 1700),
        ("avx512_bf16", "auto", 1020, 0, [], 17),
        ("avx512_bf16", "auto", 102_000, 1, [], 1),
        ("avx512_bf16", "float32", 102_000, 0, [], 1700),
        ("avx512_bf16", "bfloat16", 102_000, 0, [], 1000),
        ("avx512f", "auto", 102_000, 0, [], 1700),
    ],
)
def test_only_a_long_run_says_what_it_would_save(flags, monkeypatch, listed, dtype, gflop, gpus, saved, seconds):
    flags(listed)
    study, said, boards = parse_study({"models": {"m": {"id": "a/b", "dtype": dtype}}, "datasets": {"nq": {}}}), [], []
    monkeypatch.setattr(Display, "current", SimpleNamespace(say=lambda *lines: said.extend(lines), show=boards.append))
    step = SimpleNamespace(cost=lambda load: costs.Cost(passes=gflop))
    job = SimpleNamespace(name="generate/m/nq", wildcards=Wildcards(model="m", dataset="nq"), step=step)
    estimates = costs.Costs(study, {"m": Size(billions=0.1, layers=2, width=8)}, lambda name: None, 1, gpus)
    show_jobs(study, {"log": job}, lambda: estimates)
    assert re.findall(r"for m would save about (\d+ \w+)", "".join(said)) == saved
    assert boards[0].entries["log"].seconds() == pytest.approx(seconds, abs=1)


def test_plan_says_it_for_this_machine_alone(flags, tmp_path, monkeypatch, capsys):
    flags("avx512_bf16")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    for arguments, is_said in [([], True), (["--cores", "2"], False)]:
        main(["plan", "--configfile", str(ROOT / "config/figures/mistral.yaml"), *arguments])
        assert ("`dtype: bfloat16` for mistral" in capsys.readouterr().out) == is_said


@pytest.mark.parametrize(("listed", "is_packed"), [("avx512_bf16", True), ("avx512f", False)])
def test_bfloat16_weights_are_packed_where_the_processor_has_it(flags, monkeypatch, listed, is_packed):
    flags(listed)
    packed = []
    monkeypatch.setattr(cpu, "pack_linear_layers", packed.append)
    monkeypatch.setattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", lambda: True, raising=False)
    cpu.lay_out(tiny_model().bfloat16(), decoding=True, gradients=False)
    assert bool(packed) == is_packed
