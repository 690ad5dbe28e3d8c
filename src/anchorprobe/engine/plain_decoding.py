"""Generation on the plain backend, with the model's own cache. The token tree says what to cut and edit."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from torch import Tensor
from transformers import Cache, DynamicCache

from anchorprobe.engine import plain
from anchorprobe.engine.forcing import Finished, with_forced
from anchorprobe.engine.model.arithmetic import require_finite
from anchorprobe.engine.ratings import draw
from anchorprobe.engine.runner import Runner
from anchorprobe.engine.trace import Trace
from anchorprobe.engine.tree import TokenTree
from anchorprobe.runtime.progress import advance

CACHED_BATCHES = 4  # a batch's rows may grow to this many times `batch_tokens`
MOST_PADDING = 16  # tokens, or else a quarter of the row. More would cost more than a batch of its own


def generate(
    runner: Runner, traces: Sequence[Trace], max_new_tokens: int, finished: Finished, uniforms: Tensor | None
) -> list[list[int]]:
    """What `Engine.generate` returns. Each trace reads its last token."""
    answers: dict[int, list[int]] = {}
    for rows in _batches(runner, traces, max_new_tokens):
        own = None if uniforms is None else uniforms[rows]
        found = _generate(runner, [traces[row] for row in rows], max_new_tokens, finished, own)
        answers.update(zip(rows, found, strict=True))
        advance(len(answers) / len(traces))
    return [answers[row] for row in range(len(traces))]


def _batches(runner: Runner, traces: Sequence[Trace], max_new_tokens: int) -> Iterator[list[int]]:
    """Where padding on the left would change a row, a batch's rows are equally long in every step."""
    alike, is_even = defaultdict(list), runner.architecture.counts_columns or runner.hooked
    for row, trace in sorted(enumerate(traces), key=lambda pair: -len(pair[1].ids)):
        left_out = set(trace.cut) if runner.architecture.is_hybrid else set()
        alike[(len(trace.ids), len(left_out), trace.read[0] in left_out) if is_even else ()].append(row)
    for rows in alike.values():
        while rows:
            longest = len(traces[rows[0]].ids)
            size = max(1, CACHED_BATCHES * runner.batch_tokens // (longest + max_new_tokens))
            batch = [row for row in rows[:size] if longest - len(traces[row].ids) <= max(MOST_PADDING, longest // 4)]
            del rows[: len(batch)]
            yield batch


def _generate(
    runner: Runner, traces: list[Trace], max_new_tokens: int, finished: Finished, uniforms: Tensor | None
) -> list[list[int]]:
    tree, architecture = TokenTree(), runner.architecture
    tips = [tree.add(trace)[0] for trace in traces]
    answers: list[list[int]] = [[] for _ in traces]
    going, step = set(range(len(traces))), 0
    cache: Cache | None = None
    # The model's own cache forgets what has left a sliding window, and a mark would not find its key there.
    is_marked = not all(trace.removes_tokens or not len(trace.cut) for trace in traces)
    while going:
        if cache is None:
            batch = plain.padded_on_the_left(tree, tips, architecture)
            cache = DynamicCache() if is_marked else None
        else:
            batch = plain.extended(batch, tree, tips)
        logits, cache = runner.step(tree, batch, cache)
        require_finite(logits.amax(-1), "logits", runner.model.dtype)
        chosen = logits.argmax(-1).tolist() if uniforms is None else draw(logits, uniforms[:, step].tolist())
        for row, token in enumerate(with_forced(finished, answers, chosen)):
            last, tips[row] = tips[row], tree.extend(tips[row], token, traces[row])
            # The cache is outdated if the token before is cut, or if the rotary frequencies change here.
            if tree.parents[tips[row]] != last or tree.positions[tips[row]] == architecture.short_length:
                cache = None
            if row in going:
                answers[row].append(token)
                if len(answers[row]) >= max_new_tokens or finished(answers[row]):
                    going.remove(row)
        step += 1
    return answers
