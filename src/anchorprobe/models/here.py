"""Places a model that is loaded outside the workflow, by the memory that is free on this machine now."""

import psutil
import torch

from anchorprobe.models.checkpoints import Checkpoint
from anchorprobe.models.placement import Hardware, Offload, place, size_of
from anchorprobe.models.preflight import preflight
from anchorprobe.runtime.room import Room


def room_here(checkpoint: Checkpoint, dtype: str, device: str, offload: Offload) -> Room | None:
    """None if the weights are to be resident. `dtype` and `device` are as `load_model` takes them."""
    if not (offload == "auto" or isinstance(offload, bool)):
        raise ValueError(f'offload is True, False or "auto", and not {offload!r}.')
    cards = range(torch.cuda.device_count()) if device == "cuda" else [device] if device.startswith("cuda") else []
    free = [torch.cuda.mem_get_info(card)[0] / 1e9 for card in cards]
    hardware = Hardware(psutil.virtual_memory().available / 1e9, len(free), min(free, default=0))
    size = size_of(preflight(checkpoint)[0])  # `resolve` and earlier formats do not count the parameters exactly
    return place(size, getattr(torch, dtype).itemsize, hardware, offload).room
