"""Finds the modules whose outputs are probed, in any model family, and records those outputs."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from torch import Tensor, nn
from transformers import PreTrainedModel

from anchorprobe.errors import AnchorprobeError

_BLOCK_NAMES = {
    "attn": ("self_attn", "attn", "attention"),
    "mlp": ("mlp", "block_sparse_moe", "feed_forward"),
}


def decoder_layers(model: PreTrainedModel) -> list[nn.Module]:
    """Return the model's decoder layers, in order."""
    count = model.config.get_text_config().num_hidden_layers
    for module in model.get_decoder().modules():
        if isinstance(module, nn.ModuleList) and len(module) == count:
            return list(module)
    raise AnchorprobeError(f"{type(model).__name__} has no list of {count} decoder layers. Use another model.")


def site_modules(model: PreTrainedModel, site: str) -> list[nn.Module]:
    """Return a module for each layer: its attention block for "attn", its MLP for "mlp", and itself for "resid"."""
    layers = decoder_layers(model)
    if site == "resid":
        return layers
    if site not in _BLOCK_NAMES:
        raise AnchorprobeError(f"Unknown site {site!r}. Use attn, mlp or resid.")
    modules = []
    for number, layer in enumerate(layers):
        blocks = dict(getattr(layer, "_orig_mod", layer).named_children())  # which torch.compile may have wrapped
        name = next((name for name in _BLOCK_NAMES[site] if name in blocks), None)
        if name is None:
            raise AnchorprobeError(
                f"Layer {number} of {type(model).__name__} has no {site} block (it has {', '.join(blocks)}). "
                "Probe the site resid instead."
            )
        modules.append(blocks[name])
    return modules


@contextmanager
def recording(
    model: PreTrainedModel, sites: Sequence[str], rows: Tensor | list[Tensor]
) -> Iterator[dict[str, list[Tensor]]]:
    """Yield a dict that forward passes within the block fill with activations.

    For each site it has a list, which gets a tensor [rows, width] from each layer that runs, on that layer's device.
    `rows` are the tokens to keep, as indices into the pass's batch and sequence axes flattened into one. A list
    has them for each layer.
    """
    recorded: dict[str, list[Tensor]] = {site: [] for site in sites}

    def keep(site: str, module: nn.Module, inputs: Any, output: Any) -> None:
        hidden = output[0] if isinstance(output, tuple) else output
        own = rows[len(recorded[site])] if isinstance(rows, list) else rows
        recorded[site].append(hidden.flatten(0, -2)[own.to(hidden.device)])

    with ExitStack() as hooks:
        for site in recorded:
            for module in site_modules(model, site):
                hooks.enter_context(module.register_forward_hook(partial(keep, site)))
        yield recorded
