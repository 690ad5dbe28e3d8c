"""Tells whether a model is the one that a detector was trained on."""

import logging

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from anchorprobe.detectors.method import Weights
from anchorprobe.detectors.model_config import difference
from anchorprobe.detectors.saved import Description
from anchorprobe.engine.model.kernels import without_repacking
from anchorprobe.engine.model.mapped import require_own_weights
from anchorprobe.errors import AnchorprobeError
from anchorprobe.models.checkpoints import Checkpoint
from anchorprobe.models.local import has_revision

log = logging.getLogger(__name__)

SAMPLED_VALUES = 64  # of each of the model's parameters


def signature(model: nn.Module) -> Weights:
    """A few values of every parameter. Unlike a name, they tell a model from its fine-tuned relatives."""
    with without_repacking(model):
        found = {
            f"model.{name.replace('_orig_mod.', '')}": _sample(parameter)  # torch.compile adds that to the names
            for name, parameter in model.named_parameters()
            if not parameter.is_meta
        }
    require_own_weights(model)
    return found


def require_same_model(model: PreTrainedModel, description: Description, weights: Weights) -> None:
    """Raise unless `model` has the shape, `signature` and config of the one that the detector was trained on."""
    config, wanted = model.config.get_text_config(), description.model
    expected = {name: values for name, values in weights.items() if name.startswith("model.")}
    found = signature(model)
    shared = [name for name in expected if name in found]  # a release of transformers may rename a few
    changed = [name for name in shared if not _same_but_for_rounding(found[name], expected[name])]
    if (config.num_hidden_layers, config.hidden_size) != (wanted.layers, wanted.width):
        reason = f"has {config.num_hidden_layers} layers of width {config.hidden_size}"
        reason += f", not {wanted.layers} of width {wanted.width}"
    elif bool(wanted.weight_bits) > getattr(model, "is_quantized", False):
        reason = f"is not quantised, as that was ({wanted.quantisation})"
    elif getattr(model, "is_quantized", False) and not wanted.quantisation:
        reason = "is quantised, and that was not"
    elif 2 * len(shared) < max(len(expected), len(found)) or any("lora_" in name for name in found):
        reason = "has other parameters (call merge_and_unload on a PEFT model)"
    elif changed:
        reason = f"has other weights, as in {changed[0].removeprefix('model.')}"
    elif description.config and (setting := difference(model.config, description.config)):
        reason = f"has another config, in which {setting}"
    else:
        return
    raise AnchorprobeError(
        f"This detector was trained on {wanted.id} (revision {wanted.revision[:12]}), and the model given {reason}. "
        "Its scores would mean nothing. Use that model, or train a detector for this one."
    )


def warn_of_unchecked_config(given: Checkpoint, description: Description) -> None:
    """A detector without its model's config can only tell whether a local folder holds the very same files."""
    wanted = description.model
    if wanted.local and given.local and not description.config and not has_revision(given.folder, wanted.revision):
        log.warning(
            "Warning: the files in %s are not those that this detector was trained on, and it was saved without its "
            "model's config. Its scores are wrong if a setting such as RoPE's base has changed. To have that checked, "
            "train it again.",
            given.id,
        )


def _same_but_for_rounding(found: Tensor, expected: Tensor) -> bool:
    """Either may be in bfloat16, which keeps 8 bits, and may have had an adapter added to it in that type."""
    return torch.allclose(found, expected, rtol=2**-7, atol=2**-9 * float(expected.abs().mean()))


def _sample(parameter: Tensor) -> Tensor:
    places = torch.arange(SAMPLED_VALUES) * (parameter.numel() - 1) // (SAMPLED_VALUES - 1)
    return parameter.detach().flatten()[places.to(parameter.device)].float().cpu()
