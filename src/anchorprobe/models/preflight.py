"""Builds a model from its config alone, without weights, to tell its exact size and whether it can be run."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import torch
from transformers.quantizers import AutoHfQuantizer

from anchorprobe.engine.model.architecture import Architecture, inspect_model
from anchorprobe.engine.model.bits_and_bytes import import_without_kernel, refuse_8_bits
from anchorprobe.engine.model.kernels import UNPACKED_FORMATS, quantisation_of, refuse_kernel_formats
from anchorprobe.engine.model.loading import language_model_class, read_model_config, resolve_dtype
from anchorprobe.errors import AnchorprobeError
from anchorprobe.models.checkpoints import Checkpoint


def preflight(
    checkpoint: Checkpoint, sites: Sequence[str] = (), default_cut: bool = True
) -> tuple[Checkpoint, Architecture]:
    """Return the checkpoint with its true sizes. Raise if it cannot be run at these sites and with this cut."""
    config = read_model_config(checkpoint.folder)
    try:
        with torch.device("meta"):
            model = language_model_class(config).from_config(config, attn_implementation="eager")
        architecture = inspect_model(model)
        architecture.require_sites(sites)
        architecture.require_default_cut(default_cut)
        quantisation, bits = _quantisation(checkpoint)
    except (AnchorprobeError, ImportError, ValueError, RuntimeError) as error:
        raise AnchorprobeError(f"{checkpoint.id} cannot be run. {str(error).strip()}") from error
    text = config.get_text_config()
    found = replace(
        checkpoint,
        layers=text.num_hidden_layers,
        width=text.hidden_size,
        parameters=model.num_parameters(),
        max_positions=getattr(text, "max_position_embeddings", None),
        backend=architecture.backend,
        default_cut_only=architecture.default_cut_only,
        quantisation=quantisation,
        weight_bits=bits,
    )
    return found, architecture


def loaded_dtype(checkpoint: Checkpoint, name: str, device: str) -> str:
    """`resolve_dtype`, unless the format has transformers load another: on a GPU, AWQ turns bfloat16 into float16."""
    dtype = resolve_dtype(name, device)
    if not (checkpoint.weight_bits and checkpoint.is_here):  # a job whose shards are all stored needs no model
        return dtype
    quantiser = AutoHfQuantizer.from_config(quantisation_of(checkpoint.folder), pre_quantized=True)
    return str(quantiser.update_dtype(getattr(torch, dtype))).removeprefix("torch.")


def _quantisation(checkpoint: Checkpoint) -> tuple[str | None, int | None]:
    """Its name, and the bits that a weight takes in memory. An ImportError names a package that it needs."""
    if not (stated := quantisation_of(checkpoint.folder)):
        return None, None
    method = stated.get("quant_method") or "bitsandbytes"  # whose first configs did not name it
    if method in UNPACKED_FORMATS:
        return f"{method}, unpacked", None
    refuse_8_bits(stated.get("load_in_8bit", False))
    refuse_kernel_formats(checkpoint.folder, on_gpu=False)
    import_without_kernel()
    quantiser = AutoHfQuantizer.from_config(stated, pre_quantized=True)
    with suppress(RuntimeError, AttributeError, TypeError):  # such as no GPU, which the job's own machine may have
        quantiser.validate_environment(device_map=None)
    bits = 4 if stated.get("load_in_4bit") else stated.get("bits")
    return method + (f", {bits} bits" if bits else ""), bits
