"""Peak memory by the length of a passage: four questions on it are answered, and read under three cuts."""

import resource
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from anchorprobe.config.options import ComputeOptions
from anchorprobe.engine.trace import Trace
from anchorprobe.models.checkpoints import Checkpoint
from anchorprobe.models.session import Session
from benchmarks.printing import Rows
from benchmarks.workload import Workload, timed

LENGTHS = (10, 1000, 2000, 4000)
QUESTIONS, QUESTION_TOKENS = 4, 12


def measure(workload: Workload) -> Rows:
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        found = [pool.submit(_usage, workload.checkpoint, length).result() for length in LENGTHS]
    return [
        {"tokens": length, "peak MB": f"{peak:.0f}", "seconds": f"{seconds:.1f}"}
        for length, (peak, seconds) in zip(LENGTHS, found, strict=True)
    ]


def _usage(checkpoint: Checkpoint, length: int) -> tuple[float, float]:
    """In a process of its own, so that no earlier peak counts."""
    engine = Session(checkpoint, "float32", ComputeOptions(device="cpu"), decoding=True).engine
    prompts = [[*range(100, 100 + length), *[token] * QUESTION_TOKENS] for token in range(QUESTIONS)]
    cuts = [(), range(length + 2, length + 5), range(1, length)]
    traces = [Trace(ids, [len(ids) - 1], cut) for ids in prompts for cut in cuts]
    seconds, _ = timed(lambda: (engine.generate(prompts, 4, lambda _: False), engine.read(traces, ["mlp"])))
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, seconds
