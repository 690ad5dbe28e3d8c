"""Estimates what a model's jobs need from its size. The figures err on the high side."""

import math
from dataclasses import dataclass
from pathlib import Path

from anchorprobe.config.options import Size
from anchorprobe.models.checkpoints import Checkpoint, resolve, stored_parts
from anchorprobe.runtime.gpus import visible_gpus
from anchorprobe.runtime.storage import read_notes
from anchorprobe.study.study import Study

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
    """The model's size, if a local folder, an earlier run or the option `size` tells it. The hub is not asked."""
    options = study.models[model]
    if Path(options.id, "config.json").expanduser().is_file():
        return size_of(resolve(options.id, None))
    if part := stored_parts(study.paths.checkpoint(model)).get(options.id):
        return size_of(part)
    return options.size


def uses_gpus(study: Study, cluster: bool) -> bool:
    return study.compute.device == "cuda" or (study.compute.device == "auto" and (cluster or bool(visible_gpus())))


def estimate(study: Study, model: str, size: Size, on_gpu: bool) -> Needs:
    """What one job of the model needs on GPUs or on the CPU, and the disk that all its runs take."""
    options = study.models[model]
    bytes_each = (
        4
        if options.dtype == "float32" or (options.dtype == "auto" and (not on_gpu or _begun_in_float32(study, model)))
        else 2
    )
    weights_gb = size.billions * bytes_each
    gpu_gb = 1.1 * weights_gb + 2
    per_gpu = study.compute.gpu_memory_gb or min(
        (gpu.memory_gb for gpu in visible_gpus() if gpu.memory_gb), default=ASSUMED_GPU_GB
    )
    samples = [study.samples_for(dataset) for dataset in study.datasets]
    tokens = max(samples) * (TOKENS_PER_SAMPLE + study.prompt_for(model).answer_budget)
    arithmetic_s = 2 * size.billions * tokens / (10_000 if on_gpu else 20)  # GFLOP over GFLOP/s
    passes = len(study.probe.sites) * len(study.probe.tokens) * (1 + study.splits.test * (2 if bytes_each == 4 else 3))
    passes += study.splits.test * sum(experiment.stored_passes for experiment in study.chosen_experiments)
    training_knockouts = study.detectors or any("knockout" in one.needs for one in study.chosen_experiments)
    passes += (1 - study.splits.test) * bool(training_knockouts)
    passes += 4 * len(study.probe.sites) * bool(study.detectors)  # their four positions
    if study.robustness and model in (study.robustness.models or study.models):  # freed when a run's set-ups are done
        passes += len(study.probe.sites) * (len(study.probe.tokens) + 1) + 1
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


def _begun_in_float32(study: Study, model: str) -> bool:
    """A run keeps the precision of its answers, so one that began on a CPU needs twice the memory on a GPU."""
    answers = (study.paths.run(model, dataset).answers for dataset in study.datasets)
    return any(read_notes(path)["dtype"] == "float32" for path in answers if path.exists())
