"""One call on one input, and how it is timed."""

import resource
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from statistics import median
from typing import Any

import torch
from torch import Tensor

TURNS, ENOUGH_SECONDS = 5, 1.5  # a cell takes turns until it has had either


def close(ours: Tensor, theirs: Tensor) -> bool:
    return ours.shape == theirs.shape and bool(((ours - theirs).norm(dim=-1) <= 1e-3 * theirs.norm(dim=-1)).all())


@dataclass(frozen=True)
class Cell:
    call: str
    size: str
    ours: Callable[[], Any]
    plain: Callable[[], Any] | None = None  # None if no plain way does the same
    agree: Callable[[Any, Any], bool] = close  # of the two results
    flops: float = 0  # of the matrix products that cannot be avoided

    def measure(self) -> dict[str, str]:
        """The two ways take turns, so that a slow spell of the machine hits both."""
        turns: list[list[tuple[float, Any]]] = []
        while len(turns) < TURNS and sum(seconds for turn in turns for seconds, _ in turn) < ENOUGH_SECONDS:
            turns.append([timed(work) for work in (self.ours, self.plain) if work])
        if self.plain and not self.agree(*(result for _, result in turns[-1])):
            raise SystemExit(f"The two ways of {self.call} disagree on {self.size}.")
        ours, *plain = (median(seconds for seconds, _ in own) for own in zip(*turns, strict=True))
        return {
            "call": self.call,
            "input": self.size,
            "seconds": f"{ours:.3g}",
            "over the plain way": f"{ours / plain[0]:.2f}" if plain else "",
            "of the limit": f"{self.flops / matmul_rate() / ours:.0%}" if self.flops else "",
        }


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    """The CPU time of this process and of those that the work starts, and its result."""

    def clock() -> float:
        return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    started, result = clock(), work()
    return clock() - started, result


@cache
def matmul_rate() -> float:
    """The FLOP/s of the fastest of some large square products."""
    square = torch.randn(2048, 2048)
    return 2 * len(square) ** 3 / min(timed(lambda: square @ square)[0] for _ in range(5))
