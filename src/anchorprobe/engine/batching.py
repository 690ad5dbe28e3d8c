"""Puts traces into batches of a token tree, and splits a batch that is too large for one pass."""

import sys
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from transformers import DynamicCache

from anchorprobe.engine import plain
from anchorprobe.engine.attention import KeyValues
from anchorprobe.engine.layer_sharing import LayerSharing
from anchorprobe.engine.runner import Runner
from anchorprobe.engine.sizes import LOGITS_SHRINK, PIECE_TOKENS
from anchorprobe.engine.trace import Trace, shared_prefix
from anchorprobe.engine.tree import TokenTree
from anchorprobe.runtime.progress import advance

FEWEST_SAVED = 4  # tokens, for a prefix to get a pass of its own. The self-check's saves more, and so is checked


@dataclass(frozen=True)
class Batch:
    """Some traces in a tree whose nodes from `start` on are yet to be computed. It holds until the next is made."""

    tree: TokenTree
    memory: KeyValues
    start: int
    sharing: LayerSharing
    nodes: dict[int, list[int]]  # those that each trace reads, by its number
    length: int  # of the longest sequence


def batches(runner: Runner, traces: Sequence[Trace], rated: Sequence[int]) -> Iterator[Batch]:
    """Each trace is in one batch. `rated` says at how many of its read positions it will need logits."""
    tree, memory = TokenTree(), KeyValues(runner.batch_tokens if runner.room else sys.maxsize)
    # Traces that begin alike end up side by side. Within a sequence, those that can share layers come first.
    waiting = sorted(range(len(traces)), key=lambda row: _place(traces[row]))[::-1]
    for start, sharing, nodes in (_padded if runner.is_plain else _packed)(
        runner, tree, memory, traces, rated, waiting
    ):
        yield Batch(tree, memory, start, sharing, nodes, max(len(traces[row].ids) for row in nodes))
        advance(1 - len(waiting) / len(traces))


def passes(runner: Runner, batch: Batch, rated: Sequence[int]) -> Iterator[range]:
    """The nodes of each pass, where logits are needed at the nodes `rated`.

    That is one pass, unless the nodes are those of one long trace. Such a trace has no sharing.
    """
    first, end, rated, most = batch.start, len(batch.tree), sorted(rated), _most_rated(runner)
    in_pieces = runner.model.device.type == "cpu" and not runner.room
    size = min(runner.batch_tokens, PIECE_TOKENS) if in_pieces else runner.batch_tokens
    if runner.is_plain or len(batch.nodes) > 1 or (end - first <= 2 * size and len(rated) <= 2 * most):
        yield range(first, end)
        return
    while first < end:
        too_many = rated[bisect_left(rated, first) + most :][:1]
        stop = max(first + 1, min(first + size, end, *too_many))
        yield range(first, stop)
        first = stop


def _most_rated(runner: Runner) -> int:
    return max(1, runner.batch_tokens // LOGITS_SHRINK)


def _packed(
    runner: Runner,
    tree: TokenTree,
    memory: KeyValues,
    traces: Sequence[Trace],
    rated: Sequence[int],
    waiting: list[int],
) -> Iterator[tuple[int, LayerSharing, dict[int, list[int]]]]:
    while waiting:
        start = _keep_beginning(tree, memory, traces[waiting[-1]])
        sharing, batch = LayerSharing(tree, start, runner.layers, runner.heads), dict[int, list[int]]()
        logits, filled = 0, 0.0
        while waiting and filled < 1:
            size, nodes = len(tree), sharing.add(traces[waiting[-1]])
            logits += rated[waiting[-1]]
            filled = max((len(tree) - start) / runner.batch_tokens, logits / _most_rated(runner))
            # The trace reads what an earlier pass has computed, or is too long to share a pass.
            if batch and (min(nodes) < start or filled > 2):
                tree.truncate(size)
                break
            batch[waiting.pop()] = nodes
        yield start, sharing, batch


def _padded(
    runner: Runner,
    tree: TokenTree,
    memory: KeyValues,
    traces: Sequence[Trace],
    rated: Sequence[int],
    waiting: list[int],
) -> Iterator[tuple[int, LayerSharing, dict[int, list[int]]]]:
    waiting.sort(key=lambda row: -len(traces[row].ids))
    lengths = [len(traces[row].ids) for row in reversed(waiting)]
    tokens = min(runner.batch_tokens, 2 * _most_rated(runner) * sum(lengths) // max(1, sum(rated)))
    start = _cache_prefix(runner, tree, memory, traces)
    for part in plain.batches(lengths, tokens, runner.architecture, even=bool(runner.hooked)):
        tree.truncate(start)
        rows = [waiting.pop() for _ in lengths[part]]
        for row in rows if runner.hooked else ():  # a hook may count from either end of the sequence
            tree.add(replace(traces[row], read=[len(traces[row].ids) - 1]))
        nodes = {row: tree.add(traces[row]) for row in rows}
        yield start, LayerSharing(tree, start, runner.layers, runner.heads), nodes


def _cache_prefix(runner: Runner, tree: TokenTree, memory: KeyValues, traces: Sequence[Trace]) -> int:
    """On the plain backend, compute the tokens that all traces begin with, if that is exact and pays. Return how many.

    A hook expects whole sequences, and offloaded weights would be read once more.
    """
    architecture = runner.architecture
    if len(traces) < 2 or architecture.is_hybrid or architecture.counts_columns or runner.hooked or runner.room:
        return 0
    if len(prefix := shared_prefix(traces)) * (len(traces) - 1) >= FEWEST_SAVED:
        batch = plain.padded_on_the_left(tree, tree.add(Trace(prefix, [len(prefix) - 1])), architecture)
        _, memory.prefix = runner.step(tree, batch, DynamicCache())
    return len(tree)


def _place(trace: Trace) -> tuple[list[int], bool, bool, int]:
    return list(trace.ids), bool(trace.edits), bool(trace.blind), trace.first


def _keep_beginning(tree: TokenTree, memory: KeyValues, trace: Trace) -> int:
    """Keep only the nodes that the trace begins with, such as the prompt's examples and a passage. Return how many."""
    path = tree.beginning(trace.ids[: trace.first])
    in_place = memory.move_to_front(path)
    tree.truncate(in_place)
    if path:
        tree.add(Trace(trace.ids, [len(path) - 1]))
    return len(path)
