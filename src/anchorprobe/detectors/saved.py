"""A detector on disk: `detector.json` says what it is for, and `detector.safetensors` holds its numbers."""

import json
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from anchorprobe.checkpoints import Checkpoint
from anchorprobe.detectors.heads import Weights
from anchorprobe.errors import AnchorprobeError
from anchorprobe.options import Dtype, PromptOptions, Site, SpanOptions, Token
from anchorprobe.s4_activations.store import save_tensors
from anchorprobe.storage import check_format, file_digest, write_json

DESCRIPTION, TENSORS = "detector.json", "detector.safetensors"
SAMPLED_VALUES = 64  # of each of the model's parameters


class Description(BaseModel):
    model: Checkpoint
    dtype: Dtype
    prompt: PromptOptions
    empty_prompt_ids: list[int]  # what the model's tokenizer makes of the prompt
    end_ids: list[int]
    spans: SpanOptions
    reader: Checkpoint | None
    site: Site
    token: Token
    layer: int
    renormalise: bool
    seed: int
    methods: list[str]
    trained_on: dict[str, Any]
    tensors_sha256: str = ""


def save_detector(folder: Path, description: Description, weights: Weights) -> None:
    save_tensors(folder / TENSORS, {name: tensor.clone().contiguous() for name, tensor in weights.items()})
    write_json(
        folder / DESCRIPTION, description.model_dump(mode="json") | {"tensors_sha256": file_digest(folder / TENSORS)}
    )


def load_detector(folder: Path) -> tuple[Description, Weights]:
    if not (folder / DESCRIPTION).is_file():
        raise AnchorprobeError(
            f"There is no {DESCRIPTION} in {folder}. Give a folder like results/detectors/MODEL/DATASET."
        )
    try:
        stored = check_format(json.loads((folder / DESCRIPTION).read_bytes()), folder / DESCRIPTION)
        description = Description.model_validate(stored)
        if file_digest(folder / TENSORS) != description.tensors_sha256:
            raise ValueError(f"{TENSORS} is not the file that was saved with {DESCRIPTION}")
        return description, load_file(folder / TENSORS)
    except ValidationError as error:
        reason = "{loc}: {msg}".format(**error.errors()[0])
    except (OSError, ValueError, TypeError, RecursionError, SafetensorError) as error:
        reason = str(error)
    raise AnchorprobeError(f"The detector in {folder} is damaged ({reason}). Copy both of its files again.")


def signature(model: nn.Module) -> Weights:
    """A few values of every parameter. Unlike a name, they tell a model from its fine-tuned relatives."""
    return {
        f"model.{name}": _sample(parameter) for name, parameter in model.named_parameters() if not parameter.is_meta
    }


def require_same_model(model: Any, description: Description, weights: Weights) -> None:
    config, wanted = model.config.get_text_config(), description.model
    expected = {name: values for name, values in weights.items() if name.startswith("model.")}
    found = signature(model)
    shared = [name for name in expected if name in found]  # a release of transformers may rename a few
    changed = [name for name in shared if not _same_but_for_rounding(found[name], expected[name])]
    if (config.num_hidden_layers, config.hidden_size) != (wanted.layers, wanted.width):
        reason = f"has {config.num_hidden_layers} layers of width {config.hidden_size}"
        reason += f", not {wanted.layers} of width {wanted.width}"
    elif 2 * len(shared) < max(len(expected), len(found)) or any("lora_" in name for name in found):
        reason = "has other parameters (call merge_and_unload on a PEFT model)"
    elif changed:
        reason = f"has other weights, as in {changed[0].removeprefix('model.')}"
    else:
        return
    raise AnchorprobeError(
        f"This detector was trained on {wanted.id} (revision {wanted.revision[:12]}), and the model given {reason}. "
        "Its scores would mean nothing. Use that model, or train a detector for this one."
    )


def _same_but_for_rounding(found: Tensor, expected: Tensor) -> bool:
    """Either may be in bfloat16, which keeps 8 bits, and may have had an adapter added to it in that type."""
    return torch.allclose(found, expected, rtol=2**-7, atol=2**-9 * float(expected.abs().mean()))


def _sample(parameter: Tensor) -> Tensor:
    places = torch.arange(SAMPLED_VALUES) * (parameter.numel() - 1) // (SAMPLED_VALUES - 1)
    return parameter.detach().flatten()[places.to(parameter.device)].float().cpu()
