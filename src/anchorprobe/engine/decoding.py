"""Generation on the token tree, where each step of all answers is one pass."""

from collections import defaultdict
from collections.abc import Callable

import torch
from torch import Tensor

from anchorprobe.engine.activation_cache import ActivationCache, DecodeStep
from anchorprobe.engine.attention import KeyValues
from anchorprobe.engine.model.arithmetic import require_finite
from anchorprobe.engine.model.devices import input_device
from anchorprobe.engine.ratings import draw, rate
from anchorprobe.engine.runner import Runner
from anchorprobe.engine.trace import Trace
from anchorprobe.engine.tree import TokenTree
from anchorprobe.runtime.progress import advance

# While generating, this many batches' worth of keys and values is held, so that decoding has many rows. A prompt's
# token counts more than one of the answer, which may never come.
HELD_BATCHES, PROMPT_WEIGHT = 16, 3


def generate(
    runner: Runner,
    traces: list[Trace],
    max_new_tokens: int,
    finished: Callable[[list[int]], bool],
    recorded: ActivationCache | None,
    uniforms: Tensor | None,
) -> list[list[int]]:
    """What `Engine.generate_with_cache` returns. Each trace reads its last token."""
    tree, memory = runner.start(traces)
    shared = len(tree)
    waiting = sorted(range(len(traces)), key=lambda i: list(traces[i].ids))
    answers: list[list[int]] = [[] for _ in traces]
    ended: set[int] = set()
    if recorded:
        recorded.clear()
    while waiting:
        tips: dict[int, int] = {}  # row -> its last node
        room = HELD_BATCHES * runner.batch_tokens
        while waiting and PROMPT_WEIGHT * (len(tree) - shared) + len(tips) * max_new_tokens < room:
            row = waiting.pop()
            tips[row] = tree.add(traces[row])[0]
        computed = shared
        while tips:
            step_ids = defaultdict(list)
            for row, node in tips.items():
                step_ids[node].append((row, len(answers[row])))
            chosen: dict[int, int] = {}
            for start in range(computed, len(tree), runner.batch_tokens):
                nodes = range(start, min(start + runner.batch_tokens, len(tree)))
                chosen |= _next_tokens(runner, tree, memory, nodes, step_ids, computed > shared, recorded, uniforms)
                # Reading a prompt counts as half of its row.
                unread = len(waiting) + (len(tips) - len(chosen)) * (computed == shared)
                advance((len(traces) - unread + len(ended)) / (2 * len(traces)))
            computed = len(tree)
            for row, node in list(tips.items()):
                del tips[row]
                if row in ended:  # this step only served to record the last token
                    continue
                answers[row].append(chosen[row])
                if len(answers[row]) >= max_new_tokens or finished(answers[row]):
                    ended.add(row)
                if row not in ended or (recorded and recorded.wants_last(answers[row])):
                    tips[row] = tree.extend(node, chosen[row], traces[row])
        tree.truncate(shared)
    return answers


def _next_tokens(
    runner: Runner,
    tree: TokenTree,
    memory: KeyValues,
    nodes: range,
    step_ids: dict[int, list[DecodeStep]],
    decoding: bool,
    recorded: ActivationCache | None,
    uniforms: Tensor | None,
) -> dict[int, int]:
    """Compute the nodes in one pass. Return the next token of each row that has a step among them."""
    alike = [(node, step_ids[node]) for node in nodes if node in step_ids]
    if uniforms is not None:
        alike = [(node, [step_id]) for node, same in alike for step_id in same]
    here = [node for node, _ in alike]
    rows = torch.tensor(here, dtype=torch.long, device=input_device(runner.model)) - nodes.start
    with runner.recording(recorded.sites if recorded else [], rows) as outputs:
        logits = runner.forward(tree, memory, nodes.start, nodes.stop, decoding, here)
    if logits is None:
        return {}
    best = logits.max(-1)
    # The one wait for the device in this step. A logit that is not finite is told by the token -1.
    tokens = best.indices.where(best.values.isfinite(), -1).tolist()
    if min(tokens) < 0:
        require_finite(best.values, "logits", runner.model.dtype)
    if uniforms is not None:
        tokens = draw(logits, [float(uniforms[one[0]]) for _, one in alike])
    if recorded:
        recorded.add([same for _, same in alike], outputs, rate(logits, tokens))
    return {row: token for (_, same), token in zip(alike, tokens, strict=True) for row, _ in same}
