"""Generation on the token tree, where each step of all answers is one pass."""

import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from anchorprobe.engine.activation_cache import ActivationCache, DecodeStep
from anchorprobe.engine.attention import KeyValues
from anchorprobe.engine.forcing import with_forced
from anchorprobe.engine.model.arithmetic import require_finite
from anchorprobe.engine.model.devices import input_device
from anchorprobe.engine.ratings import draw, rate
from anchorprobe.engine.runner import Runner
from anchorprobe.engine.trace import Trace
from anchorprobe.engine.tree import TokenTree
from anchorprobe.runtime.progress import advance
from anchorprobe.runtime.shards import SHARD_ROWS, STORE_SECONDS

Answers = dict[int, list[int]]  # the new tokens of some rows
Deliver = Callable[[dict[int, Any]], None]

# Beside resident weights, a prompt's token counts this much more than one of the answer, which may never come.
PROMPT_WEIGHT = 3


def generate(
    runner: Runner,
    traces: dict[int, Trace],
    max_new_tokens: int,
    finished: Callable[[list[int]], bool],
    deliver: Deliver,
    most_rows: int,
    recorded: ActivationCache | None,
    uniforms: Tensor | None,
) -> None:
    """Do what `Engine.stream` does, for the traces of those rows. Each trace reads its last token.

    Once half of the room is free, the keys and values of the finished rows make way for new rows. So a long answer
    does not keep the passes small.
    """
    tree, memory, weight = TokenTree(), KeyValues(runner.held_tokens), 1 if runner.room else PROMPT_WEIGHT
    # Rows that begin alike go together, but only within a shard, so that one shard after the other is finished.
    waiting = sorted(traces, key=lambda row: (row // SHARD_ROWS, list(traces[row].ids)), reverse=True)
    answers: Answers = {}
    tips: dict[int, int] = {}  # for each row in work, its last node
    costs: dict[int, int] = {}  # and the room that it may take
    ended, done = set[int](), list[int]()
    delivered_at = time.monotonic()

    def force(rows: list[int], chosen: list[int]) -> list[int]:
        return with_forced(finished, map(answers.__getitem__, rows), chosen)

    while waiting or tips:
        in_work = sum(map(costs.__getitem__, tips))
        decoding = not waiting or 2 * in_work > runner.held_tokens or 2 * len(tips) > most_rows
        if decoding:
            computed = len(tree)
            new = {row: tree.extend(node, answers[row][-1], traces[row]) for row, node in tips.items()}
        else:
            tips, new = _keep_only(tree, memory, tips, traces[waiting[-1]]), {}
            computed = len(tree)
            in_work = max(in_work, computed)
            room = max(runner.held_tokens, in_work + 1 + runner.held_tokens // 8)  # a long beginning may fill it all
            while waiting and in_work < room and len(tips) + len(new) < most_rows:
                row, size = waiting.pop(), len(tree)
                (node,) = tree.add(traces[row])
                new[row], answers[row] = node if node >= computed else tree.repeat(node), []
                costs[row] = weight * (len(tree) - size) + max_new_tokens
                in_work += costs[row]
        step_ids, chosen = defaultdict(list), dict[int, int]()
        for row, node in new.items():
            step_ids[node].append((row, len(answers[row])))
        for start in range(computed, len(tree), runner.batch_tokens):
            nodes = range(start, min(start + runner.batch_tokens, len(tree)))
            chosen |= _next_tokens(runner, tree, memory, nodes, step_ids, decoding, recorded, uniforms, force)
            # Reading a prompt counts as half of its row.
            unread = len(waiting) + (len(new) - len(chosen)) * (not decoding)
            advance((len(traces) - unread + len(ended)) / (2 * len(traces)))
        tips |= new
        for row in new:
            if row not in ended:  # or else this step only served to record the last token
                answers[row].append(chosen[row])
                if len(answers[row]) < max_new_tokens and not finished(answers[row]):
                    continue
                ended.add(row)
                if recorded and recorded.wants_last(answers[row]):
                    continue
            del tips[row]
            done.append(row)
        is_due = time.monotonic() - delivered_at >= STORE_SECONDS / 2
        if done and (is_due or not tips or (waiting and 2 * len(tips) <= most_rows)):
            deliver({row: answers.pop(row) for row in sorted(done)})
            done, delivered_at = [], time.monotonic()


def _keep_only(tree: TokenTree, memory: KeyValues, tips: dict[int, int], coming: Trace) -> dict[int, int]:
    """Drop the nodes that neither the rows in work nor the `coming` one see. Return the rows' new last nodes."""
    kept = tree.keep([*tips.values(), *tree.beginning(coming.ids[: coming.first])[-1:]])
    memory.move_to_front(list(kept))
    return {row: kept[node] for row, node in tips.items()}


def _next_tokens(
    runner: Runner,
    tree: TokenTree,
    memory: KeyValues,
    nodes: range,
    step_ids: dict[int, list[DecodeStep]],
    decoding: bool,
    recorded: ActivationCache | None,
    uniforms: Tensor | None,
    force: Callable[[list[int], list[int]], list[int]],
) -> dict[int, int]:
    """Compute the nodes in one pass. Return the next token of each row that has a step among them."""
    alike = [(node, step_ids[node]) for node in nodes if node in step_ids]
    if uniforms is not None:
        alike = [(node, [step_id]) for node, same in alike for step_id in same]
    here = [node for node, _ in alike]
    rows = torch.tensor(here, dtype=torch.long, device=input_device(runner.model)) - nodes.start
    with runner.recording(recorded.sites if recorded else [], rows) as outputs:
        logits = runner.forward(tree, memory, nodes.start, nodes.stop, decoding, here, wanted=())
    if logits is None:
        return {}
    best = logits.max(-1)
    # The one wait for the device in this step. A logit that is not finite is told by the token -1.
    tokens = best.indices.where(best.values.isfinite(), -1).tolist()
    if min(tokens) < 0:
        require_finite(best.values, "logits", runner.model.dtype)
    if uniforms is not None:
        tokens = draw(logits, [float(uniforms[one[0]]) for _, one in alike])
    tokens = force([same[0][0] for _, same in alike], tokens)  # rows that share a node have the same tokens so far
    if recorded:
        recorded.add([same for _, same in alike], outputs, rate(logits, tokens))
    return {row: token for (_, same), token in zip(alike, tokens, strict=True) for row, _ in same}
