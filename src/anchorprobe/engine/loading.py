"""Loads a checkpoint from a local folder onto the best device that this process can see."""

import logging
import os
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from transformers import AutoModelForCausalLM, PreTrainedModel

from anchorprobe.engine.cpu import keep_freed_memory, pack_linear_layers, packing_pays
from anchorprobe.errors import AnchorprobeError

log = logging.getLogger(__name__)


def choose_device(name: str) -> str:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if name == "auto":
        if os.environ.get("CUDA_VISIBLE_DEVICES") and not present["cuda"]:
            log.warning(
                "This job has a GPU that torch cannot use, and runs without it. Check torch's build and the driver."
            )
        return next(device for device, found in present.items() if found)
    if not present[name]:
        raise AnchorprobeError(f"compute.device is {name}, but torch finds no such device. Set it to auto.")
    return name


def resolve_dtype(name: str, device: str) -> str:
    """`auto` is bfloat16 on a GPU that has it, else float32."""
    if name != "auto":
        return name
    if device == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False):
        return "bfloat16"
    return "bfloat16" if device == "mps" and torch.backends.mps.is_macos_or_newer(14, 0) else "float32"


def load_model(
    folder: Path,
    dtype: str,
    device: str,
    kind: Any = AutoModelForCausalLM,
    decoding: bool = False,
    gradients: bool = False,
    adapter: Path | None = None,
) -> PreTrainedModel:
    """Load for inference. On CUDA the model is spread over all visible GPUs."""
    if not any(folder.glob("*.safetensors")):
        raise AnchorprobeError(f"The weights are no longer in {folder}. Run again with `--forcerun download_weights`.")
    spread = device == "cuda" and torch.cuda.device_count() > 1
    try:
        model, report = kind.from_pretrained(
            folder,
            dtype=getattr(torch, dtype),
            device_map="auto" if spread else device,
            use_safetensors=True,
            trust_remote_code=False,
            output_loading_info=True,
        )
    except torch.OutOfMemoryError as error:
        raise AnchorprobeError(f"The model in {folder} does not fit its GPU. Raise models.NAME.gpus.") from error
    except (OSError, ValueError, SafetensorError) as error:
        raise AnchorprobeError(f"Cannot load the model in {folder}: {error}") from error
    if missing := sorted(report["missing_keys"]):
        raise AnchorprobeError(
            f"The checkpoint in {folder} lacks {len(missing)} weights of {type(model).__name__}, such as "
            f"{missing[0]}, which would be random. Use a complete checkpoint of that kind."
        )
    if spread and {"cpu", "disk"} & set(getattr(model, "hf_device_map", {}).values()):
        raise AnchorprobeError(f"The model in {folder} does not fit its GPUs. Raise models.NAME.gpus.")
    if adapter:
        from anchorprobe.engine.adapters import merge_adapter  # peft is slow to import

        model = merge_adapter(model, adapter)
    if device == "cpu":
        if dtype == "float32" and packing_pays(decoding) and not gradients:
            pack_linear_layers(model)
        keep_freed_memory()
    log.info("Loaded %s in %s on %s.", type(model).__name__, dtype, device)
    return model.eval().requires_grad_(False)
