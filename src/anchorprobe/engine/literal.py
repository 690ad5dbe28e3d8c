"""The reference that the engine must equal: one sequence at a time, through the model's own eager attention.

It is slow, and shares none of the engine's shortcuts.
"""

import itertools
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from transformers import PreTrainedModel

from anchorprobe.engine.arithmetic import plain_arithmetic
from anchorprobe.engine.attention import using_attention
from anchorprobe.engine.devices import input_device
from anchorprobe.engine.sites import recording, site_modules
from anchorprobe.engine.tree import Trace


@torch.no_grad()
def literal_read(model: PreTrainedModel, trace: Trace, sites: Sequence[str]) -> dict[str, Tensor]:
    """Return, for each site, one trace's activations [layers, read positions, width], on the CPU.

    Row k comes from a forward pass of its own, in which the cut tokens are masked in layers 0..k, as the paper states
    it. The cut is always before the softmax: `literal_scaled` makes the other one.
    """
    attention = site_modules(model, "attn")
    ids = torch.tensor([list(trace.ids)], device=input_device(model))

    def cut(module: nn.Module, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        mask = kwargs["attention_mask"].clone()  # the model's own mask, its sliding window included
        for position in trace.cut:
            mask[..., position + 1 :, position] = torch.finfo(mask.dtype).min
        return args, {**kwargs, "attention_mask": mask}

    def run(cut_layers: int) -> dict[str, Tensor]:
        with ExitStack() as hooks, recording(model, sites, torch.tensor(trace.read)) as recorded:
            for module in attention[:cut_layers]:
                hooks.enter_context(module.register_forward_pre_hook(cut, with_kwargs=True))
            model.base_model(input_ids=ids, use_cache=False)
        return {site: torch.stack([layer.cpu() for layer in layers]) for site, layers in recorded.items()}

    with plain_arithmetic(model), using_attention(model, "eager"):
        if len(trace.cut) == 0:
            return run(0)
        passes = [run(k + 1) for k in range(len(attention))]
    return {site: torch.stack([result[site][k] for k, result in enumerate(passes)]) for site in sites}


def literal_scaled(
    model: PreTrainedModel, ids: Sequence[int], read: int, site: str, factor: Callable[[int, Tensor], Tensor]
) -> Tensor:
    """Return the activations [layers, width] of `site` at position `read`, on the CPU, with attention rescaled.

    After each layer's softmax, the weights [1, heads, tokens, tokens] are multiplied by `factor(layer, weights)`,
    which may have any shape that broadcasts. Gradients reach the factors.
    """
    layers = itertools.count()

    class AfterSoftmax(TorchFunctionMode):
        def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            result = function(*args, **kwargs or {})
            if getattr(function, "__name__", "") == "softmax" and result.ndim == 4:
                return result * torch.as_tensor(factor(next(layers), result), device=result.device)
            return result

    tokens = torch.tensor([list(ids)], device=input_device(model))
    with (
        plain_arithmetic(model),
        using_attention(model, "eager"),
        recording(model, [site], torch.tensor([read])) as recorded,
        AfterSoftmax(),
    ):
        model.base_model(input_ids=tokens, use_cache=False)
    return torch.cat([layer.cpu() for layer in recorded[site]])
