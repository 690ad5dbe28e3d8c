"""Chooses a device and a dtype, and loads a checkpoint from a local folder onto that device."""

import logging
import os
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    PreTrainedModel,
)

from anchorprobe.engine.model.bits_and_bytes import compute_in, import_without_kernel
from anchorprobe.engine.model.cpu import lay_out
from anchorprobe.engine.model.kernels import NO_KERNELS, quantisation_of, refuse_kernel_formats, unpacking
from anchorprobe.engine.model.offload import distribute, from_mapped_files
from anchorprobe.engine.model.weight_files import has_weights
from anchorprobe.errors import AnchorprobeError
from anchorprobe.runtime.cuda import gpu_problem, torch_failure
from anchorprobe.runtime.device_memory import is_out_of_memory
from anchorprobe.runtime.room import Room

log = logging.getLogger(__name__)


def choose_device(name: str) -> str:
    """Turn `auto` into the first of cuda, mps and cpu that torch can use. Return another name if that device exists.

    `cuda` means all visible GPUs, and `cuda:1` that one alone. A GPU that is there and cannot be used is an error.
    """
    if (problem := gpu_problem(name, torch_failure)) and torch_failure():  # torch may work where nvidia-smi does not
        raise AnchorprobeError(problem)
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if name == "auto":
        if os.environ.get("CUDA_VISIBLE_DEVICES") and not present["cuda"]:
            log.warning("CUDA_VISIBLE_DEVICES names a GPU that this machine lacks, so this job runs without one.")
        return next(device for device, found in present.items() if found)
    if not (present.get(name) or name in [f"cuda:{index}" for index in range(torch.cuda.device_count())]):
        raise AnchorprobeError(f"compute.device is {name}, but torch finds no such device. Set it to auto.")
    return name


def resolve_dtype(name: str, device: str) -> str:
    """Turn `auto` into bfloat16 on a GPU that has it, and else into float32. Return any other name as it is."""
    if name != "auto":
        return name
    if device.startswith("cuda") and torch.cuda.is_bf16_supported(including_emulation=False):
        return "bfloat16"
    return "bfloat16" if device == "mps" and torch.backends.mps.is_macos_or_newer(14, 0) else "float32"


def load_model(
    folder: Path,
    dtype: str,
    device: str,
    kind: Any = None,
    decoding: bool = False,
    gradients: bool = False,
    adapter: Path | None = None,
    room: Room | None = None,
) -> PreTrainedModel:
    """Return the model in `folder`, in eval mode and frozen. It uses no pickle, remote code or hub kernel.

    Args:
        folder: holds config.json and safetensors weights.
        dtype: as `resolve_dtype` returns it.
        device: as `choose_device` returns it. On `cuda`, the layers are spread over all visible GPUs.
        kind: the transformers class that loads it, if it is no language model.
        decoding: whether it will mostly generate. This only chooses the faster linear layers on a CPU.
        gradients: whether gradients will pass through it, which those faster layers do not allow.
        adapter: the folder of a PEFT adapter to merge in.
        room: the memory to offload the weights within, if they are not all to be loaded.
    """
    if not has_weights(folder):
        raise AnchorprobeError(
            f"The weights are no longer all in {folder}. Run again with `--forcerun download_weights`."
        )
    try:
        if adapter or quantisation_of(folder):  # PEFT imports it whatever the model
            import_without_kernel()
        model = _load_weights(folder, dtype, device, kind, room)
        if adapter:
            from anchorprobe.engine.model.adapters import merge_adapter  # peft is slow to import

            model = merge_adapter(model, adapter)
    except (
        OSError,
        ValueError,
        RuntimeError,
        ImportError,
        SafetensorError,
    ) as error:  # the last but one: a format's package
        if is_out_of_memory(error):
            raise _too_large(folder) from error
        # transformers hides the cause if memory runs out while it joins the weights of a mixture of experts.
        maybe = " The GPU may be full: raise models.NAME.gpus." if device != "cpu" and "CONVERS" in str(error) else ""
        raise AnchorprobeError(f"Cannot load the model in {folder}: {error}{maybe}") from error
    lay_out(model, decoding, gradients)
    log.info("Loaded %s in %s on %s%s.", type(model).__name__, dtype, device, ", offloaded" if room else "")
    return model.eval().requires_grad_(False)


def read_model_config(folder: Path) -> Any:
    try:
        return AutoConfig.from_pretrained(folder, trust_remote_code=False)
    except Exception as error:  # a config's validators raise types of their own
        raise AnchorprobeError(
            f"transformers {transformers.__version__} cannot read the config in {folder}: {str(error).splitlines()[0]} "
            "Upgrade transformers. A model that needs code from its repository is never loaded."
        ) from error


def language_model_class(config: Any) -> Any:
    """The auto class for a language model, or for one that wraps a language model with an encoder of images."""
    for known, kind in [
        (MODEL_FOR_CAUSAL_LM_MAPPING, AutoModelForCausalLM),
        (MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING, AutoModelForImageTextToText),
    ]:
        if type(config) in known:
            return kind
    raise AnchorprobeError(f"A model of the type {config.model_type} generates no text. Use a causal language model.")


def _load_weights(folder: Path, dtype: str, device: str, kind: Any, room: Room | None) -> PreTrainedModel:
    refuse_kernel_formats(folder, on_gpu=device != "cpu")
    kind = kind or language_model_class(read_model_config(folder))
    spread = device == "cuda" and torch.cuda.device_count() > 1
    options = {"dtype": getattr(torch, dtype), "trust_remote_code": False, "output_loading_info": True, **NO_KERNELS}
    if room:
        model, report = from_mapped_files(kind, folder, read_model_config(folder), **options)
    else:
        placed = {"device_map": "auto" if spread else device, **unpacking(folder)}
        model, report = kind.from_pretrained(folder, use_safetensors=True, **placed, **options)
    if missing := sorted(report["missing_keys"]):
        raise AnchorprobeError(
            f"The checkpoint in {folder} lacks {len(missing)} weights of {type(model).__name__}, such as "
            f"{missing[0]}, which would be random. Use a complete checkpoint of that kind."
        )
    compute_in(model, options["dtype"])
    if (
        loaded := str(model.get_input_embeddings().weight.dtype).removeprefix("torch.")
    ) != dtype:  # which the results would record
        raise AnchorprobeError(
            f"transformers runs the model in {folder} in {loaded}, and not in {dtype}. Set models.NAME.dtype to that."
        )
    if room:
        distribute(model, [f"cuda:{index}" for index in range(torch.cuda.device_count())] if spread else [device], room)
    # What finds no room on the GPUs is put on the CPU or the disk, and that can be the whole model.
    if spread and any(weight.device.type != "cuda" for weight in model.parameters()):
        raise _too_large(folder)
    return model


def _too_large(folder: Path) -> AnchorprobeError:
    return AnchorprobeError(
        f"The model in {folder} does not fit the free memory of its GPUs. Raise models.NAME.gpus, set "
        "models.NAME.offload to true, or stop other programs that use them."
    )
