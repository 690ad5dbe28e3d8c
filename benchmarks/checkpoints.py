"""Writes a checkpoint of random weights in bfloat16, of any size, without ever holding the model."""

import json
import os
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, PretrainedConfig

MOST_THREADS = 8  # each holds a layer


def save_random_model(config: PretrainedConfig, folder: Path, spoken: slice = slice(None)) -> None:
    """Embeddings have unit variance, and linear layers keep it. Tokens outside `spoken` have the logit 0.

    torch draws on one core, so each layer has a generator and a file of its own, and they are written side by side.
    """
    config.save_pretrained(folder)
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(config)
    files: dict[str, dict[str, torch.Size]] = defaultdict(dict)
    for name, weight in model.named_parameters():
        files[".".join(name.split(".")[:3]) + ".safetensors"][name] = weight.shape

    def write(seed: int, file: str) -> None:
        generator = torch.Generator().manual_seed(seed)
        tensors = {name: torch.empty(shape, dtype=torch.bfloat16) for name, shape in files[file].items()}
        for name, values in tensors.items():
            if values.ndim == 1:
                values.fill_(1)
                continue
            drawn = values.zero_()[spoken] if name == "lm_head.weight" else values
            for rows in drawn.split(1024):  # drawn in float32, so that each weight is rounded only once
                scale = 1 if "embed_tokens" in name else rows.shape[1] ** -0.5
                rows.copy_(torch.empty(rows.shape).normal_(std=scale, generator=generator))
        save_file(tensors, folder / file, {"format": "pt"})

    with ThreadPoolExecutor(min(MOST_THREADS, os.cpu_count() or 1)) as pool:
        list(pool.map(write, range(len(files)), files))
    index = {"metadata": {}, "weight_map": {name: file for file, shapes in files.items() for name in shapes}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index), encoding="utf-8")
