"""Quantised checkpoints compute in the dtype that is recorded, load no remote code, or are refused in time."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
from peft import LoraConfig, get_peft_model
from tiny import save_model, tiny_model
from transformers import AutoModelForCausalLM, BitsAndBytesConfig

from anchorprobe.cli.check import check_study
from anchorprobe.config.options import ComputeOptions
from anchorprobe.engine.core import Engine
from anchorprobe.engine.model.loading import load_model
from anchorprobe.engine.trace import Trace
from anchorprobe.errors import AnchorprobeError
from anchorprobe.models.checkpoints import Checkpoint, resolve
from anchorprobe.models.preflight import loaded_dtype, preflight
from anchorprobe.models.session import Session
from anchorprobe.runtime.storage import write_table
from anchorprobe.steps.samples import Generate
from anchorprobe.steps.step import Files
from anchorprobe.study.reading import parse_study

pytest.importorskip("bitsandbytes")


def quantised(folder, dtype="float32", **settings):
    whole, config = save_model(folder, hidden_size=64, intermediate_size=128), BitsAndBytesConfig(**settings)
    return AutoModelForCausalLM.from_pretrained(whole, dtype=dtype, quantization_config=config, device_map="cpu")


def stating(folder, **settings):
    """A checkpoint whose config alone is quantised, which is all that is there before its download."""
    file = Path(save_model(folder), "config.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | {"quantization_config": settings}))
    return str(folder)


@pytest.mark.parametrize("storage", ["uint8", "bfloat16"])
@pytest.mark.parametrize(("saved", "asked"), [("bfloat16", "float32"), ("float16", "bfloat16")])
def test_4_bits_compute_in_the_dtype_that_is_asked_for(tmp_path, monkeypatch, saved, asked, storage):
    settings = {"bnb_4bit_quant_type": "nf4", "bnb_4bit_compute_dtype": saved, "bnb_4bit_quant_storage": storage}
    original = quantised(tmp_path / "whole", saved, load_in_4bit=True, **settings)
    original.save_pretrained(tmp_path / "nf4")
    traces, bitsandbytes = [Trace(list(range(10, 22)), [11], [9])], sys.modules["bitsandbytes"]
    expected = Engine(original).read(traces, ["resid"])["resid"].float()
    multiply, multiplied = bitsandbytes.matmul_4bit, set()
    monkeypatch.setattr(bitsandbytes, "matmul_4bit", lambda x, *a, **k: multiplied.add(x.dtype) or multiply(x, *a, **k))
    model = load_model(tmp_path / "nf4", asked, "cpu")
    found = Engine(model).read(traces, ["resid"])["resid"]
    assert {found.dtype, *multiplied} == {getattr(torch, asked)} and multiplied
    assert (found - expected).norm() < 0.1 * expected.norm()


def test_a_dtype_that_the_format_overrules_is_foretold_and_never_loaded_unseen(tmp_path, monkeypatch):
    awq = Checkpoint(stating(tmp_path / "awq", quant_method="awq", bits=4), "local", True, 1, 1, 1, None, weight_bits=4)
    assert loaded_dtype(awq, "bfloat16", "cpu") == "bfloat16"
    with monkeypatch.context() as on_gpu:
        on_gpu.setattr("torch.cuda.is_available", lambda: True)
        assert loaded_dtype(awq, "bfloat16", "cuda") == "float16"
    half = tiny_model().half(), {"missing_keys": []}
    monkeypatch.setattr(AutoModelForCausalLM, "from_pretrained", lambda *_, **__: half)
    with pytest.raises(AnchorprobeError, match="in float16, and not in bfloat16"):
        load_model(tmp_path / "awq", "bfloat16", "cpu")


@pytest.mark.parametrize(("dtype", "stale"), [("float32", True), ("bfloat16", False)])
def test_stored_answers_are_stale_if_4_bits_ran_in_another_dtype_than_they_record(tmp_path, dtype, stale):
    model = quantised(tmp_path / "whole", "bfloat16", load_in_4bit=True, bnb_4bit_compute_dtype="bfloat16")
    model.save_pretrained(tmp_path / "fp4")
    session = Session(preflight(resolve(str(tmp_path / "fp4"), None))[0], dtype, ComputeOptions(device="cpu"))
    earlier = {name: session.identity[name] for name in ("model_id", "revision", "dtype")}
    step, outputs = Generate(dtype=dtype, max_new_tokens=1), Files(answers=tmp_path / "answers.parquet")
    for notes, expected in [(earlier, stale), (session.identity, False)]:
        write_table(outputs.answers, pd.DataFrame({"reasoning": [""]}), quantisation="bitsandbytes, 4 bits", **notes)
        assert step.changed_outside(outputs) == expected
    assert (session.identity != earlier) == stale


def test_8_bits_are_refused_from_the_config_and_in_a_loaded_model(tmp_path):
    with pytest.raises(AnchorprobeError, match=r"whole batch.*NF4"):
        preflight(resolve(stating(tmp_path / "stated", quant_method="bitsandbytes", load_in_8bit=True), None))
    with pytest.raises(AnchorprobeError, match=r"whole batch.*NF4"):
        Engine(quantised(tmp_path / "loaded", load_in_8bit=True))


@pytest.mark.parametrize(
    ("method", "device", "refused"), [("metal", "auto", True), ("metal", "cpu", False), ("nvfp4", "cpu", True)]
)
def test_check_refuses_a_format_that_would_need_a_kernel(tmp_path, monkeypatch, method, device, refused):
    monkeypatch.chdir(tmp_path)
    Path("q.csv").write_text("question,answer\n" + "".join(f"What is {n} and one?,{n + 1}\n" for n in range(60)))
    study = {"models": {"m": {"id": stating(tmp_path / "m", quant_method=method)}}, "spans": {"answer": "whole"}}
    study |= {"datasets": {"mine": {"path": "q.csv"}}, "compute": {"device": device}}
    said = " ".join(map(str, check_study(parse_study(study))))
    assert ("needs code from the hub" in said, "Model m:" in said) == (refused, not refused)


# Each way in runs in a fork that has not imported bitsandbytes, on a CPU that is taken to have AVX512-BF16.
ASKS_FOR_A_KERNEL = """
import ctypes, os, sys
from pathlib import Path
import kernels, peft
from anchorprobe.engine.model.loading import load_model
from anchorprobe.models.checkpoints import Checkpoint, resolve
from anchorprobe.models.preflight import loaded_dtype, preflight

ctypes.CDLL.has_avx512bf16_cpu = lambda _: True
kernels.get_kernel = lambda *_, **__: print(way, flush=True)
ways = {
    "import": lambda: __import__("bitsandbytes"),
    "check": lambda: preflight(resolve("./nf4", None)),
    "dtype": lambda: loaded_dtype(Checkpoint("nf4", "", True, 1, 1, 1, None, weight_bits=4), "auto", "cpu"),
    "load": lambda: load_model(Path("nf4"), "float32", "cpu"),
    "adapter": lambda: load_model(Path("base"), "float32", "cpu", adapter=Path("lora")),
}
for way, run in ways.items():
    if not os.fork():
        run()
        os._exit(sys.modules["kernels"] is not kernels)
    assert os.wait()[1] == 0, way
"""


def test_bitsandbytes_is_imported_without_its_kernel(tmp_path):
    pytest.importorskip("kernels")
    quantised(tmp_path / "whole", load_in_4bit=True).save_pretrained(tmp_path / "nf4")
    save_model(tmp_path / "base")
    get_peft_model(tiny_model(), LoraConfig(r=2, target_modules=["q_proj"])).save_pretrained(tmp_path / "lora")
    command, env = [sys.executable, "-c", ASKS_FOR_A_KERNEL], os.environ | {"HF_HUB_OFFLINE": "1"}
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.split() == ["import"] and done.stderr.count("pip install kernels") == 1
