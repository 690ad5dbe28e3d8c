"""The private memory of whole studies with offloaded weights in float32. It needs 18 GB of disk."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import torch
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, Qwen3Config

from anchorprobe.answers.prompts import load_tokenizer
from anchorprobe.runtime.shards import SHARD_ROWS
from anchorprobe.runtime.storage import read_csv, read_table
from benchmarks.offload.private_memory import peak_gb
from benchmarks.printing import Rows
from benchmarks.workload import Workload

REAL = "HuggingFaceTB/SmolLM3-3B"
QWEN3_32B = {"hidden_size": 5120, "intermediate_size": 25600, "num_attention_heads": 64, "num_key_value_heads": 8}
QWEN3_32B |= {"head_dim": 128, "vocab_size": 151936, "tie_word_embeddings": False}


def measure(workload: Workload) -> Rows:
    questions = workload.questions(SHARD_ROWS)
    asked = [{"question": row.question, "answers": list(row.gold)} for row in questions.itertuples()]
    rows = [_study(workload.folder / "real", REAL, {"id": REAL, "prompt": {"style": "few_shot"}}, asked, 5000)]
    for layers in (4, 8):
        folder = _random_model(workload, layers)
        model = {"id": str(folder), "offload": True, "prompt": {"max_new_tokens": 3}}
        title = f"{layers} random layers of Qwen3-32B"
        rows.append(_study(workload.folder / f"random-{layers}", title, model, asked, 6000, is_random=True))
    return rows


def _study(
    folder: Path, title: str, model: dict, asked: list[dict], mem_mb: int, is_random: bool = False
) -> dict[str, object]:
    def run(questions: list[dict], target: str) -> float:
        (folder / "own.jsonl").write_text("\n".join(map(json.dumps, questions)))
        command = [
            sys.executable,
            "-c",
            "from anchorprobe.cli import main; main()",
            "run",
            "--configfile",
            "study.json",
        ]
        return peak_gb(
            [*command, "--resources", f"mem_mb={mem_mb}", "--", target], cwd=folder, stdout=subprocess.DEVNULL
        )

    folder.mkdir()
    study = {"samples": len(asked), "models": {"model": model}, "datasets": {"own": {"path": "own.jsonl"}}}
    study |= {"experiments": False, "detectors": False, "compute": {"device": "cpu"}}
    (folder / "study.json").write_text(json.dumps(study))
    began, peaks, answers = time.monotonic(), [], "results/runs/model/own/answers.parquet"
    if is_random:  # it is never right, so half of its own answers become the gold ones. They are not generated again
        peaks.append(run(asked, answers))
        said = read_table(folder / answers).set_index("question").response
        asked = [row | {"answers": [said[row["question"]] or "-"]} if n % 2 else row for n, row in enumerate(asked)]
    peaks.append(run(asked, "all"))
    summary = read_csv(folder / "results/tables/summary.csv")
    if not summary.offloaded.item():
        raise SystemExit(f"{title} was not offloaded.")
    return {
        "model": title,
        "mem_mb": mem_mb,
        "peak of private GB, all processes": f"{max(peaks):.2f}",
        "minutes": f"{(time.monotonic() - began) / 60:.1f}",
    }


def _random_model(workload: Workload, layers: int) -> Path:
    """It has a file for each matrix, which models of any depth share. The workload's tokenizer names its tokens."""
    folder, matrices = workload.folder / f"model-{layers}", workload.folder / "matrices"
    config, tokenizer = Qwen3Config(num_hidden_layers=layers, **QWEN3_32B), load_tokenizer(workload.checkpoint)
    for part in (config, tokenizer):
        part.save_pretrained(folder)
    matrices.mkdir(exist_ok=True)
    with torch.device("meta"):
        shapes = {name: one.shape for name, one in AutoModelForCausalLM.from_config(config).named_parameters()}
    for name, shape in shapes.items():
        if not (file := matrices / f"{name}.safetensors").exists():
            values = torch.ones(shape, dtype=torch.bfloat16)
            if len(shape) > 1:
                values.uniform_(-0.03, 0.03)
            if name == "lm_head.weight":
                values[len(tokenizer) :] = 0
            save_file({name: values}, file, {"format": "pt"})
        os.link(file, folder / file.name)
    index = {"metadata": {}, "weight_map": {name: f"{name}.safetensors" for name in shapes}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    return folder
