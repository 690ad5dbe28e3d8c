"""The private memory of whole studies with offloaded weights in float32. It needs 18 GB of disk."""

import json
import shutil
import subprocess
import time
from pathlib import Path

from transformers import Qwen3Config

from anchorprobe.answers.prompts import load_tokenizer
from anchorprobe.runtime.shards import SHARD_ROWS
from anchorprobe.runtime.storage import read_csv, read_table
from benchmarks.checkpoints import save_random_model
from benchmarks.offload.private_memory import peak_gb
from benchmarks.printing import Rows
from benchmarks.studies import COMMAND
from benchmarks.workload import Workload

REAL = "HuggingFaceTB/SmolLM3-3B"
QWEN3_32B = {"hidden_size": 5120, "intermediate_size": 25600, "num_attention_heads": 64, "num_key_value_heads": 8}
QWEN3_32B |= {"head_dim": 128, "vocab_size": 151936, "tie_word_embeddings": False}


def measure(workload: Workload) -> Rows:
    questions = workload.questions(SHARD_ROWS)
    asked = [{"question": row.question, "answers": list(row.gold)} for row in questions.itertuples()]
    rows = [_study(workload.folder / "real", REAL, {"id": REAL, "prompt": {"style": "few_shot"}}, asked, 5000)]
    folder, tokenizer = workload.folder / "model", load_tokenizer(workload.checkpoint)
    for layers in (4, 8):
        save_random_model(Qwen3Config(num_hidden_layers=layers, **QWEN3_32B), folder, slice(len(tokenizer)))
        tokenizer.save_pretrained(folder)
        model = {"id": str(folder), "offload": True, "prompt": {"max_new_tokens": 3}}
        title = f"{layers} random layers of Qwen3-32B"
        rows.append(_study(workload.folder / f"random-{layers}", title, model, asked, 6000, is_random=True))
        shutil.rmtree(folder)
    return rows


def _study(
    folder: Path, title: str, model: dict, asked: list[dict], mem_mb: int, is_random: bool = False
) -> dict[str, object]:
    def run(questions: list[dict], target: str) -> float:
        (folder / "own.jsonl").write_text("\n".join(map(json.dumps, questions)))
        command = [*COMMAND, "run", "--configfile", "study.json"]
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
