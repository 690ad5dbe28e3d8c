"""What the token detector of a finished study costs on the CPU: beside its rivals, while generating, and in memory."""

import argparse
import multiprocessing
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any
from unittest.mock import patch

import pandas as pd
from transformers import AutoModelForCausalLM

from anchorprobe import Detector
from anchorprobe.config.options import DetectorOptions
from anchorprobe.config.paths import RunPaths, StudyPaths
from anchorprobe.detectors.scoring.stream import Stream
from anchorprobe.engine.watching import Watcher
from anchorprobe.labels.gaps import usable
from anchorprobe.long_answers import rivals
from anchorprobe.long_answers.fitting import fit_token_probes
from anchorprobe.long_answers.methods import DEFAULT
from anchorprobe.long_answers.store import StoredReadings
from anchorprobe.models.checkpoints import Checkpoint, fetch, resolve
from anchorprobe.models.entailment import entailment
from anchorprobe.runtime.storage import read_table
from benchmarks.detectors.watch import HOOKS, clocked
from benchmarks.printing import Rows, print_table
from benchmarks.workload import in_turns, timed

ANSWERS, NEW_TOKENS, ROUNDS = 6, 64, 3


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.long_answers", description=__doc__)
    parser.add_argument("results", type=Path, help="the study's results_dir")
    parser.add_argument("--only", nargs="+", choices=["cost", "watch", "memory"], default=["cost", "watch", "memory"])
    asked = parser.parse_args()
    paths = StudyPaths(asked.results)
    run = RunPaths(min(paths.root.glob("runs/*/*/token_scores.parquet")).parent)
    model = AutoModelForCausalLM.from_pretrained(
        fetch(Checkpoint.load(paths.checkpoint(run.model))).folder, dtype="float32"
    )
    detector, test = (
        Detector.load(paths.detector(run.model, run.dataset).folder, model),
        _samples(run).query("split == 'test'"),
    )
    apart = test.drop_duplicates("group").sample(ANSWERS, random_state=0)  # no two of them share a passage
    parts = {
        "cost": partial(cost, detector, apart),
        "watch": partial(watch, detector, model, apart),
        "memory": partial(memory, run),
    }
    for name in asked.only:
        print_table(name, parts[name]())


def cost(detector: Detector, rows: pd.DataFrame) -> Rows:
    options = DetectorOptions()
    entails = partial(entailment, fetch(resolve(options.entailment, options.entailment_revision)))
    works: dict[str, Callable[[], Any]] = {
        "overlap": lambda: [rivals.overlap(row) for _, row in rows.iterrows()],
        "entailment": lambda: list(rivals.entailment(rows, entails)),
    }
    for name in detector.methods:
        works[name] = partial(
            detector.score, rows.question, rows.response, contexts=_passages(detector, rows), method=name
        )
    found = in_turns(list(works.values()), ROUNDS)
    return [
        {"method": name, "ms an answer": f"{1000 * one[0] / len(rows):.0f}"}
        for name, one in zip(works, found, strict=True)
    ]


def watch(detector: Detector, model: Any, rows: pd.DataFrame) -> Rows:
    """The hooks, the stream and `scores` are timed within each call, which varies by more than they add."""
    spent, table = list[float](), []

    def added(some: pd.DataFrame, streams: bool) -> float:
        inputs = detector.inputs(some.question, contexts=_passages(detector, some))
        spent.clear()
        with detector.watch() as watched:
            more = {"stopping_criteria": watched.stream(lambda _: False)} if streams else {}
            seconds, output = timed(
                partial(model.generate, **inputs, **more, max_new_tokens=NEW_TOKENS, do_sample=False)
            )
        alone = seconds - sum(spent)
        return (sum(spent) + timed(partial(watched.scores, output))[0]) / alone

    with (
        patch.multiple(Watcher, **{name: clocked(getattr(Watcher, name), spent) for name in HOOKS}),
        patch.object(Stream, "__call__", clocked(Stream.__call__, spent)),
    ):
        for some in (rows[:1], rows[:4]):
            shares = (f"{median(added(some, streams) for _ in range(ROUNDS)):.1%}" for streams in (False, True))
            table.append({"batch": len(some)} | dict(zip(["`watch` adds", "with `stream`"], shares, strict=True)))
    return table


def memory(run: RunPaths) -> Rows:
    """Of fitting on a part of the samples and on all, each in a process of its own."""
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        return pool.map(partial(_fitted, run), [4, 1], chunksize=1)


def _fitted(run: RunPaths, parts: int) -> dict[str, object]:
    samples = _samples(run)
    some = samples[::parts].reset_index(drop=True)
    readings = StoredReadings(run.index("features"), some.id)
    seconds, _ = timed(partial(fit_token_probes, some, readings, {DEFAULT: []}, 0))
    peak = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) // 1024  # not the parent's
    return {"tokens": some.answer_offsets.map(len).sum(), "seconds": round(seconds), "peak MB": peak}


def _samples(run: RunPaths) -> pd.DataFrame:
    return usable(read_table(run.samples))


def _passages(detector: Detector, rows: pd.DataFrame) -> pd.Series | None:
    return rows.context if detector.reads_passages else None


if __name__ == "__main__":
    main()
