"""GPU leases, with pretend devices, and the estimates of a model's needs."""

import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from studies import ROOT
from tiny import ARCHITECTURES, save_model, tiny_model

from anchorprobe.cli.commands import main
from anchorprobe.config.files import read_config
from anchorprobe.config.options import Size
from anchorprobe.models.checkpoints import resolve
from anchorprobe.runtime import gpus
from anchorprobe.runtime.gpus import Gpu, lease, visible_gpus
from anchorprobe.study.needs import estimate, hardware
from anchorprobe.study.reading import parse_study, study_of

FOUR = [Gpu(str(index), str(index)) for index in range(4)]


@pytest.fixture(autouse=True)
def own_locks(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


@pytest.fixture
def three_installed(tmp_path, monkeypatch):
    tool = tmp_path / "nvidia-smi"
    tool.write_text("#!/bin/sh\nprintf 'GPU-aaa1, 24576\\nGPU-bbb2, 24576\\nGPU-ccc3, [N/A]\\n'\n")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    gpus.ask_driver.cache_clear()
    yield
    gpus.ask_driver.cache_clear()


@pytest.mark.parametrize(
    ("listed", "names"),
    [
        (None, ["GPU-aaa1", "GPU-bbb2", "GPU-ccc3"]),
        ("2, 0", ["2", "0"]),
        ("GPU-bbb2,GPU-cc", ["GPU-bbb2", "GPU-cc"]),
        ("1,GPU-bbb2", ["1"]),
        ("MIG-x1,MIG-x2", ["MIG-x1", "MIG-x2"]),
        ("0,7,1", ["0"]),
        ("-1", []),
        ("", []),
    ],
)
def test_jobs_stay_within_the_users_devices(three_installed, monkeypatch, listed, names):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES") if listed is None else monkeypatch.setenv("CUDA_VISIBLE_DEVICES", listed)
    assert [gpu.name for gpu in visible_gpus()] == names


def test_one_device_under_two_names_is_leased_once(three_installed, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    with lease(visible_gpus(), 1):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-bbb2,GPU-aaa1")
        with lease(visible_gpus(), 1) as second:
            assert second[0].name == "GPU-aaa1"


def test_concurrent_jobs_of_any_size_never_share():
    in_use, guard = [], threading.Lock()

    def job(count):
        with lease(FOUR, count) as mine:
            with guard:
                clash = set(mine) & set(in_use)
                in_use.extend(mine)
            time.sleep(0.05)
            with guard:
                in_use[:] = [gpu for gpu in in_use if gpu not in mine]
        return len(set(mine)), clash

    counts = [3, 3, 1, 2, 1, 4, 1, 1]
    with ThreadPoolExecutor(len(counts)) as pool:
        assert list(pool.map(job, counts)) == [(count, set()) for count in counts]


def test_jobs_share_when_told_to_and_free_devices_go_first():
    with lease(FOUR[:2], 1, 2) as first, lease(FOUR[:2], 1, 2) as second, lease(FOUR[:2], 2, 2) as third:
        assert (first, second, third) == (FOUR[:1], FOUR[1:2], FOUR[:2])


def test_slurm_jobs_may_each_have_a_device_zero(monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    with lease(FOUR[:2], 1) as first:
        monkeypatch.setenv("SLURM_JOB_ID", "2")
        with lease(FOUR[:2], 1) as second:
            assert first == second


def test_a_killed_job_frees_its_device():
    code = "from anchorprobe.runtime.gpus import *\nwith lease([Gpu('0', '0')], 1): print(flush=True); time.sleep(600)"
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        with lease(FOUR, 1) as during:
            holder.kill()
    with lease(FOUR, 1) as after:
        assert (during, after) == (FOUR[1:2], FOUR[:1])


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_the_size_estimated_from_a_config_is_close(tmp_path, architecture):
    model = tiny_model(architecture, max_position_embeddings=8, **({"intermediate_size": 128}))
    model.save_pretrained(tmp_path / "model")
    checkpoint = resolve(str(tmp_path / "model"), None)
    assert (checkpoint.layers, checkpoint.width) == (3, 32)
    assert checkpoint.parameters == pytest.approx(model.num_parameters(), rel=0.13)


def test_a_large_model_takes_several_gpus(three_installed, monkeypatch):
    study = parse_study(read_config(ROOT / "config/paper.yaml"))

    def gpus_for(model):
        return estimate(study, model, study.models[model].size, hardware(study, on_gpu=True)).gpus

    assert (gpus_for("llama-3-8b"), gpus_for("llama-3-70b")) == (1, 2)  # assuming 80 GB
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    assert (gpus_for("llama-3-8b"), gpus_for("llama-3-70b")) == (1, 7)  # seeing 24 GiB


def test_plan_prints_every_model_and_writes_nothing(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    main(["plan", "--configfile", str(ROOT / "config/paper.yaml"), "--cluster"])
    rows = {line.split()[0]: line.split()[1:] for line in capsys.readouterr().out.splitlines()}
    assert rows["llama-3-70b"][:3] == ["70.60", "80", "2"] and "mistral-7b-instruct-v0.3" in rows
    assert not list(tmp_path.iterdir())

    (tmp_path / "study.yaml").write_text(f"models: {{m: {{id: {save_model(tmp_path / 'm')}}}}}\ndatasets: {{nq: }}")
    main(["plan", "--configfile", "study.yaml"])
    said = capsys.readouterr().out
    assert "0 GPU(s)" in said and "questions of a dataset for 80% power" in said and "nq has 1,000" in said


@pytest.mark.parametrize(("capability", "count"), [("7.5", 3), ("8.6", 2)])
def test_a_card_without_bfloat16_is_planned_for_float32(tmp_path, monkeypatch, capability, count):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho 'GPU-aaa1, 15360, 580.65.06, {capability}'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(gpus, "ask_driver", gpus.ask_driver.__wrapped__)
    study = study_of({"models": {"m": {"id": "a/b"}}, "datasets": {"cities": {}}})
    assert estimate(study, "m", Size(billions=8, layers=32, width=4096), hardware(study, True)).gpus == count


@pytest.mark.parametrize(("device", "weights_gb"), [("auto", 16), ("mps", 16), ("cpu", 32)])
def test_a_mac_is_planned_in_the_precision_that_it_runs_in(monkeypatch, device, weights_gb):
    monkeypatch.setattr("platform.mac_ver", lambda: ("15.1", ("", "", ""), "arm64"))
    study = parse_study({"models": {"m": {"id": "a/b"}}, "datasets": {"cities": {}}, "compute": {"device": device}})
    needs = estimate(study, "m", Size(billions=8, layers=32, width=4096), hardware(study, on_gpu=False))
    assert needs.memory_gb == 18.5 + weights_gb
