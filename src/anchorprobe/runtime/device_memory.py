"""Tells when a GPU's memory has run out, and gives back what torch has cached there."""

import gc
import re

import psutil
import torch

MPS_GROWTH_BYTES = 2**30
# cuBLAS and cuSOLVER allocate outside of torch's pool when they start. On a full card that fails with any status.
_OUT_OF_MEMORY = re.compile(r"out of memory|_ALLOC(ATION)?_FAILED|when calling `\W*(cu|hip)\w+Create\(")

_least_on_mps = 0  # bytes, since its caches were last emptied


def is_out_of_memory(error: BaseException) -> bool:
    """Only torch's CUDA allocator has an error class for it. MPS, the driver and CUDA's libraries say so in words."""
    said = isinstance(error, RuntimeError) and _OUT_OF_MEMORY.search(str(error))
    return isinstance(error, torch.OutOfMemoryError) or bool(said)


def empty_device_caches() -> None:
    """Free the tensors that nothing uses, and give their memory back to the driver."""
    gc.collect()
    torch.cuda.empty_cache()
    if torch.backends.mps.is_available():
        torch.mps.synchronize()  # so that no graph is dropped while it runs
        torch.mps.empty_cache()


def limit_mps_growth(device: torch.device) -> None:
    """Call it before each pass. MPS keeps buffers and a compiled graph for every new shape, until they are emptied."""
    global _least_on_mps
    if device.type != "mps":
        return
    _least_on_mps = min(_least_on_mps, held := _held_on_mps())
    if held > _least_on_mps + MPS_GROWTH_BYTES:
        empty_device_caches()
        _least_on_mps = _held_on_mps()


def _held_on_mps() -> int:
    """The driver's memory that no tensor uses, and the process's own, where the compiled graphs are."""
    unused = torch.mps.driver_allocated_memory() - torch.mps.current_allocated_memory()
    return unused + psutil.Process().memory_info().rss
