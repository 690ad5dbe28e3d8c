"""A simulation of config/paper.yaml on four GPUs. Its graph and its scheduler are the real ones, and its GPU is not."""

import heapq
import re
from collections import Counter
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from anchorprobe.config.files import read_config
from anchorprobe.config.options import Size
from anchorprobe.runner.admission import DISK, Admission, QueuedJob
from anchorprobe.spans.positions import POSITIONS
from anchorprobe.study import needs
from anchorprobe.study.reading import parse_study
from benchmarks.studies import ROOT, Release

PAPER = ROOT / "config" / "paper.yaml"
STUDY = parse_study(read_config(PAPER))
GPUS, CORES, WORKER_THREADS = 4, 32, 4
# What is assumed of a GPU beside its rate: it reads weights at 2.5 TB/s, takes no less than 0.6 ms for a layer, loads
# a model at 2 GB/s, and fits probes 50 times as fast as one core here.
BYTES_PER_SECOND, LAYER_SECONDS, LOAD_BYTES_PER_SECOND, FITTING_SPEEDUP = 2.5e12, 6e-4, 2e9, 50
COPY_BYTES_PER_SECOND = 1e10  # between the host and a card, which does not count as busy meanwhile
LAUNCH_SECONDS = 1e-5  # that the host takes to start one operation of a fit there
FREE_FORM_WORK = 4  # the tokens of answering freely, over those of a short answer

Measured = dict[tuple[int, int], pd.DataFrame]  # the jobs of each thin study, by its width and layers


@dataclass(frozen=True)
class PaperJob:
    kind: str  # as in the measured jobs
    model: str
    is_free_form: bool
    priority: float
    inputs: frozenset[str]
    outputs: frozenset[str]
    in_worker: bool


@cache
def paper_jobs(folder: Path) -> list[PaperJob]:
    """From a dry run for a cluster, where the jobs in a model's worker are those with a GPU."""
    text, jobs = Release().command(folder, "run", "--configfile", str(PAPER), "--slurm", "--dry-run"), []
    for rule, body in re.findall(r"^ *(?:local)?rule (\w+):\n((?: {4,}\w+: .*\n)+)", text, re.MULTILINE):
        told = dict(re.findall(r"(\w+): (.*)", body))
        if "log" in told:
            named = dict(re.findall(r"(\w+)=([^,]*)", told.get("wildcards", "")))
            files = (frozenset(filter(None, told.get(side, "").split(", "))) for side in ("input", "output"))
            kind = f"{rule}/{named['experiment']}" if "experiment" in named else rule
            is_free, priority = "+free" in named.get("dataset", ""), float(told.get("priority", 0))
            jobs.append(PaperJob(kind, named.get("model", ""), is_free, priority, *files, "model_worker=1" in body))
    return jobs


def scaled(measured: Measured, job: PaperJob) -> pd.Series:
    """What one of the paper's jobs does: a straight line through the thin studies, in layers times width."""
    size = STUDY.models[job.model].size if job.model in STUDY.models else None
    rows = [jobs.loc[job.kind] / jobs.jobs[job.kind] for jobs in measured.values() if job.kind in jobs.index]
    if not rows:  # downloads and deleting
        return pd.Series(0.0, next(iter(measured.values())).columns)
    own = pd.DataFrame(rows).assign(host=lambda one: one.host - one.imports)  # a worker imports only once
    if size is None:  # it covers many runs, and draws a panel for each model
        runs = sum(path.endswith("samples.parquet") for path in job.inputs) or 1
        found = sum(
            _at(own, [layers for _, layers in measured], one.size.layers) for one in STUDY.models.values()
        ) / len(STUDY.models)
        found["host"] = (found.host - found.drawing) * runs + found.drawing * max(1, runs / len(STUDY.datasets))
        return found
    found = _at(own, [width * layers for width, layers in measured], size.width * size.layers)
    for column in ("token_layers", "layer_calls"):
        found[column] = np.mean(own[column] / [layers for _, layers in measured]) * size.layers
    found["layout"] = own.layout.mean()
    if job.kind == "transfer":  # each detector on each dataset
        found *= len(STUDY.datasets) ** (1 if found.fitting else 2)
    if job.is_free_form and job.kind == "generate":
        more_vectors = len(POSITIONS) / needs.SHORT_ANSWER_POSITIONS
        found *= np.where(found.index.isin(["token_layers", "layer_calls", "layout"]), FREE_FORM_WORK, more_vectors)
    return found


def _at(values: pd.DataFrame, sizes: list[int], wanted: int) -> pd.Series:
    slope, start = np.polyfit(sizes, values.to_numpy(), 1) if len(set(sizes)) > 1 else (values.mean() / sizes[0], 0)
    return pd.Series(np.maximum(0, start + np.maximum(0, slope) * wanted), values.columns)


def host_seconds(work: pd.DataFrame | pd.Series, fits_on_gpu: bool | pd.Series) -> pd.Series:
    """Of jobs whose model is on a GPU. The host lays out the batches, copies, and starts each operation of a fit."""
    fitting_there = work.launches * LAUNCH_SECONDS + work.sent_bytes / COPY_BYTES_PER_SECOND
    passes = work.layout + work.copied_bytes / COPY_BYTES_PER_SECOND
    return work.host + passes + (fitting_there - work.fitting) * fits_on_gpu


def overhead_seconds(measured: Measured) -> tuple[float, float]:
    """What Snakemake spends on each job, and what a model's worker spends on imports."""
    jobs = next(iter(measured.values()))
    return jobs.host["snakemake"] / jobs.jobs["snakemake"], jobs.imports[jobs.token_layers > 0].sum()


def simulate(measured: Measured, jobs: list[PaperJob], tflops: float) -> tuple[float, float]:
    """The study's seconds, and the share of them in which a card computes."""
    starting, importing = overhead_seconds(measured)
    loaded, now, computing = Counter[str](), 0.0, 0.0
    admission = Admission(lambda model: loaded.pop(model, None) and None)
    free = Counter({"gpu": GPUS, "_cores": CORES, DISK: int(1000 * needs.disk_limit_gb(STUDY))})
    waiting, missing = {_queued(job, free[DISK]): job for job in jobs}, {path for job in jobs for path in job.outputs}
    running: list[tuple[float, int, QueuedJob, PaperJob]] = []
    while waiting or running:
        ready = [queued for queued, job in waiting.items() if missing.isdisjoint(job.inputs)]
        for queued in admission.select(ready, [one[2] for one in running], list(waiting), free):
            job = waiting.pop(queued)
            work = scaled(measured, job)
            seconds = starting + host_seconds(work, job.in_worker)
            if job.in_worker:
                size = _size(job.model)
                device = _device_seconds(work, size, tflops)
                seconds += device - min(work.storing, device)
                computing += device  # on one card at a time, also where the model lies on two
                if loaded[job.model] <= sum(one[3].in_worker and one[3].model == job.model for one in running):
                    loaded[job.model] += 1
                    seconds += importing + 2e9 * size.billions / LOAD_BYTES_PER_SECOND
            free.subtract(queued.needs)
            heapq.heappush(running, (now + seconds, id(queued), queued, job))
        now, _, queued, job = heapq.heappop(running)
        free.update(queued.needs)
        missing -= job.outputs
    return now, computing / (GPUS * now)


def _device_seconds(work: pd.Series, size: Size, tflops: float) -> float:
    layer = 2e9 * size.billions / size.layers  # its bytes, and its operations for a token
    least = max(LAYER_SECONDS, layer / BYTES_PER_SECOND)
    return work.token_layers * layer / (tflops * 1e12) + work.layer_calls * least + work.fitting / FITTING_SPEEDUP


def _size(model: str) -> Size:
    return STUDY.models[model].size or needs.UNKNOWN_SIZE


def _queued(job: PaperJob, disk_limit: int) -> QueuedJob:
    if not job.in_worker:
        return QueuedJob(job.model, False, job.priority, {"_cores": 1})
    rows, size = dict.fromkeys(STUDY.datasets, STUDY.samples), _size(job.model)
    disk = min(disk_limit, int(1000 * needs.activations_gb(STUDY, job.model, size, True, rows)))
    gpus = needs.estimate(STUDY, job.model, size, needs.hardware(STUDY, True)).gpus
    wanted = {"_cores": WORKER_THREADS, "gpu": gpus, DISK: disk}
    return QueuedJob(job.model, True, job.priority, wanted)
