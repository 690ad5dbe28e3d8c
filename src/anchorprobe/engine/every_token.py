"""Reads every token of answers. A prompt is computed once for all its answers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from anchorprobe.engine.activation_cache import to_host
from anchorprobe.engine.attention import current_tiles
from anchorprobe.engine.batching import Batch, batches, passes
from anchorprobe.engine.model.arithmetic import require_finite
from anchorprobe.engine.model.devices import input_device
from anchorprobe.engine.ratings import rate
from anchorprobe.engine.runner import Runner
from anchorprobe.engine.trace import Trace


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
    """With `attention`, the prompt's first token, which draws idle attention, does not count."""
    traces = [Trace(ids, range(length - 1, len(ids)), cut) for ids, length, cut in answers]

    def work() -> list[Reading]:
        found: dict[int, Reading] = {}
        for batch in batches(runner, traces, [len(trace.read) for trace in traces]):
            readings = _read(runner, batch, [answers[row] for row in batch.nodes], layers, attention)
            found.update(zip(batch.nodes, readings, strict=True))
        return [found[row] for row in range(len(answers))]

    return runner.within_memory(work)


def _read(runner: Runner, batch: Batch, answers: list[Answer], layers: Sequence[int], attention: bool) -> list[Reading]:
    read = [
        (node, following, length)
        for (ids, length, _), nodes in zip(answers, batch.nodes.values(), strict=True)
        for node, following in zip(nodes, [*ids[length:], 0], strict=True)
    ]
    # A batch of several answers is one pass, and the nodes of a single one rise. So the parts keep the order of `read`.
    parts = []
    for nodes in passes(runner, batch, [node for node, _, _ in read]):
        if own := [one for one in read if one[0] in nodes]:
            parts.append(_pass(runner, batch, nodes, own, layers, attention))
        else:
            runner.forward(batch.tree, batch.memory, nodes.start, nodes.stop, wanted=())
    split = (torch.cat(own).split(list(map(len, batch.nodes.values()))) for own in zip(*parts, strict=True))
    return [
        Reading(hidden[1:], ratings[:-1], weights[1:], hidden[:1])
        for hidden, ratings, weights in zip(*split, strict=True)
    ]


def _pass(
    runner: Runner, batch: Batch, nodes: range, read: list[tuple[int, int, int]], layers: Sequence[int], attention: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """`read` has some of the nodes, each with the token that follows it and the length of its prompt."""
    at, following, lengths = map(list, zip(*read, strict=True))
    rows, seen = torch.tensor(at, device="cpu") - nodes.start, list[Tensor]()

    @cache
    def in_prompt(device: torch.device, width: int) -> Tensor:
        """[read, 1, width]"""
        positions = torch.arange(width, device="cpu")  # in a padded batch, a cut token keeps its column
        if not runner.is_plain or runner.architecture.is_hybrid:
            tiles = current_tiles()
            keys = torch.tensor(batch.tree.positions, device="cpu")[torch.from_numpy(tiles.keys)]
            positions = pad(keys[rows // tiles.queries.shape[1]], (0, width - keys.shape[1]))
        return ((positions > 0) & (positions < torch.tensor(lengths, device="cpu")[:, None]))[:, None].to(device)

    def observe(layer: int, weights: Tensor, marked: Tensor) -> Tensor:
        own = weights[rows // weights.shape[2], :, rows % weights.shape[2]].flatten(1, 2)  # [read, heads, width]
        own *= in_prompt(weights.device, weights.shape[-1])
        seen.append(torch.stack([own.sum(-1), own.amax(-1)], dim=-1))
        return weights

    with runner.recording(["resid"], rows.to(input_device(runner.model))) as recorded:
        logits = runner.forward(
            batch.tree,
            batch.memory,
            nodes.start,
            nodes.stop,
            logits_at=at,
            reweight=observe if attention else None,
            length=batch.length,
            wanted=(),
        )
    assert logits is not None
    ratings = rate(logits, following).cpu()
    require_finite(ratings, "logits", runner.model.dtype)
    hidden = to_host({"": [recorded["resid"][layer] for layer in layers]})[""].transpose(0, 1)
    weights = (
        to_host({"": seen})[""].transpose(0, 1).flatten(1, 2) if seen else torch.empty(len(at), 0, 2, device="cpu")
    )
    return hidden, ratings, weights
