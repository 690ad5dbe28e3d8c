"""The reference that the engine must equal: one sequence at a time, through the model's own eager attention.

It is slow, and shares none of the engine's shortcuts.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from transformers import PreTrainedModel

from anchorprobe.engine.model.arithmetic import plain_arithmetic
from anchorprobe.engine.model.devices import input_device
from anchorprobe.engine.model.isolation import using_attention
from anchorprobe.engine.model.sites import attention_modules, recording
from anchorprobe.engine.trace import Trace


@torch.no_grad()
def literal_read(model: PreTrainedModel, trace: Trace, sites: Sequence[str]) -> dict[str, Tensor]:
    """Return, for each site, one trace's activations [layers, read positions, width], on the CPU.

    Row k comes from a forward pass of its own, in which the cut holds in the trace's layers among 0..k, as the paper
    states it.
    """
    attention = list(attention_modules(model).values())
    ids = torch.tensor([list(trace.ids)], device=input_device(model))
    heads = model.config.get_text_config().num_attention_heads

    def hidden(layer: int) -> Tensor:
        """[1, heads, queries, keys]: the weights that are cut in the layer."""
        cut = torch.zeros(1, heads, len(trace.ids), len(trace.ids), dtype=torch.bool)
        chosen = trace.heads.get(layer, []) if isinstance(trace.heads, Mapping) else trace.heads
        if trace.layers is None or layer in trace.layers:
            for head in range(heads) if chosen is None else chosen:
                for query in range(len(trace.ids)) if trace.queries is None else trace.queries:
                    cut[0, head, query, [int(key) for key in trace.cut if key < query]] = True
        return cut

    def mask(layer: int, module: nn.Module, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        own = kwargs["attention_mask"]  # the model's, its sliding window included
        return args, {
            **kwargs,
            "attention_mask": torch.where(cuts[layer].to(own.device), torch.finfo(own.dtype).min, own),
        }

    def run(layers: int) -> dict[str, Tensor]:
        with ExitStack() as hooks, recording(model, sites, torch.tensor(trace.read)) as recorded:
            for layer, module in enumerate(attention[:layers] if trace.renormalise else []):
                hooks.enter_context(module.register_forward_pre_hook(partial(mask, layer), with_kwargs=True))
            if not trace.renormalise:
                hooks.enter_context(_AfterSoftmax(lambda layer, _: ~cuts[layer] if layer < layers else 1))
            model.base_model(input_ids=ids, use_cache=False)
        return {site: torch.stack([layer.cpu() for layer in layers]) for site, layers in recorded.items()}

    with plain_arithmetic(model), using_attention(model, "eager"):
        if len(trace.cut) == 0:
            return run(0)
        alike = trace.layers is None and not isinstance(trace.heads, Mapping)
        cuts = [hidden(0)] * len(attention) if alike else list(map(hidden, range(len(attention))))
        passes = [run(k + 1) for k in range(len(attention))]
    return {site: torch.stack([result[site][k] for k, result in enumerate(passes)]) for site in sites}


class _AfterSoftmax(TorchFunctionMode):
    """Multiplies each layer's attention weights by `factor(layer, weights)`."""

    def __init__(self, factor: Callable[[int, Tensor], Tensor | int]) -> None:
        super().__init__()
        self._factor, self._layers = factor, itertools.count()

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **kwargs or {})
        if getattr(function, "__name__", "") == "softmax" and result.ndim == 4:
            keys = result.shape[2]  # any further column is a sink, which is no token
            weights = result[..., :keys]
            factor = torch.as_tensor(self._factor(next(self._layers), weights), device=result.device)
            return torch.cat([weights * factor, result[..., keys:]], dim=-1)
        return result


def literal_scaled(
    model: PreTrainedModel, ids: Sequence[int], read: int, site: str, factor: Callable[[int, Tensor], Tensor]
) -> Tensor:
    """Return the activations [layers, width] of `site` at position `read`, on the CPU, with attention rescaled.

    After each layer's softmax, the weights [1, heads, tokens, tokens] are multiplied by `factor(layer, weights)`,
    which may have any shape that broadcasts. Gradients reach the factors.
    """
    tokens = torch.tensor([list(ids)], device=input_device(model))
    with (
        plain_arithmetic(model),
        using_attention(model, "eager"),
        recording(model, [site], torch.tensor([read])) as recorded,
        _AfterSoftmax(factor),
    ):
        model.base_model(input_ids=tokens, use_cache=False)
    return torch.cat([layer.cpu() for layer in recorded[site]])
