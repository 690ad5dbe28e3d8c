"""What scoring adds to the user's own `generate`, and how far its probabilities are from those of `score`.

`generate` varies more from call to call than scoring adds, so the hooks and `scores` are also timed within each call.
"""

from collections.abc import Callable
from functools import partial, wraps
from statistics import median
from typing import Any
from unittest.mock import patch

import pandas as pd
from transformers import BatchEncoding

from anchorprobe import Detector
from anchorprobe.engine.watching import Watcher
from benchmarks.detectors.finished import NEW_TOKENS, Finished
from benchmarks.printing import Rows
from benchmarks.workload import timed

BATCHES = (1, 16)
ROUNDS = 7
HOOKS = ("_begin", "_keep", "_end")


def measure(study: Finished) -> Rows:
    generate = partial(study.model.generate, max_new_tokens=NEW_TOKENS, do_sample=False, pad_token_id=0)
    detector, rows = study.detector(study.datasets[0]), []
    for size in BATCHES:
        questions = study.test(study.datasets[0]).question[:size]
        inputs, read_again = detector.inputs(questions), detector.score(questions)
        for reader in (True, False):
            plain, whole, added = [], [], []
            for _ in range(ROUNDS):
                plain.append(timed(partial(generate, **inputs))[0])
                seconds, (ours, scores) = timed(partial(_watched, detector, generate, inputs, reader))
                whole.append(seconds / plain[-1] - 1)
                added.append(ours / (seconds - ours))
            gap = (scores.p_hallucination - read_again.p_hallucination).abs().max()
            if reader and not gap < 0.01:
                raise SystemExit(f"`watch` and `score` differ by {gap:.2g}.")
            rows.append(
                {
                    "batch": size,
                    "reader": reader,
                    "generate, ms": f"{1000 * median(plain):.0f}",
                    "hooks and scores add": f"{median(added):.1%}",
                    "over the call before (range)": f"{median(whole):.0%} ({min(whole):.0%}, {max(whole):.0%})",
                    "largest difference from score": f"{gap:.0e}",
                }
            )
    return rows


def clocked(function: Callable[..., Any], spent: list[float]) -> Callable[..., Any]:
    """It keeps the function's module, or the engine would take it for a user's hook and read the answers again."""

    @wraps(function)
    def timing(*given: Any, **named: Any) -> Any:
        seconds, result = timed(partial(function, *given, **named))
        spent.append(seconds)
        return result

    return timing


def _watched(
    detector: Detector, generate: Callable[..., Any], inputs: BatchEncoding, reader: bool
) -> tuple[float, pd.DataFrame]:
    """The seconds spent in anchorprobe, and the scores."""
    spent = list[float]()
    with (
        patch.multiple(Watcher, **{name: clocked(getattr(Watcher, name), spent) for name in HOOKS}),
        detector.watch(reader=reader) as seen,
    ):
        output = generate(**inputs)
    seconds, scores = timed(partial(seen.scores, output))
    return sum(spent) + seconds, scores
