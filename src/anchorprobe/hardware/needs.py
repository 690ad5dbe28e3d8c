"""Estimates what a model's jobs need from its size. The figures err on the high side."""

import math
from dataclasses import dataclass
from pathlib import Path

from anchorprobe.checkpoints import Checkpoint, resolve
from anchorprobe.hardware.gpus import visible_gpus
from anchorprobe.options import Size
from anchorprobe.study import Study

ASSUMED_GPU_GB = 80.0  # where no GPU can be asked, as on a cluster's submit node
UNKNOWN_SIZE = Size(billions=1, layers=16, width=2048)  # only until the model's config has been fetched
TOKENS_PER_SAMPLE = 80  # question, answer and knockouts; the shared prefix is free


@dataclass(frozen=True)
class Needs:
    gpus: int
    gpu_gb: float
    memory_gb: float
    minutes: int  # for one job on the largest dataset
    download_gb: float
    activations_gb: float  # over all datasets


def size_of(checkpoint: Checkpoint) -> Size:
    return Size(billions=checkpoint.parameters / 1e9, layers=checkpoint.layers, width=checkpoint.width)


def known_size(study: Study, model: str) -> Size | None:
    """Without the network: from a local folder, from the config that a run has fetched, or from `size`."""
    options = study.models[model]
    if Path(options.id, "config.json").expanduser().is_file():
        return size_of(resolve(options.id, None))
    stored = Path(study.results_dir, "models", model, "model.json")
    checkpoint = Checkpoint.load(stored) if stored.exists() else None
    if checkpoint and any(part.id == options.id for part in checkpoint.parts):
        return size_of(checkpoint)
    return options.size


def uses_gpus(study: Study, cluster: bool) -> bool:
    return study.compute.device == "cuda" or (study.compute.device == "auto" and (cluster or bool(visible_gpus())))


def estimate(study: Study, model: str, size: Size, on_gpu: bool) -> Needs:
    options = study.models[model]
    bytes_each = 4 if options.dtype == "float32" or (options.dtype == "auto" and not on_gpu) else 2
    weights_gb = size.billions * bytes_each
    gpu_gb = 1.1 * weights_gb + 2
    per_gpu = study.compute.gpu_memory_gb or min(
        (gpu.memory_gb for gpu in visible_gpus() if gpu.memory_gb), default=ASSUMED_GPU_GB
    )
    samples = [study.samples_for(dataset) for dataset in study.datasets]
    tokens = max(samples) * (TOKENS_PER_SAMPLE + study.prompt_for(model).answer_budget)
    arithmetic_s = 2 * size.billions * tokens / (10_000 if on_gpu else 20)  # GFLOP over GFLOP/s
    passes = len(study.probe.sites) * len(study.probe.tokens) * (1 + study.splits.test * (2 if bytes_each == 4 else 3))
    passes += study.splits.test * (
        3 * study.experiments.knockouts + study.experiments.answer_only + study.experiments.patching
    )
    passes += (1 - study.splits.test) * bool(study.detectors or study.experiments.self_awareness)
    passes += 4 * len(study.probe.sites) * bool(study.detectors)  # their four positions
    vectors = sum(samples) * passes * size.layers
    return Needs(
        gpus=options.gpus or math.ceil(gpu_gb / per_gpu),
        gpu_gb=gpu_gb,
        # On the CPU, the file's own half-precision copy is in memory while the model loads.
        memory_gb=8 + weights_gb / 4 if on_gpu else 2.5 + weights_gb + 2 * size.billions,
        minutes=math.ceil(15 + (10 * weights_gb + arithmetic_s) / 60),  # loading at 100 MB/s
        download_gb=2 * size.billions,
        activations_gb=vectors * size.width * bytes_each / 1e9,
    )
