"""The plain backend: padded batches through the model's own forward pass, for a model that the tree cannot follow.

It is given the same token tree, and runs each path from the root to a leaf as a row of its own. Rows share only
the tokens that all begin with, and those only where the model's cache holds nothing but keys and values.
A token that a knockout has removed keeps its place as padding. In a hybrid it is left out, so that it does not reach
the recurrent layers either. Any other change is made to the weights of the model's own eager attention.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad
from torch.overrides import TorchFunctionMode
from transformers import Cache, DynamicCache, PreTrainedModel

from anchorprobe.engine.attention import ForwardContext
from anchorprobe.engine.model.architecture import Architecture
from anchorprobe.engine.model.isolation import using_attention
from anchorprobe.engine.model.sites import attention_modules
from anchorprobe.engine.tree import TokenTree
from anchorprobe.errors import AnchorprobeError


def batches(lengths: Sequence[int], tokens: int, architecture: Architecture, even: bool) -> Iterator[slice]:
    """Split sequences, in their order, into batches of about that many tokens. None mixes long ones with short ones.

    If `even`, a batch has sequences of one length.
    """
    limit, first, longest = architecture.short_length or np.inf, 0, 0
    for row, length in enumerate(lengths):
        is_full = (row + 1 - first) * max(longest, length) > tokens or (even and length != longest)
        if row > first and (is_full or (length > limit) != (longest > limit)):
            yield slice(first, row)
            first, longest = row, 0
        longest = max(longest, length)
    if lengths:
        yield slice(first, len(lengths))


@dataclass(frozen=True)
class Padded:
    inputs: dict[str, Tensor]  # for the model, [rows, length] each. The mask also has the columns that are cached
    places: Tensor  # [nodes of the tree]: each one's row and column, as an index into both axes flattened
    nodes: NDArray[np.int64]  # the other way round, with -1 for padding. Rows that begin alike have the same nodes
    padding: Tensor  # [rows]: the columns before each one's first token


def padded(tree: TokenTree, start: int, architecture: Architecture, length: int) -> Padded:
    """The paths to the nodes from `start` on. `length` is that of the longest sequence that they are parts of."""
    paths, seen = [], set[int]()
    for leaf in reversed(range(start, len(tree))):
        if leaf not in seen:
            paths.append(tree.path(leaf))
            seen.update(paths[-1])
    return _laid_out(tree, paths, architecture, length, on_the_left=False)


def padded_on_the_left(tree: TokenTree, leaves: Sequence[int], architecture: Architecture) -> Padded:
    """A row for each of the leaves, which are all in the last column."""
    return _laid_out(tree, list(map(tree.path, leaves)), architecture, 0, on_the_left=True)


def extended(batch: Padded, tree: TokenTree, leaves: Sequence[int]) -> Padded:
    """One more column, for a model that has cached those of the `batch`."""
    named = {"input_ids": tree.tokens, "position_ids": tree.positions}
    inputs = {name: torch.tensor([[own[leaf]] for leaf in leaves], device="cpu") for name, own in named.items()}
    inputs["attention_mask"] = pad(batch.inputs["attention_mask"], (0, 1), value=1)
    places = np.zeros(len(tree), dtype=np.int64)
    places[leaves] = range(len(leaves))
    return Padded(inputs, torch.from_numpy(places), np.array(leaves), batch.padding)


def following(batch: Padded, prefix: Cache) -> tuple[Padded, Cache]:
    """The batch without the first columns, which are those of `prefix`, and a cache that has them for each row."""
    (rows, width), cached, cache = batch.inputs["input_ids"].shape, prefix.get_seq_length(), DynamicCache()
    for number, layer in enumerate(prefix.layers):
        cache.update(layer.keys.expand(rows, -1, -1, -1), layer.values.expand(rows, -1, -1, -1), number)
    inputs = {name: own if name == "attention_mask" else own[:, cached:] for name, own in batch.inputs.items()}
    places = batch.places - cached * (batch.places // width + 1)
    return Padded(inputs, places, batch.nodes.reshape(rows, width)[:, cached:].ravel(), batch.padding), cache


def _laid_out(
    tree: TokenTree, paths: list[list[int]], architecture: Architecture, length: int, on_the_left: bool
) -> Padded:
    tokens, positions = np.array(tree.tokens), np.array(tree.positions)
    columns = [np.arange(len(path)) if architecture.is_hybrid else positions[path] for path in paths]
    # A last column of padding has the position that decides the rotary frequencies of the whole sequences.
    is_long = length > (architecture.short_length or np.inf)
    width = max(own[-1] for own in columns) + 1 + is_long
    padding = np.array([width - 1 - own[-1] if on_the_left else 0 for own in columns])
    ids, mask, at = np.zeros((3, len(paths), width), dtype=np.int64)
    at[:] = (np.arange(width) - padding[:, None]).clip(0)
    at[:, -1] = length - 1 if is_long else at[:, -1]
    places, nodes = np.zeros(len(tree), dtype=np.int64), np.full_like(ids, -1)
    for row, path in enumerate(paths):
        own = columns[row] + padding[row]
        ids[row, own], mask[row, own], at[row, own], places[path] = tokens[path], 1, positions[path], row * width + own
        nodes[row, own] = path
    named = {"input_ids": ids, "attention_mask": mask, "position_ids": at}
    inputs = {name: torch.from_numpy(values) for name, values in named.items()}
    return Padded(inputs, torch.from_numpy(places), nodes.ravel(), torch.from_numpy(padding))


def attention_for(model: PreTrainedModel, architecture: Architecture) -> str:
    """The implementation for passes that change no weight: the model's own fused one, if that computes the same.

    It ignores a cap on the scores. And to set it again would set it for an encoder of images too, which may lack it.
    """
    config = model.config
    is_unusual = architecture.counts_columns or config.sub_configs or getattr(config, "attn_logit_softcapping", None)
    return "sdpa" if config._attn_implementation == "sdpa" and not is_unusual else "eager"


@contextmanager
def changing_attention(model: PreTrainedModel, step: ForwardContext, batch: Padded) -> Iterator[None]:
    """Within the block, the cuts and the `reweight` of `step` act on the attention of its nodes, each a tile."""
    mode = _Softmax(step, batch)
    with using_attention(model, "eager"), ExitStack() as hooks:
        for layer, module in attention_modules(model).items():
            hooks.enter_context(module.register_forward_pre_hook(partial(mode.enter, layer)))
            hooks.enter_context(module.register_forward_hook(mode.leave))
        hooks.enter_context(mode)
        yield


class _Softmax(TorchFunctionMode):
    """Finds the one softmax over [rows, heads, queries, keys] that an eager attention module takes."""

    def __init__(self, step: ForwardContext, batch: Padded) -> None:
        super().__init__()
        self._step, self._shape, self._awaited = step, batch.inputs["input_ids"].shape, False
        places = batch.places[torch.from_numpy(step.nodes)]
        self._nodes = places // self._shape[1], slice(None), places % self._shape[1]
        self._padding = batch.padding[self._nodes[0]]

    def enter(self, layer: int, *hook_arguments: Any) -> None:
        self._step.layers_seen, self._awaited = layer + 1, True

    def leave(self, module: torch.nn.Module, *hook_arguments: Any) -> None:
        if self._awaited:
            raise AnchorprobeError(
                f"{type(module).__name__} takes no softmax that can be changed, so only the default cut works on it. "
                "Switch off the experiments and detectors that cut or rescale attention in other ways."
            )

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_softmax = self._awaited and getattr(function, "__name__", "") == "softmax" and args[0].ndim == 4
        if not (is_softmax and args[0].shape[::2] == self._shape):
            return function(*args, **kwargs or {})
        step, scores, self._awaited = self._step, args[0], False
        heads, keys = scores.shape[1], scores.shape[3]

        def fitted(marks: Tensor) -> Tensor:  # further keys are padding or sinks
            marks = pad(marks, (0, keys - marks.shape[-1]))
            if not self._padding.any():
                return marks
            columns = (torch.arange(keys, device="cpu") - self._padding[:, None]) % keys
            return marks.take_along_dim(columns.to(marks.device).view(-1, *[1] * (marks.ndim - 2), keys), -1)

        before, after = (step.cut(renormalise, heads, 1, scores.device) for renormalise in (True, False))
        if before is not None:
            scores = scores.clone()
            scores[self._nodes] = scores[self._nodes].masked_fill(fitted(before)[:, :, 0], -torch.inf)
        weights = function(scores, *args[1:], **kwargs or {})
        own = weights[self._nodes]  # [nodes, heads, keys]
        own = own if after is None else own.masked_fill(fitted(after)[:, :, 0], 0)
        if step.reweight:
            tiled = own[:, :, None, None].float()
            own = step.reweight(step.layers_seen - 1, tiled, fitted(step.marked(own.device)))[:, :, 0, 0]
        weights = weights.clone()
        weights[self._nodes] = own.to(weights.dtype)
        return weights
