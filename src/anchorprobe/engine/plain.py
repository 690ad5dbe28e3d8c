"""The plain backend: padded batches through the model's own forward pass, for a model that the tree cannot follow.

It is given the same token tree, and runs each path from the root to a leaf as a row of its own, so nothing is shared.
A token that a knockout has removed keeps its place as padding. In a hybrid it is left out, so that it does not reach
the recurrent layers either. Any other change is made to the weights of the model's own eager attention.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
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
from transformers import PreTrainedModel

from anchorprobe.engine.attention import ForwardContext
from anchorprobe.engine.forcing import with_forced
from anchorprobe.engine.model.architecture import Architecture
from anchorprobe.engine.model.arithmetic import require_finite
from anchorprobe.engine.model.caches import cache_among, cache_keyword
from anchorprobe.engine.model.devices import input_device
from anchorprobe.engine.model.sites import attention_modules
from anchorprobe.engine.ratings import draw
from anchorprobe.engine.tree import TokenTree
from anchorprobe.errors import AnchorprobeError
from anchorprobe.runtime.progress import advance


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
    inputs: dict[str, Tensor]  # for the model, [rows, length] each
    places: Tensor  # [nodes of the tree]: each one's row and column, as an index into both axes flattened
    nodes: NDArray[np.int64]  # the other way round, with -1 for padding. Rows that begin alike have the same nodes


def padded(tree: TokenTree, start: int, architecture: Architecture, length: int) -> Padded:
    """The paths to the nodes from `start` on. `length` is that of the longest sequence that they are parts of."""
    paths, seen = [], set[int]()
    for leaf in reversed(range(start, len(tree))):
        if leaf not in seen:
            paths.append(tree.path(leaf))
            seen.update(paths[-1])
    tokens, positions = np.array(tree.tokens), np.array(tree.positions)
    columns = [np.arange(len(path)) if architecture.is_hybrid else positions[path] for path in paths]
    # A last column of padding has the position that decides the rotary frequencies of the whole sequences.
    is_long = length > (architecture.short_length or np.inf)
    width = max(own[-1] for own in columns) + 1 + is_long
    ids, mask, at = np.zeros((3, len(paths), width), dtype=np.int64)
    at[:] = np.arange(width)
    at[:, -1] = length - 1 if is_long else at[:, -1]
    places, nodes = np.zeros(len(tree), dtype=np.int64), np.full_like(ids, -1)
    for row, (path, own) in enumerate(zip(paths, columns, strict=True)):
        ids[row, own], mask[row, own], at[row, own], places[path] = tokens[path], 1, positions[path], row * width + own
        nodes[row, own] = path
    named = {"input_ids": ids, "attention_mask": mask, "position_ids": at}
    inputs = {name: torch.from_numpy(values) for name, values in named.items()}
    return Padded(inputs, torch.from_numpy(places), nodes.ravel())


@contextmanager
def changing_attention(model: PreTrainedModel, step: ForwardContext, batch: Padded) -> Iterator[None]:
    """Within the block, the cuts and the `reweight` of `step` act on the attention of its nodes, each a tile."""
    mode = _Softmax(step, batch)
    with ExitStack() as hooks:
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
            return pad(marks, (0, keys - marks.shape[-1]))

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


def generate(
    model: PreTrainedModel,
    architecture: Architecture,
    prompts: Sequence[Sequence[int]],
    max_new_tokens: int,
    finished: Callable[[list[int]], bool],
    uniforms: Tensor | None,
    batch_tokens: int,
) -> list[list[int]]:
    """What `Engine.generate` returns. A batch has prompts of one length, since padding on the left moves tokens."""
    answers: list[list[int]] = [[] for _ in prompts]
    by_length, done = defaultdict(list), 0
    for row, prompt in enumerate(prompts):
        by_length[len(prompt)].append(row)
    name = cache_keyword(model)
    with model.get_output_embeddings().register_forward_pre_hook(lambda _, hidden: (hidden[0][:, -1:],)):
        for length, alike in by_length.items():
            size = max(1, 4 * batch_tokens // (length + max_new_tokens))
            for rows in (alike[first : first + size] for first in range(0, len(alike), size)):
                ids = torch.tensor([list(prompts[row]) for row in rows], device=input_device(model))
                cache, going = None, set(rows)
                while going:
                    step = ids.shape[1] - length
                    cache = None if ids.shape[1] - 1 == architecture.short_length else cache  # its keys are outdated
                    fed = slice(None) if cache is None else slice(-1, None)
                    positions = torch.arange(ids.shape[1], device=ids.device).expand_as(ids)
                    given = {"input_ids": ids[:, fed], "position_ids": positions[:, fed], name: cache}
                    output = model(**given, attention_mask=torch.ones_like(ids), use_cache=True)
                    cache = cache_among(output.values())
                    logits = output.logits[:, -1]
                    require_finite(logits.amax(-1), "logits", model.dtype)
                    tokens = (
                        logits.argmax(-1).tolist() if uniforms is None else draw(logits, uniforms[rows, step].tolist())
                    )
                    tokens = with_forced(finished, (answers[row] for row in rows), tokens)
                    ids = torch.cat([ids, ids.new_tensor(tokens)[:, None]], dim=1)
                    for row, token in zip(rows, tokens, strict=True):
                        if row in going:
                            answers[row].append(token)
                            if len(answers[row]) >= max_new_tokens or finished(answers[row]):
                                going.remove(row)
                advance((done := done + len(rows)) / len(prompts))
    return answers
