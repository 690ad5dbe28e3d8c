"""What checkpoints of bitsandbytes need, to run in the dtype that was asked for and without remote code."""

import logging
import sys
import threading
from importlib import import_module
from importlib.util import find_spec

import torch
from transformers import PreTrainedModel

from anchorprobe.errors import AnchorprobeError

_importing = threading.Lock()


def import_without_kernel() -> None:
    """Import bitsandbytes, if it is installed. Call this before transformers or PEFT would.

    On a CPU with AVX512-BF16 its import loads a kernel from the hub, unless it cannot import the package `kernels`.
    """
    with _importing:
        if "bitsandbytes" in sys.modules or not find_spec("bitsandbytes"):
            return
        kernels, log = sys.modules.get("kernels"), logging.getLogger("bitsandbytes.backends.cpu.ops")
        sys.modules["kernels"] = None  # type: ignore[assignment]
        disabled, log.disabled = log.disabled, True  # it would advise installing that package
        try:
            import_module("bitsandbytes")
        finally:
            log.disabled = disabled
            del sys.modules["kernels"]
            if kernels:
                sys.modules["kernels"] = kernels


def refuse_8_bits(in_8_bits: bool) -> None:
    if in_8_bits:
        raise AnchorprobeError(
            "In 8 bits, bitsandbytes chooses its outliers over the whole batch, so a sample's activations would depend "
            "on the others. Use a checkpoint in 4 bits (NF4), or one that is not quantised."
        )


def compute_in(model: PreTrainedModel, dtype: torch.dtype) -> None:
    """Make a model in 4 bits compute in `dtype`. Its quantised weights, and any other model, stay as they are.

    Its linear layers would use the checkpoint's `bnb_4bit_compute_dtype`. transformers 5.27 also leaves the embedding
    and the norms as they were saved, and `model.to` refuses a quantised model.
    """
    if not getattr(model, "is_loaded_in_4bit", False):
        return
    from bitsandbytes.nn import Linear4bit, Params4bit

    saved = model.get_input_embeddings().weight.dtype  # a weight of another type was kept in that on purpose
    for name, parameter in model.named_parameters():
        if "weight" in name and parameter.dtype == saved and not isinstance(parameter, Params4bit):
            parameter.data = parameter.data.to(dtype)
    for layer in model.modules():
        if isinstance(layer, Linear4bit):
            layer.compute_dtype = dtype
