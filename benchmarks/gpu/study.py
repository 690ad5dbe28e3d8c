"""The parts `figure` and `experiments`: a made-up study through `anchorprobe run`, timed, beside `plan`'s estimate.

The minutes include hashing and loading the weights, but not drawing them. The card's busy share is the share of the
time in which any kernel ran, however small. The run differs from a real one in three ways: its answers are all short,
its labels are noise, so that the probes may take another number of steps, and its weights have just been written, so
that they come from the system's cache.
"""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from anchorprobe import Run
from benchmarks.gpu.busy import busy_share, sampling_utilisation
from benchmarks.gpu.made_up import DATASET, MODEL, write_study
from benchmarks.gpu.record import Record
from benchmarks.studies import anchorprobe, devices_loaded_on, finished_jobs, planned_time

FIGURE, REPORT = "results/figures/main.pdf", "results/report.html"
EXPERIMENT_LAYERS, EXPERIMENT_QUESTIONS = 8, 800


def check_figure(device: str, record: Record, folder: Path, imports: Sequence[Path] = ()) -> None:
    if study := _prepare(device, record, folder):
        _measure(study, FIGURE, record, folder, imports)


def check_experiments(device: str, record: Record, folder: Path) -> None:
    """Every default experiment and the detectors, on a smaller model that lies on two GPUs if there are two."""
    if study := _prepare(device, record, folder, layers=EXPERIMENT_LAYERS, questions=EXPERIMENT_QUESTIONS):
        study["models"][MODEL] |= {"gpus": 2} if device == "cuda" and torch.cuda.device_count() > 1 else {}
        _measure(study | {"experiments": True, "detectors": {"seeds": 1}}, REPORT, record, folder)


def _prepare(device: str, record: Record, folder: Path, **size: int) -> dict[str, Any] | None:
    study = None
    with record.section("Writing random weights and made-up questions"):
        study = write_study(folder, device, **size)
        record.figure("weights, GB", f"{sum(file.stat().st_size for file in folder.glob('model/*')) / 1e9:.3g}")
        record.figure("questions", study["samples"])
    return study


def _measure(study: dict[str, Any], target: str, record: Record, folder: Path, imports: Sequence[Path] = ()) -> None:
    planned, finished = "not known", False
    with record.section(f"anchorprobe plan {target}"):
        record.figure("time", planned := planned_time(anchorprobe(folder, study, "plan", target)))
    with record.section(f"anchorprobe run {target}"), sampling_utilisation() as busy:
        started = time.monotonic()

        def follow(line: str) -> None:
            record.say(f"  {time.monotonic() - started:4.0f} s, busy {busy_share(busy)} | {line}")

        try:
            anchorprobe(folder, study, "run", target, follow=follow, imports=imports)
            finished = True
        finally:
            record.figure("minutes", f"{(time.monotonic() - started) / 60:.2f}{'' if finished else ', unfinished'}")
            record.figure("the card's busy share", busy_share(busy))
            record.figure("plan's estimate", planned)
    with record.section("Seconds of the finished jobs, by rule: all, in the model's passes, in fitting"):
        _rules(record, folder / "results")
    if finished:
        with record.section("The run's results"):
            verify(record, folder, target, study["compute"]["device"])
            samples = Run.load(folder / "results" / "runs" / MODEL / DATASET).samples
            record.figure("usable answers", f"{len(samples)}, of which {samples.correct.mean():.0%} are right")
            record.figure("tokens of an answer", f"{(samples.input_ids.map(len) - samples.prompt_length).mean():.1f}")


def _rules(record: Record, results: Path) -> None:
    if not (jobs := finished_jobs(results)).empty:
        rules = jobs.groupby("rule")[["seconds", "model_seconds", "fitting_seconds"]].sum()
        for rule, *seconds in rules.sort_values("seconds", ascending=False).itertuples():
            record.figure(rule, "".join(f"{one:7.1f}" for one in seconds))


def verify(record: Record, folder: Path, target: str, device: str) -> None:
    if not (folder / target).exists():
        record.fail(f"The run did not write {target}.")
    logs = (path.read_text(encoding="utf-8") for path in folder.glob("results/logs/**/*.log"))
    if (used := {one for log in logs for one in devices_loaded_on(log)}) != {device}:
        record.fail(f"The jobs were to load their model on {device}, and loaded it on {sorted(used)}.")
