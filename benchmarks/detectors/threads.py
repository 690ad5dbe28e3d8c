"""Eight threads that each call `Detector.score` with one row, against one call with all eight."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from statistics import median

import pandas as pd

from anchorprobe import Detector
from benchmarks.detectors.finished import Finished
from benchmarks.printing import Rows

THREADS, ROUNDS = 8, 7


def measure(study: Finished) -> Rows:
    detector, test = study.detector(study.datasets[0]), study.test(study.datasets[0])[:THREADS]
    rows = []
    for answers, responses in {"given": list(test.response), "generated": None}.items():
        found = seconds(detector, list(test.question), responses)
        ratios = {
            f"{name}, of the batch's time": f"{found[name] / found['batch']:.2f}" for name in ("threads", "turns")
        }
        rows.append({"answers": answers, "batch, ms": f"{1000 * found['batch']:.0f}"} | ratios)
    return rows


def seconds(
    detector: Detector,
    questions: Sequence[str],
    responses: Sequence[str] | None,
    clock: Callable[[], float] = time.perf_counter,
    rounds: int = ROUNDS,
) -> dict[str, float]:
    """The median for the rows as one `batch`, with a thread for each (`threads`), and one after the other (`turns`)."""
    columns = [questions] if responses is None else [questions, responses]
    spent = []
    with ThreadPoolExecutor(len(questions)) as pool:
        ways = {
            "batch": lambda: [detector.score(*columns)],
            "threads": lambda: list(pool.map(detector.score, *columns)),
            "turns": lambda: list(map(detector.score, *columns)),
        }
        expected = detector.score(*columns)
        for _ in range(rounds):
            spent.append({name: _checked(way, expected, clock) for name, way in ways.items()})
    return {name: median(one[name] for one in spent) for name in ways}


def _checked(way: Callable[[], list[pd.DataFrame]], expected: pd.DataFrame, clock: Callable[[], float]) -> float:
    started, tables = clock(), way()
    taken = clock() - started
    pd.testing.assert_frame_equal(pd.concat(tables, ignore_index=True), expected, atol=1e-3)
    return taken
