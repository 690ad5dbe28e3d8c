"""Runs the arithmetic of fitting and applying probes on the job's GPU, if it has one."""

import logging
import os
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from anchorprobe.runtime.progress import counted
from anchorprobe.runtime.timing import arithmetic

if TYPE_CHECKING:
    from torch import Tensor

log = logging.getLogger(__name__)
T = TypeVar("T")
DEVICE_VARIABLE = "ANCHORPROBE_FITTING_DEVICE"  # a worker sets it while it holds a GPU
CPU_CHUNK_BYTES, GPU_CHUNK_BYTES = 2**25, 2**28
CHUNKS_IN_CARD = 80  # a fit takes about three times its chunk, and the language model is there too


class Movable(Protocol):
    """A tensor, or what becomes one on a device."""

    def to(self, device: str, /) -> "Tensor": ...


def fitting_device() -> str:
    import torch

    return os.environ.get(DEVICE_VARIABLE, "cpu") if torch.cuda.is_available() else "cpu"


def layer_chunks(layers: int, numbers_each: int, on_host: bool = True) -> Iterator[slice]:
    """The layers in parts of a bounded size, so that memory hardly grows with the samples.

    Parts that are never `on_host` are larger on a large card, since each step of a solver costs the host the same for
    any number of layers. They follow the card's whole memory and not what is free, so that the rounding is repeatable.
    """
    import torch

    room = CPU_CHUNK_BYTES if (device := fitting_device()) == "cpu" else GPU_CHUNK_BYTES
    if device != "cpu" and not on_host:
        room = max(room, torch.cuda.get_device_properties(device).total_memory // CHUNKS_IN_CARD)
    step = max(1, room // max(1, 4 * numbers_each))
    return counted([slice(first, min(first + step, layers)) for first in range(0, layers, step)], "chunk of layers")


def gram_of(rows: "Tensor") -> "Tensor":
    """`rows @ rows.mT`. Only the strips on and below the diagonal are multiplied, which is about half of the work."""
    count = rows.shape[-2]
    gram = rows.new_empty(*rows.shape[:-1], count)
    for start in range(0, count, step := max(128, -(-count // 8))):
        stop = start + step
        strip = rows[..., start:stop, :] @ rows[..., :stop, :].mT
        gram[..., start:stop, :stop], gram[..., :start, start:stop] = strip, strip[..., :start].mT
    return gram


def on_device(work: Callable[..., T], *tensors: Movable) -> T:
    """Return `work(*tensors)`, which is a tensor or a tuple of them, on the CPU.

    Half-precision tensors travel as they are, and `work` gets them in float32, with TF32 off. If the GPU has no room
    beside the language model, the CPU does the work.
    """
    import torch

    from anchorprobe.runtime.device_memory import empty_device_caches, is_out_of_memory
    from anchorprobe.runtime.precision import full_float32

    def run(device: str) -> Any:
        moved = (tensor.to(device) for tensor in tensors)
        given = [one.float() if one.dtype in (torch.bfloat16, torch.float16) else one for one in moved]
        if device == "cpu":
            return work(*given)
        with torch.device(device):
            found = work(*given)
        return tuple(part.cpu() for part in found) if isinstance(found, tuple) else found.cpu()  # type: ignore[attr-defined]

    with full_float32(), arithmetic("fitting"):
        if (device := fitting_device()) != "cpu":
            try:
                return run(device)
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                log.info("%s", str(error))
            empty_device_caches()  # only here, since the error's traceback holds the tensors
            log.warning(
                "Warning: the GPU has no room to fit probes, so the CPU takes over, which is slower. Stop other "
                "programs that use the GPU, or give the model more with models.NAME.gpus."
            )
        return run("cpu")
