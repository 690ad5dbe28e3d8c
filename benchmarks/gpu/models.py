"""Models with random weights in the shapes of real ones, built directly on the device."""

import gc
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedModel

from anchorprobe.errors import AnchorprobeError

_COMMON = {"hidden_size": 4096, "num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128}
_COMMON |= {"intermediate_size": 14336, "num_hidden_layers": 32, "tie_word_embeddings": False}
SHAPES: dict[str, dict[str, Any]] = {
    "Llama-3-8B": _COMMON | {"model_type": "llama", "vocab_size": 128256, "rope_theta": 5e5},
    "Mistral-7B-v0.3": _COMMON | {"model_type": "mistral", "vocab_size": 32768, "rope_theta": 1e6},
    "Qwen3-8B": _COMMON | {"model_type": "qwen3", "vocab_size": 151936, "rope_theta": 1e6},
}
SHAPES["Mistral-7B-v0.3"] |= {"sliding_window": None}
SHAPES["Qwen3-8B"] |= {"intermediate_size": 12288, "num_hidden_layers": 36}
TINY = {"hidden_size": 64, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16}
TINY |= {"intermediate_size": 96, "num_hidden_layers": 3, "vocab_size": 300}

WEIGHTS_SHARE = 0.6  # of a card's free memory; the rest is for activations


def shape_on(device: str, name: str) -> dict[str, Any]:
    return SHAPES[name] | (TINY if device == "cpu" else {})


def build(name: str, dtype: torch.dtype, device: str) -> PreTrainedModel:
    """The model `name` on a GPU, with fewer layers if they do not all fit. On a CPU, a tiny one of its family."""
    release_memory()
    shape = shape_on(device, name)
    if device != "cpu":
        shape |= {"num_hidden_layers": layers_that_fit(shape, dtype, torch.cuda.mem_get_info(device)[0])}
    torch.manual_seed(0)
    return from_shape(shape, dtype, device)


def from_shape(shape: dict[str, Any], dtype: torch.dtype, device: str) -> PreTrainedModel:
    """Embeddings have unit variance, and linear layers keep it.

    With transformers' own scales, a deep random model amplifies bfloat16's rounding until it could hide a fault.
    """
    config = AutoConfig.for_model(**shape, initializer_range=shape["hidden_size"] ** -0.5)
    with torch.device(device):
        model = AutoModelForCausalLM.from_config(config, dtype=dtype).eval().requires_grad_(False)
    model.get_input_embeddings().weight.normal_()
    return model


def layers_that_fit(shape: dict[str, Any], dtype: torch.dtype, free_bytes: int) -> int:
    single = from_shape(shape | {"num_hidden_layers": 1}, dtype, "meta")
    per_layer = sum(weight.numel() for weight in single.model.layers.parameters())
    layers = int(WEIGHTS_SHARE * free_bytes / dtype.itemsize - single.num_parameters() + per_layer) // per_layer
    if layers < 2:
        raise AnchorprobeError(
            f"The GPU has {free_bytes / 1e9:.1f} GB free, too little for two layers of an 8B model in {dtype}. "
            "Stop other programs that use it, or choose another with CUDA_VISIBLE_DEVICES."
        )
    return min(layers, shape["num_hidden_layers"])


def convert_weights(model: PreTrainedModel, *dtypes: torch.dtype) -> None:
    """Take each weight through `dtypes`, in place. The rotary frequencies stay in float32, as in a loaded model."""
    for weight in model.parameters():
        for dtype in dtypes:
            weight.data = weight.data.to(dtype)


def release_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()
