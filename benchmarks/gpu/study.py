"""A whole study, with every experiment and the detectors, on a small random model and made-up questions."""

import json
import os
import random
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from benchmarks.gpu.models import SHAPES, TINY, from_shape

WORDS = [start + end for start in ("ba", "ke", "lo", "mu", "ri", "so") for end in ("dan", "fer", "gol", "pim", "tux")]
QUESTIONS, GPU_QUESTIONS, GPU_LAYERS = 200, 800, 8  # on a GPU, the model has that many of Llama-3-8B's layers
# Runs a study in a folder, and returns the exit status and all that was printed.
RunStudy = Callable[[Path, dict[str, Any]], tuple[int, str]]


def check_study(folder: Path, device: str, run: RunStudy) -> str | None:
    """What went wrong, if anything did."""
    status, output = run(folder, _write_study(folder, device))
    if status:
        return f"The study ended with status {status}:\n{output[-3000:]}"
    if not any((folder / "results").rglob("*.html")):
        return "The study wrote no report."
    logs = [path.read_text(encoding="utf-8") for path in (folder / "results").rglob("*.log")]
    loads = [line for log in logs for line in log.splitlines() if "Loaded " in line]
    if not loads or not all(line.endswith(f" on {device}.") for line in loads):
        return f"The study's jobs did not all load their model on {device}: {loads}"
    return None


def run_anchorprobe(folder: Path, config: dict[str, Any]) -> tuple[int, str]:
    """`anchorprobe run` with this Python and this checkout, whether the package is installed or not."""
    (folder / "study.yaml").write_text(json.dumps(config), encoding="utf-8")
    paths = [str(Path(__file__).parents[2] / "src"), *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
    done = subprocess.run(
        [sys.executable, "-c", "from anchorprobe.cli import main; main()", "run", "--configfile", "study.yaml"],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(str(Path(path).absolute()) for path in paths)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    return done.returncode, done.stdout


def _write_study(folder: Path, device: str) -> dict[str, Any]:
    vocabulary = ["<unk>", "<s>", "</s>", "Q", "A", ":", "?", "What", "is", "the", "of", "in", *WORDS]
    backend = Tokenizer(models.WordLevel({word: i for i, word in enumerate(vocabulary)}, unk_token="<unk>"))
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, unk_token="<unk>", bos_token="<s>", eos_token="</s>")
    tokenizer.save_pretrained(folder / "model")
    torch.manual_seed(0)
    on_gpu = device == "cuda"
    count, size = (GPU_QUESTIONS, {"num_hidden_layers": GPU_LAYERS}) if on_gpu else (QUESTIONS, TINY)
    shape = SHAPES["Llama-3-8B"] | size | {"vocab_size": len(vocabulary)}
    from_shape(shape, torch.bfloat16 if on_gpu else torch.float32, "cpu").save_pretrained(folder / "model")

    draw = random.Random(0)
    subjects = draw.sample([f"{first} {second}" for first in WORDS for second in WORDS], count)
    with (folder / "questions.jsonl").open("w", encoding="utf-8") as file:
        for subject in subjects:  # a third of all words is gold, so that a random model is often right
            question = f"What is the {draw.choice(WORDS)} of {subject} in the {draw.choice(WORDS)}?"
            print(json.dumps({"question": question, "subject": subject, "answers": draw.sample(WORDS, 10)}), file=file)

    spread = {"gpus": 2} if device == "cuda" and torch.cuda.device_count() > 1 else {}
    return {
        "results_dir": "results",
        "samples": count,
        "models": {"tiny": {"id": str(folder / "model"), **spread}},
        "datasets": {"words": {"path": str(folder / "questions.jsonl")}},
        "prompt": {"max_new_tokens": 2},
        "spans": {"answer": "whole"},
        "probe": {"recipe": "plain"} if on_gpu else {"c": [0.1]},
        "experiments": True,
        "detectors": {"seeds": 1},
        "compute": {"device": device},
    }
