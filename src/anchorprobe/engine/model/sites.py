"""Finds the modules at which a model is probed, in any family, and records what passes there."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from anchorprobe.errors import AnchorprobeError

if TYPE_CHECKING:  # a `Trace` needs SITES, and should not wait for transformers
    from transformers import PreTrainedModel

SITES = ("attn", "mlp", "resid", "heads")
_PROJECTIONS = ("o_proj", "out_proj", "c_proj", "dense")  # the child of an attention that takes the site heads
# The children of a layer whose outputs add up to a site. The first group of which a layer has all is taken.
_BLOCKS = {
    "attn": [[name] for name in ("self_attn", "attn", "attention", "self_attention", "linear_attn", "mamba", "conv")],
    "mlp": [
        ["post_feedforward_layernorm_1", "post_feedforward_layernorm_2"],  # Gemma 4's dense branch and its experts
        ["block_sparse_moe", "shared_mlp"],
        *([name] for name in ("mlp", "block_sparse_moe", "shared_mlp", "feed_forward")),
    ],
}
OTHER_BLOCKS = ("per_layer_projection", "mamba")  # they may write to the residual stream too, and are no site


def decoder_layers(model: PreTrainedModel) -> list[nn.Module]:
    """Return the model's decoder layers, in order."""
    return list(layer_list(model))


def layer_list(model: PreTrainedModel) -> nn.ModuleList:
    count = model.config.get_text_config().num_hidden_layers
    for module in model.get_decoder().modules():
        if isinstance(module, nn.ModuleList) and len(module) == count:
            return module
    raise AnchorprobeError(f"{type(model).__name__} has no list of {count} decoder layers. Use another model.")


def blocks_of(layer: nn.Module) -> dict[str, nn.Module]:
    return dict(getattr(layer, "_orig_mod", layer).named_children())  # which torch.compile may have wrapped


def site_modules(model: PreTrainedModel, site: str, only: int | None = None) -> list[list[nn.Module]]:
    """For each layer, or `only` one, the modules whose parts add up to the site. For "resid" that is the layer."""
    if site == "heads":
        projections = [[module] for module in _output_projections(model)]
        return projections if only is None else [projections[only]]
    layers = decoder_layers(model) if only is None else [decoder_layers(model)[only]]
    if site == "resid":
        return [[layer] for layer in layers]
    if site not in _BLOCKS:
        raise AnchorprobeError(f"Unknown site {site!r}. Use attn, mlp, resid or heads.")
    modules = []
    for number, blocks in enumerate(map(blocks_of, layers)):
        names = next((names for names in _BLOCKS[site] if set(names) <= set(blocks)), None)
        if names is None:
            raise AnchorprobeError(
                f"Layer {number} of {type(model).__name__} has no {site} block (it has {', '.join(blocks)}). "
                "Probe the site resid instead."
            )
        modules.append([blocks[name] for name in names])
    return modules


def part_of(site: str, inputs: Any, output: Any) -> Tensor:
    """What one of the site's modules gives to it, from the arguments of a forward hook."""
    return inputs[0] if site == "heads" else output[0] if isinstance(output, tuple) else output


def site_width(model: PreTrainedModel, site: str) -> int:
    return _inputs(_output_projections(model)[0]) if site == "heads" else model.config.get_text_config().hidden_size


def _output_projections(model: PreTrainedModel) -> list[nn.Module]:
    """That of each layer's attention. Raise unless all layers have the same number of heads, of one size."""
    name, config, attending = type(model).__name__, model.config.get_text_config(), attention_modules(model)
    found = []
    for number in range(config.num_hidden_layers):
        children = blocks_of(attending[number]) if number in attending else {}
        if (own := next((children[one] for one in _PROJECTIONS if one in children), None)) is None:
            lacks = "output projection that anchorprobe knows" if children else "attention heads"
            raise AnchorprobeError(f"Layer {number} of {name} has no {lacks}. Use another site than heads.")
        found.append(own)
    widths = sorted(set(map(_inputs, found)))
    if len(widths) > 1 or not widths[0] or widths[0] % config.num_attention_heads:
        raise AnchorprobeError(
            f"The layers of {name} do not all have {config.num_attention_heads} heads of one size (their outputs are "
            f"{' or '.join(map(str, widths))} wide). Use another site than heads."
        )
    return found


def _inputs(linear: nn.Module) -> int:
    return getattr(linear, "in_features", None) or getattr(linear, "nx", 0)  # GPT-2's Conv1D has the second


def attention_modules(model: PreTrainedModel) -> dict[int, nn.Module]:
    """The softmax attention of each layer that has any, by the layer's number."""
    named = (
        (number, *block) for number, layer in enumerate(decoder_layers(model)) for block in blocks_of(layer).items()
    )
    return {
        number: module
        for number, name, module in named
        if name in ("self_attn", "attn", "attention", "self_attention", "mixer")
        and re.search("Attention|MLA", type(module).__name__ + "Attention" * (name != "mixer"))
    }


def add_output(found: list[Tensor], layer: int, values: Tensor) -> None:
    """Keep one module's part of a layer's site."""
    if layer < len(found):
        found[layer] = found[layer] + values
    else:
        found.append(values)


@contextmanager
def recording(
    model: PreTrainedModel, sites: Sequence[str], rows: Tensor | list[Tensor] | Callable[[], Tensor]
) -> Iterator[dict[str, list[Tensor]]]:
    """Yield a dict that forward passes within the block fill with activations.

    For each site it has a list, which gets a tensor [rows, width] from each layer that runs, on that layer's device.
    `rows` are the tokens to keep, as indices into the pass's batch and sequence axes flattened into one. A list
    has them for each layer, and a function gives them once the pass has begun.
    """
    recorded: dict[str, list[Tensor]] = {site: [] for site in sites}

    def keep(site: str, layer: int, module: nn.Module, inputs: Any, output: Any) -> None:
        hidden = part_of(site, inputs, output)
        own = rows[layer] if isinstance(rows, list) else rows() if callable(rows) else rows
        add_output(recorded[site], layer, hidden.flatten(0, -2)[own.to(hidden.device)])

    with ExitStack() as hooks:
        for site in recorded:
            for layer, modules in enumerate(site_modules(model, site)):
                for module in modules:
                    hooks.enter_context(module.register_forward_hook(partial(keep, site, layer)))
        yield recorded


@contextmanager
def only_rows(module: nn.Module, rows: Sequence[int]) -> Iterator[None]:
    """Within the block, a module that treats each token by itself computes only these, and gives zero for the others.

    A module that is given anything but the tokens' activations [1, tokens, width] computes all.
    """
    at, tokens = torch.tensor(rows or [0], device="cpu"), list[int]()

    def narrow(module: nn.Module, inputs: tuple[Any, ...], named: dict[str, Any]) -> Any:
        if len(inputs) == 1 and not named and inputs[0].shape[:-2] == (1,):
            tokens.append(inputs[0].shape[1])
            return (inputs[0][:, at],), named

    def widen(module: nn.Module, inputs: Any, output: Any) -> Any:
        if tokens:
            own = part_of("mlp", inputs, output)
            whole = own.new_zeros(*own.shape[:-2], tokens.pop(), own.shape[-1])
            whole[..., at, :] = own
            return (whole, *output[1:]) if isinstance(output, tuple) else whole

    with module.register_forward_pre_hook(narrow, with_kwargs=True), module.register_forward_hook(widen, prepend=True):
        yield
