"""Keeps hub kernels out of the engine's passes.

A hub kernel is downloaded code that transformers puts in place of a layer's `forward` on a GPU. Some work in place
and have no gradient, so that saliency and reweighting would be wrong with no error.
"""

import copy
import json
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import MethodType
from typing import Any

import transformers
from torch import nn

from anchorprobe.errors import AnchorprobeError

# For `from_pretrained`. The two Nones overrule a kernel that the checkpoint's own config.json names.
NO_KERNELS = {"use_kernels": False, "attn_implementation": None, "experts_implementation": None}

# On a GPU, transformers runs these formats through hub kernels, whatever `use_kernels` says.
_GPU_ONLY_FORMATS, _UNPACKED_ON_CPU = ("eetq", "fbgemm_fp8", "nvfp4"), ("metal", "mxfp8")
UNPACKED_FORMATS = {"fp8": "FineGrainedFP8Config", "mxfp4": "Mxfp4Config"}  # so would these, but they can be unpacked


def quantisation_of(folder: Path) -> dict[str, Any]:
    """What the checkpoint's config says of it. Empty if it is not quantised."""
    config = json.loads((folder / "config.json").read_bytes())
    return config.get("quantization_config") or (config.get("text_config") or {}).get("quantization_config") or {}


def unpacking(folder: Path) -> dict[str, Any]:
    """The options of `from_pretrained` that load the checkpoint in the model's dtype, if it would need a kernel."""
    kind = UNPACKED_FORMATS.get(quantisation_of(folder).get("quant_method", ""))
    return {"quantization_config": getattr(transformers, kind)(dequantize=True)} if kind else {}


def refuse_kernel_formats(folder: Path, on_gpu: bool) -> None:
    """Raise if the checkpoint in `folder` is quantised in a way that cannot run there without a hub kernel."""
    if (method := quantisation_of(folder).get("quant_method")) in _GPU_ONLY_FORMATS + _UNPACKED_ON_CPU * on_gpu:
        raise AnchorprobeError(
            f"The model in {folder} is quantised to {method}, which needs code from the hub to run on a GPU. "
            "Use a checkpoint that is not quantised"
            + (", or set compute.device to cpu." if method in _UNPACKED_ON_CPU else ".")
        )


@contextmanager
def without_kernels(model: nn.Module) -> Iterator[None]:
    """Within the block, every layer of `model` runs its own `forward`. Afterwards its kernels are back.

    transformers' own switch does not serve: it does nothing in 5.20, and later needs the hub to switch back.
    """
    with without_repacking(model), ExitStack() as undo:
        for layer in _replaceable(model):
            # On a model that is spread over GPUs, accelerate wraps `forward` and keeps the inner one apart.
            for slot in ("forward", "_old_forward"):
                if _is_kernel(method := vars(layer).get(slot), layer):
                    undo.callback(setattr, layer, slot, method)
                    setattr(layer, slot, MethodType(type(layer).forward, layer))
        yield


@contextmanager
def without_repacking(model: nn.Module) -> Iterator[None]:
    """Within the block, the 4-bit weights of bitsandbytes have the layout in which they were saved.

    On a CPU with AVX512-BF16, a layer's first pass would rearrange them for a kernel that drops every gradient.
    """
    with ExitStack() as undo:
        for layer in model.modules():
            if vars(layer).get("support_avx512bf16_for_cpu"):
                undo.callback(setattr, layer, "support_avx512bf16_for_cpu", True)
                vars(layer)["support_avx512bf16_for_cpu"] = False
                weight: Any = layer.weight
                if getattr(weight.quant_state, "packing_format_for_cpu", False):
                    undo.callback(setattr, weight, "data", weight.data)
                    undo.callback(setattr, weight, "quant_state", weight.quant_state)
                    weight.quant_state = copy.copy(weight.quant_state)
                    layer.state_dict()  # which brings the saved layout back, in place
                    if weight.quant_state.absmax.ndim == 2:  # but leaves the scales transposed, unless they are nested
                        weight.quant_state.absmax = weight.quant_state.absmax.T.flatten().float()
        yield


def _replaceable(model: nn.Module) -> Iterator[nn.Module]:
    """The layers that can take a kernel, and the functions that can, such as the rotary embedding."""
    for module in model.modules():
        yield from vars(module).get("_kernel_funcs", {}).values()
        if name := getattr(type(module), "kernel_layer_name", None):
            if type(module).__name__ == f"{name}Layout":  # how transformers names a kernel that owns its weights
                raise AnchorprobeError(
                    f"The hub kernel {name} has replaced layers of this model, and cannot be switched off. "
                    "Load the model with use_kernels=False and no kernel_config."
                )
            yield module


def _is_kernel(method: object, layer: nn.Module) -> bool:
    """A kernel is the `forward` of another class. A plain function that the user has patched in is left alone."""
    if not isinstance(method, MethodType) or method.__func__ is type(layer).forward:
        return False
    return bool(re.search(r"\w\.forward$", method.__qualname__))
