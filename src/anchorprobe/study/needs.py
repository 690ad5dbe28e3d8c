"""Estimates what a model's jobs need from its size. The figures err on the high side."""

import math
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from anchorprobe.config.options import Size
from anchorprobe.errors import AnchorprobeError
from anchorprobe.models.checkpoints import resolve, stored_parts
from anchorprobe.models.placement import Hardware, Placement, place, size_of, weights_gb
from anchorprobe.runtime.gpus import mps_has_bfloat16, visible_gpus
from anchorprobe.runtime.storage import read_notes
from anchorprobe.study.study import Study

USABLE_MEMORY = 0.9  # the share of a machine's that a study takes, unless `--resources mem_mb` says otherwise
ASSUMED_GPU_GB = 80.0  # where no GPU can be asked, as on a cluster's submit node
UNKNOWN_SIZE = Size(billions=1, layers=16, width=2048)  # only until the model's config has been fetched


@dataclass(frozen=True)
class Needs(Placement):
    load_minutes: float = 0
    download_gb: float = 0


def known_size(study: Study, model: str) -> Size | None:
    """The model's size, if a local folder, an earlier run or the option `size` tells it. The hub is not asked."""
    options = study.models[model]
    if part := stored_parts(study.paths.checkpoint(model)).get(options.id):
        return size_of(part)
    if Path(options.id, "config.json").expanduser().is_file() and (local := resolve(options.id, None)).parameters:
        return size_of(local)
    return options.size


def uses_gpus(study: Study, cluster: bool) -> bool:
    return study.compute.device == "cuda" or (study.compute.device == "auto" and (cluster or bool(visible_gpus())))


def hardware(study: Study, on_gpu: bool, memory_gb: float = math.inf, gpus: float = math.inf) -> Hardware:
    """What a job is offered on this machine."""
    stated = [gpu.memory_gb for gpu in visible_gpus() if gpu.memory_gb]
    each = study.compute.gpu_memory_gb or min(stated, default=ASSUMED_GPU_GB)
    return Hardware(memory_gb, gpus, each) if on_gpu else Hardware(memory_gb)


@dataclass(frozen=True)
class Cluster(Hardware):
    """A job may ask for any memory and any number of GPUs. The submit node's own cards say nothing about those."""

    @classmethod
    def of(cls, study: Study) -> Self:
        return (
            cls(gpus=math.inf, gpu_gb=study.compute.gpu_memory_gb or ASSUMED_GPU_GB)
            if uses_gpus(study, True)
            else cls()
        )


def estimate(study: Study, model: str, size: Size, offered: Hardware) -> Needs:
    """What one job of the model needs of the `offered` hardware."""
    options, on_gpu = study.models[model], bool(offered.gpus)
    if on_gpu and options.gpus:
        offered = replace(offered, gpus=options.gpus)
    each, varied = bytes_each(study, model, offered), [one for one in study.variants.values() if model in one.models]
    steps = max((one.prompt_for(model).answer_budget + 1) * len(one.probe.sites) for one in varied)
    try:
        placed = place(size, each, offered, options.offload, steps)
    except AnchorprobeError as error:
        raise AnchorprobeError(f"models.{model}.offload: {error}") from error
    return Needs(
        **vars(replace(placed, gpus=options.gpus) if on_gpu and options.gpus else placed),
        load_minutes=5 + 2 * size.billions / 6,  # at 100 MB/s
        download_gb=weights_gb(size, each) if size.bits else 2 * size.billions,
    )


def disk_limit_gb(study: Study) -> float:
    """What the activations of all models that are in work may take together, if they are not kept."""
    return study.compute.disk_gb or 0.9 * free_disk_gb(study)


def free_disk_gb(study: Study) -> float:
    results = Path(study.results_dir).absolute()
    return shutil.disk_usage(next(folder for folder in [results, *results.parents] if folder.exists())).free / 1e9


def bytes_each(study: Study, model: str, offered: Hardware) -> int:
    dtype = study.models[model].dtype
    if isinstance(offered, Cluster):
        halves = bool(offered.gpus)
    elif offered.gpus:
        halves = all(gpu.bfloat16 for gpu in visible_gpus())
    else:
        halves = study.compute.device in ("auto", "mps") and mps_has_bfloat16()
    return 4 if dtype == "float32" or (dtype == "auto" and (not halves or _begun_in_float32(study, model))) else 2


def _begun_in_float32(study: Study, model: str) -> bool:
    """A run keeps the precision of its answers, so one that began on a CPU needs twice the memory on a GPU."""
    answers = (study.paths.run(model, dataset).file("answers.parquet") for dataset in study.datasets)
    return any(read_notes(path)["dtype"] == "float32" for path in answers if path.exists())
