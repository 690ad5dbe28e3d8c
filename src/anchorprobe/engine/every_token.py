"""Reads every token of long answers. A prompt is computed once for all its answers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

import torch
from torch import Tensor

from anchorprobe.engine.activation_cache import to_host
from anchorprobe.engine.attention import KeyValues
from anchorprobe.engine.core import keep_beginning
from anchorprobe.engine.model.arithmetic import require_finite
from anchorprobe.engine.model.devices import input_device
from anchorprobe.engine.ratings import rate
from anchorprobe.engine.runner import Runner
from anchorprobe.engine.sizes import LOGITS_SHRINK
from anchorprobe.engine.trace import Flow, Trace
from anchorprobe.engine.tree import TokenTree
from anchorprobe.runtime.progress import advance


class Answer(NamedTuple):
    ids: Sequence[int]  # with the prompt
    prompt_length: int
    cut: Sequence[int] = ()  # positions in the prompt that no later token attends to


@dataclass(frozen=True)
class Reading:
    """What the model computes at an answer's tokens."""

    hidden: Tensor  # [tokens, layers, width]: the residual stream
    ratings: Tensor  # [tokens, 3]: of the distribution that the token came from, as `rate` gives them
    # [tokens, layers × heads, 2]: the sum and the highest of its weights on the prompt, if asked for
    attention: Tensor = field(default_factory=lambda: torch.empty(0, 0, 2))
    start: Tensor = field(default_factory=lambda: torch.empty(0, 0, 0))  # [1, layers, width] at the prompt's last token


def read_every_token(
    runner: Runner, answers: Sequence[Answer], layers: Sequence[int], attention: bool
) -> list[Reading]:
    """Answers to one prompt should follow one another. The first token, which draws idle attention, is not counted."""

    def work() -> list[Reading]:
        tree, memory, found = TokenTree(), KeyValues(), list[Reading]()
        for (prompt, cut), own in groupby(answers, lambda one: (list(one.ids[: one.prompt_length]), list(one.cut))):
            last = _start(runner, tree, memory, Trace(prompt, [len(prompt) - 1], cut))
            for batch in _batches(list(own), 1 if runner.is_plain else runner.batch_tokens // LOGITS_SHRINK):
                found += _read(runner, tree, memory, last, batch, layers, attention)
                advance(len(found) / len(answers))
        return found

    return runner.within_memory(work)


def _start(runner: Runner, tree: TokenTree, memory: KeyValues, prompt: Trace) -> int:
    """Compute all of the prompt but its last token, whose logits the answers need. Return how many nodes that is."""
    if runner.is_plain:
        tree.truncate(0)
    start = 0 if runner.is_plain else keep_beginning(tree, memory, prompt)
    (last,) = tree.add(prompt)
    for first in range(start, 0 if runner.is_plain else last, runner.batch_tokens):
        runner.forward(tree, memory, first, min(first + runner.batch_tokens, last))
    return last


def _batches(answers: list[Answer], tokens: int) -> Iterator[list[Answer]]:
    batch: list[Answer] = []
    for answer in answers:
        if batch and sum(len(one.ids) - one.prompt_length for one in [*batch, answer]) > tokens:
            yield batch
            batch = []
        batch.append(answer)
    yield batch


def _read(
    runner: Runner,
    tree: TokenTree,
    memory: KeyValues,
    start: int,
    answers: list[Answer],
    layers: Sequence[int],
    attention: bool,
) -> list[Reading]:
    """Each answer gets nodes of its own from the prompt's last token on. They are dropped again afterwards."""
    tree.truncate(start)
    following = []
    for ids, length, _ in answers:
        tree.add_branch(start - 1, Flow(ids, len(ids) - 1, range(1, length), range(length - 1, len(ids))), attention)
        following += [*ids[length:], 0]
    parts, size = [], len(tree) if runner.is_plain else max(1, 2 * runner.batch_tokens // LOGITS_SHRINK)
    for first in range(start, len(tree), size):
        nodes = range(first, min(first + size, len(tree)))
        tokens = following[first - start :][: len(nodes)]
        parts.append(_pass(runner, tree, memory, nodes, tokens, layers, attention, answers[0]))
    tree.truncate(start)
    sizes = [len(one.ids) - one.prompt_length + 1 for one in answers]
    split = (torch.cat(own).split(sizes) for own in zip(*parts, strict=True))
    return [
        Reading(hidden[1:], ratings[:-1], weights[1:], hidden[:1])
        for hidden, ratings, weights in zip(*split, strict=True)
    ]


def _pass(
    runner: Runner,
    tree: TokenTree,
    memory: KeyValues,
    nodes: range,
    following: list[int],
    layers: Sequence[int],
    attention: bool,
    answer: Answer,
) -> tuple[Tensor, Tensor, Tensor]:
    seen: list[Tensor] = []

    def observe(layer: int, weights: Tensor, marked: Tensor) -> Tensor:
        if runner.is_plain and not runner.architecture.is_hybrid:  # where a cut token keeps its column
            columns = torch.arange(weights.shape[-1], device=weights.device)
            marked = (columns > 0) & (columns < answer.prompt_length)
        on_prompt = weights * marked
        both = torch.stack([on_prompt.sum(-1), on_prompt.amax(-1)], dim=-1)  # [tiles, kv_heads, size, groups, 2]
        seen.append(both.transpose(1, 2).flatten(0, 1).flatten(1, 2)[: len(nodes)])
        return weights

    with runner.recording(["resid"], torch.arange(len(nodes), device=input_device(runner.model))) as recorded:
        reweight = observe if attention else None
        logits = runner.forward(
            tree, memory, nodes.start, nodes.stop, logits_at=nodes, reweight=reweight, length=len(answer.ids)
        )
    assert logits is not None
    ratings = rate(logits, following).cpu()
    require_finite(ratings, "logits", runner.model.dtype)
    hidden = to_host({"": [recorded["resid"][layer] for layer in layers]})[""].transpose(0, 1)
    weights = (
        to_host({"": seen})[""].transpose(0, 1).flatten(1, 2) if seen else torch.empty(len(nodes), 0, 2, device="cpu")
    )
    return hidden, ratings, weights
