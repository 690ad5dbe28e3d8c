"""Sums up whole sequences' attention weights layer by layer, so that no [layers, heads, tokens, tokens] is held."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import accumulate, pairwise

import torch
from torch import Tensor
from torch.nn.functional import pad

from anchorprobe.engine import plain
from anchorprobe.engine.activation_cache import to_host
from anchorprobe.engine.attention import KeyValues, current_tiles
from anchorprobe.engine.runner import Runner
from anchorprobe.engine.trace import Flow, Trace, shared_prefix
from anchorprobe.engine.tree import TokenTree
from anchorprobe.runtime.progress import advance


@dataclass(frozen=True)
class AttentionSums:
    """Of one sequence. Each is [layers with attention, heads, tokens]."""

    received: Tensor  # what a token gets from itself and all later ones
    own: Tensor  # what it gives to itself
    previous: Tensor  # to the token before it
    prompt: Tensor  # to the prompt's tokens before it


def attention_sums(runner: Runner, sequences: Sequence[Sequence[int]], prompts: Sequence[int]) -> list[AttentionSums]:
    """`prompts` has the length of each sequence's prompt. The tokens that all begin with are computed once."""
    return runner.within_memory(lambda: _all(runner, sequences, prompts))


def _all(runner: Runner, sequences: Sequence[Sequence[int]], prompts: Sequence[int]) -> list[AttentionSums]:
    prefix = shared_prefix([Trace(ids, [length - 1]) for ids, length in zip(sequences, prompts, strict=True)])
    prefix = [] if runner.is_plain else prefix
    tree, memory, shared = TokenTree(), KeyValues(), len(prefix)
    before = None
    if prefix:
        (before,) = _batch(runner, tree, memory, [prefix], [shared], 0)
        tree.add(Trace(prefix, [shared - 1]))  # the same nodes again, whose keys and values the memory now has
    found: list[AttentionSums] = []
    while len(found) < len(sequences):
        sizes = accumulate(len(ids) - shared for ids in sequences[len(found) :])
        rows = slice(len(found), len(found) + max(1, sum(size <= runner.batch_tokens for size in sizes)))
        if runner.is_plain:
            lengths = list(map(len, sequences[rows]))
            rows = slice(
                len(found),
                len(found)
                + next(plain.batches(lengths, runner.batch_tokens, runner.architecture, bool(runner.hooked))).stop,
            )
        found += _batch(runner, tree, memory, sequences[rows], prompts[rows], shared)
        advance(len(found) / len(sequences))
    for sums in found:
        for name, values in vars(before).items() if before else ():
            getattr(sums, name)[..., :shared] += values
    return found


def _batch(
    runner: Runner,
    tree: TokenTree,
    memory: KeyValues,
    sequences: Sequence[Sequence[int]],
    prompts: Sequence[int],
    first: int,
) -> list[AttentionSums]:
    """The sums over the queries from position `first` on. The tree is left as it was."""
    start, longest = len(tree), max(map(len, sequences))
    for ids, length in zip(sequences, prompts, strict=True):
        tree.add_flow(Flow(ids, len(ids) - 1, range(length), range(first, len(ids))))
    sizes = [len(ids) - first for ids in sequences]
    row_of = torch.arange(len(sizes), device="cpu").repeat_interleave(torch.tensor(sizes, device="cpu"))
    place_of = row_of * longest + torch.tensor(tree.positions[start:], device="cpu")
    given, received = [], []

    @cache
    def layout(device: torch.device) -> tuple[Tensor, ...]:
        tiles = current_tiles()
        distance, visible = (
            torch.from_numpy(one).flatten(0, 1)[: len(row_of)] for one in (tiles.distance, tiles.visible)
        )
        places = (place_of[:, None] - distance).clamp(0, len(sizes) * longest - 1)
        return tuple(one.to(device) for one in (distance, places, visible))

    def observe(layer: int, weights: Tensor, marked: Tensor) -> Tensor:
        by_node = weights.transpose(1, 2).flatten(0, 1).flatten(1, 2)[: len(row_of)]  # [nodes, heads, width]
        distance, places, visible = layout(weights.device)
        by_node, in_prompt = (
            pad(one, (0, visible.shape[1] - one.shape[-1]))
            for one in (by_node, marked[:, 0, :, 0].flatten(0, 1)[: len(row_of)])
        )
        by_node = by_node * visible[:, None]  # a sink is no token
        kinds = torch.stack([distance == 0, distance == 1, in_prompt], dim=-1).to(by_node.dtype)
        given.append(by_node @ kinds)
        sums = by_node.new_zeros(by_node.shape[1], len(sizes) * longest)
        received.append(sums.index_add_(1, places.flatten(), by_node.transpose(0, 1).flatten(1)))
        return weights

    runner.forward(tree, memory, start, len(tree), reweight=observe, length=longest)
    tree.truncate(start)
    by_query = to_host({"": given})[""].permute(3, 0, 2, 1)  # [3, layers, heads, nodes]
    by_key = to_host({"": received})[""].unflatten(2, (len(sizes), longest))
    return [
        AttentionSums(by_key[:, :, row, : len(ids)].clone(), *pad(by_query[..., low:high], (first, 0)))
        for row, (ids, (low, high)) in enumerate(zip(sequences, pairwise([0, *accumulate(sizes)]), strict=True))
    ]
