"""What the engine needs to know about devices: where inputs go, and which errors mean that memory ran out."""

import re

import torch
from transformers import PreTrainedModel


def input_device(model: PreTrainedModel) -> torch.device:
    """Where to make the token ids for `model`.

    Weights that accelerate has offloaded are on `meta`, which holds no values. It moves ids from the CPU by itself.
    """
    return torch.device("cpu") if model.device.type == "meta" else model.device


def is_out_of_memory(error: BaseException) -> bool:
    """Only torch's CUDA allocator has an error class for it. MPS, the driver, cuBLAS and cuDNN say so in words."""
    said = re.search(r"out of memory|_ALLOC(ATION)?_FAILED", str(error))
    return isinstance(error, torch.OutOfMemoryError) or (isinstance(error, RuntimeError) and bool(said))
