"""Decides from a model's size whether its weights are offloaded, and how its memory is then divided."""

import math
from dataclasses import dataclass
from typing import Literal

from anchorprobe.config.options import Size
from anchorprobe.errors import AnchorprobeError
from anchorprobe.models.checkpoints import Checkpoint
from anchorprobe.runtime.room import PASS_TOKENS, PASS_TOKENS_ON_GPU, Room
from anchorprobe.runtime.shards import SHARD_ROWS

Offload = bool | Literal["auto"]

# Host memory for the libraries, the reader, a shard that is being written, and the study's other processes.
BASE_GB, BASE_BESIDE_GPU_GB = 2.2, 4.0
LEAST_WORK_GB, RECORDED_GB = 0.5, 2
# On a CPU, arithmetic takes the time, and small passes do it as fast. On a GPU, bringing in the weights does, so a pass
# should have most of a dataset.
ROWS, ROWS_ON_GPU = SHARD_ROWS, 2048  # that are generated side by side
_ROW_TOKENS = 24  # of a usual question and its answer
_PASS_WIDTHS, _KEY_WIDTH = 24, 1024  # for a token: its activations in one layer; its keys, in grouped-query attention


@dataclass(frozen=True)
class Hardware:
    """What a job may have. On a cluster it may ask for any number of GPUs, and any memory."""

    memory_gb: float = math.inf
    gpus: float = 0
    gpu_gb: float = 0  # of each


@dataclass(frozen=True)
class Placement:
    """What a job needs. It has a `room` if the weights are offloaded."""

    gpus: int
    gpu_gb: float  # of all its GPUs together
    memory_gb: float
    room: Room | None = None


def size_of(checkpoint: Checkpoint) -> Size:
    return Size(
        billions=checkpoint.parameters / 1e9,
        layers=checkpoint.layers,
        width=checkpoint.width,
        bits=checkpoint.weight_bits,
        quantised=bool(checkpoint.quantisation),
    )


def weights_gb(size: Size, bytes_each: int) -> float:
    return size.billions * (1.2 * size.bits / 8 if size.bits else bytes_each)  # with scales and embeddings


def place(size: Size, bytes_each: int, hardware: Hardware, offload: Offload = "auto", steps: int = 0) -> Placement:
    """`steps` are the activations, each of one token at one site in all layers, that are recorded of an answer."""
    weights, row_gb = weights_gb(size, bytes_each), steps * size.layers * size.width * bytes_each / 1e9
    gpu_gb = 1.1 * weights + 2
    if hardware.gpus:
        resident = Placement(math.ceil(gpu_gb / hardware.gpu_gb), gpu_gb, 8 + weights / 4)
        fits = resident.gpus <= hardware.gpus
    else:  # the file's own half-precision copy is in memory while the model loads
        recorded = min(ROWS * row_gb, _recorded_gb(size.billions))
        resident = Placement(0, 0, 2.5 + weights + max(2 * size.billions, recorded))
        fits = resident.memory_gb <= hardware.memory_gb
    if offload is True and (size.bits or size.quantised):
        raise AnchorprobeError(
            "Quantised weights cannot be offloaded. Use the checkpoint that is not quantised, or set offload to auto."
        )
    gains = not (fits or size.bits or size.quantised) and weights > LEAST_WORK_GB
    if not (gains if offload == "auto" else offload):
        return resident
    return _offloaded(size, bytes_each, hardware, row_gb, keeps=not fits and offload == "auto")


def recorded_rows(room: Room | None, wanted: int, total: int, row_gb: float, billions: float) -> int:
    """How many answers are generated side by side if each holds `row_gb` of activations. 0 if those are too few.

    A second pass over the answers is then cheaper than recording them.
    """
    fitting = int((room.recorded_gb if room else _recorded_gb(billions)) / max(row_gb, 1e-12) + 1e-6)
    return min(fitting, wanted) if fitting >= min(total, wanted // 4 if room else wanted) else 0


def _recorded_gb(billions: float) -> float:
    """The most that recording may take beside resident weights."""
    return RECORDED_GB + billions / 4


def _offloaded(size: Size, bytes_each: int, hardware: Hardware, row_gb: float, keeps: bool) -> Placement:
    """The passes are given their memory first, since fewer of them save more than kept layers do."""
    gpus = int(hardware.gpus) if math.isfinite(hardware.gpus) else 1
    rows, tokens, base = (ROWS_ON_GPU, PASS_TOKENS_ON_GPU, BASE_BESIDE_GPU_GB) if gpus else (ROWS, PASS_TOKENS, BASE_GB)
    numbers = tokens * _PASS_WIDTHS * size.width + rows * _ROW_TOKENS * 2 * size.layers * min(size.width, _KEY_WIDTH)
    wanted, host = numbers * bytes_each / 1e9, max(0.0, hardware.memory_gb - base)
    usable = gpus * (0.9 * hardware.gpu_gb - 2) if gpus else host * 2 / 3  # a GPU has its context and a weight too
    work = max(LEAST_WORK_GB, min(wanted, usable))
    host -= 0 if gpus else min(host, work)
    recorded = min(min(rows, 1024) * row_gb, host * 3 / 4 if gpus else host)
    on_gpus = max(0.0, usable - work) if gpus and keeps else 0.0
    stored = 2 * size.billions - on_gpus * 2 / bytes_each  # checkpoints come in half precision
    on_host = max(0.0, min(stored, host - recorded)) if keeps and math.isfinite(host) else 0.0
    room, memory_gb = Room(work, recorded, on_gpus, on_host), base + recorded + on_host
    if gpus:
        return Placement(gpus, (work + on_gpus + 2 * gpus) / 0.9, memory_gb, room)
    return Placement(0, 0, memory_gb + work, room)
