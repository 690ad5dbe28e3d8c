"""Estimates what a model's jobs need from its size. The figures err on the high side."""

import math
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from anchorprobe.config.options import Size
from anchorprobe.config.paths import FREE_FORM
from anchorprobe.errors import AnchorprobeError
from anchorprobe.knockout.crossing import MOST_TRAINING_QUESTIONS, TRAINING_SWAPS
from anchorprobe.models.checkpoints import resolve, stored_parts
from anchorprobe.models.placement import Hardware, Placement, place, size_of, weights_gb
from anchorprobe.runtime.gpus import visible_gpus
from anchorprobe.runtime.storage import read_notes
from anchorprobe.spans.positions import POSITIONS
from anchorprobe.study.study import LONG_ANSWER_TOKENS, Study

USABLE_MEMORY = 0.9  # the share of a machine's that a study takes, unless `--resources mem_mb` says otherwise
ASSUMED_GPU_GB = 80.0  # where no GPU can be asked, as on a cluster's submit node
UNKNOWN_SIZE = Size(billions=1, layers=16, width=2048)  # only until the model's config has been fetched
SHORT_ANSWER_POSITIONS = 2.5  # of the four POSITIONS, this many differ in an answer of a few words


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
    """What a job is offered. The default is a cluster, where it may ask for any memory and any number of GPUs."""
    stated = [gpu.memory_gb for gpu in visible_gpus() if gpu.memory_gb]
    each = study.compute.gpu_memory_gb or min(stated, default=ASSUMED_GPU_GB)
    return Hardware(memory_gb, gpus, each) if on_gpu else Hardware(memory_gb)


def estimate(study: Study, model: str, size: Size, offered: Hardware) -> Needs:
    """What one job of the model needs of the `offered` hardware."""
    options, on_gpu = study.models[model], bool(offered.gpus)
    if on_gpu and options.gpus:
        offered = replace(offered, gpus=options.gpus)
    bytes_each = _bytes_each(study, model, on_gpu)
    steps = (study.prompt_for(model).answer_budget + 1) * len(study.probe.sites)
    try:
        placed = place(size, bytes_each, offered, options.offload, steps)
    except AnchorprobeError as error:
        raise AnchorprobeError(f"models.{model}.offload: {error}") from error
    return Needs(
        **vars(replace(placed, gpus=options.gpus) if on_gpu and options.gpus else placed),
        load_minutes=5 + 2 * size.billions / 6,  # at 100 MB/s
        download_gb=weights_gb(size, bytes_each) if size.bits else 2 * size.billions,
    )


def activations_gb(study: Study, model: str, size: Size, on_gpu: bool, rows: Mapping[str, int]) -> float:
    """The most disk that the model's activations take at one time. `rows` has the questions of each dataset."""
    bytes_each, test, keep = _bytes_each(study, model, on_gpu), study.splits.test, study.keep_activations
    experiments = study.chosen_experiments
    vectors = 0.0  # each of one token at one site, in all layers
    for dataset in (dataset for name, dataset in study.runs_for(experiments) if name == model):
        free_form, prompt = dataset.endswith(FREE_FORM), study.prompt_for(model, dataset)
        positions = SHORT_ANSWER_POSITIONS if prompt.examples and prompt.style != "bare" else len(POSITIONS)
        each = len(study.probe.sites) * positions
        each += test * (2 if bytes_each == 4 else 3) * (len(study.probed) if keep else 1)
        if not free_form:
            each += (1 - test) * bool(study.detectors or any("knockout" in one.needs for one in experiments))
            each += keep * test * sum(one.stored_passes for one in experiments)
        if study.detectors and study.detectors.crossed and not free_form:
            asked = min(MOST_TRAINING_QUESTIONS, rows[dataset] * (1 - test - study.splits.validation))
            vectors += asked * TRAINING_SWAPS * positions * len(study.probe.sites)
        vectors += each * rows[dataset.removesuffix(FREE_FORM)]
    # What one job stores, and deletes when it is done.
    passing = 0 if keep else test * max((one.stored_passes for one in experiments), default=0)
    if study.robustness and model in (study.robustness.models or study.models):
        passing += len(study.probe.sites) * (len(study.probe.tokens) + 1) + 1
    shared = sum(one.row_bytes(size) for one in study.chosen_passes if one.row_bytes)
    shared *= sum(rows[name] for name in study.short_datasets)
    token_bytes = size.width * (4 * bytes_each + 0.12 * size.layers)  # four layers, and two numbers for each head
    shared += LONG_ANSWER_TOKENS * token_bytes * sum(rows[name] for name in study.long_datasets)
    return ((vectors + passing * max(rows.values())) * size.layers * size.width * bytes_each + shared) / 1e9


def disk_limit_gb(study: Study) -> float:
    """What the activations of all models that are in work may take together, if they are not kept."""
    return study.compute.disk_gb or 0.9 * free_disk_gb(study)


def free_disk_gb(study: Study) -> float:
    results = Path(study.results_dir).absolute()
    return shutil.disk_usage(next(folder for folder in [results, *results.parents] if folder.exists())).free / 1e9


def _bytes_each(study: Study, model: str, on_gpu: bool) -> int:
    dtype = study.models[model].dtype
    halves = on_gpu and all(gpu.bfloat16 for gpu in visible_gpus())
    return 4 if dtype == "float32" or (dtype == "auto" and (not halves or _begun_in_float32(study, model))) else 2


def _begun_in_float32(study: Study, model: str) -> bool:
    """A run keeps the precision of its answers, so one that began on a CPU needs twice the memory on a GPU."""
    answers = (study.paths.run(model, dataset).answers for dataset in study.datasets)
    return any(read_notes(path)["dtype"] == "float32" for path in answers if path.exists())
