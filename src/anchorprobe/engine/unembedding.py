"""Turns the residual stream into logits, as the model does after its last layer.

Families differ there: in the final norm, and in how they scale or cap the logits. So the model's own forward pass does
it. That runs one token through the first layer alone, whose output gives way to the stream.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from anchorprobe.engine.model.arithmetic import require_finite
from anchorprobe.engine.model.devices import input_device
from anchorprobe.engine.model.hooks import drop_hooks
from anchorprobe.engine.model.isolation import isolated
from anchorprobe.engine.model.sites import layer_list
from anchorprobe.engine.runner import Runner
from anchorprobe.engine.sizes import LOGITS_SHRINK


def unembed(runner: Runner, stream: Tensor, reduce: Callable[[Tensor, slice], Tensor]) -> Tensor:
    """Return `reduce(logits [some rows, vocabulary], those rows)` for all of `stream` [rows, width], on the CPU."""

    def give_way(rows: slice, module: nn.Module, inputs: Any, output: Any) -> Any:
        own = stream[rows].to((output[0] if isinstance(output, tuple) else output).device)[None]
        return (own, *output[1:]) if isinstance(output, tuple) else own

    def work() -> Tensor:
        size, found = max(1, runner.batch_tokens // LOGITS_SHRINK), None
        with isolated(runner.model, "eager") as model, ExitStack() as undo:
            layers, token = layer_list(model), torch.zeros(1, 1, dtype=torch.long, device=input_device(model))
            if model is not runner.model:  # the user's hooks have acted already, and expect whole sequences
                drop_hooks(layers[0])
                drop_hooks(model.get_input_embeddings())
            undo.callback(layers.extend, list(layers)[1:])
            del layers[1:]
            for rows in (slice(first, first + size) for first in range(0, len(stream), size)):
                with layers[0].register_forward_hook(partial(give_way, rows)):
                    logits = model(input_ids=token, use_cache=False).logits.flatten(0, -2)
                require_finite(logits.amax(-1), "logits", model.dtype)
                part = reduce(logits, rows)
                found = part.new_empty(len(stream), *part.shape[1:], device="cpu") if found is None else found
                found[rows] = part
        assert found is not None
        return found

    return runner.within_memory(work)


def log_probabilities(runner: Runner, stream: Tensor, tokens: Sequence[int]) -> Tensor:
    """[layers, positions]: of each position's token, by each layer of `stream` [layers, positions, width]."""
    wanted = torch.tensor(list(tokens), device="cpu").repeat(len(stream))[:, None]

    def pick(logits: Tensor, rows: slice) -> Tensor:
        return logits.log_softmax(-1, dtype=torch.float32).gather(1, wanted[rows].to(logits.device))

    return unembed(runner, stream.flatten(0, 1), pick).view(stream.shape[:2])
