"""`anchorprobe plan`: what a study will need, before anything runs."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import pandas as pd
import psutil

from anchorprobe.cli.targets import Jobs
from anchorprobe.config.options import Size
from anchorprobe.config.paths import Wildcards
from anchorprobe.errors import AnchorprobeError
from anchorprobe.models.checkpoints import resolve
from anchorprobe.models.placement import Hardware, size_of
from anchorprobe.runner.admission import MOST_WORKERS
from anchorprobe.runner.advice import bfloat16_advice
from anchorprobe.runner.machine import CLUSTER_THREADS
from anchorprobe.runner.terminal.display import about
from anchorprobe.runtime.cuda import gpu_problem
from anchorprobe.runtime.gpus import visible_gpus
from anchorprobe.runtime.storage import read_csv
from anchorprobe.steps.activations import FreeDisk
from anchorprobe.steps.sources import DrawQuestions
from anchorprobe.study import needs
from anchorprobe.study.costs import BUS_GB_PER_SECOND, DISK_GB_PER_SECOND, GPU_GFLOPS, Costed, Costs, usable_cores
from anchorprobe.study.study import Study
from anchorprobe.study.workload import Workload, usual_workload
from anchorprobe.tables.describe import in_words

USUALLY_NEEDED = (200, 500)  # test rows, in six runs of SmolLM2 on PopQA, TriviaQA and cities


@dataclass(frozen=True)
class Planned:
    """The machine to plan for. What is left open is this machine's."""

    cluster: bool = False
    gpus: int | None = None
    gpu_gb: float | None = None
    memory_gb: float | None = None
    cores: int | None = None
    limits: Mapping[str, int] = field(default_factory=dict)  # as from --resources

    @property
    def is_described(self) -> bool:
        return any(given is not None for given in (self.gpus, self.gpu_gb, self.memory_gb, self.cores))

    @property
    def total_gb(self) -> float:
        return self.memory_gb or psutil.virtual_memory().total / 1e9

    @property
    def cards(self) -> int:
        return self.gpus if self.gpus is not None else len(visible_gpus()) or int(self.gpu_gb is not None)

    def hardware(self, study: Study) -> Hardware:
        if self.cluster:
            offered: Hardware = needs.Cluster.of(study)
        else:
            gpus = min(self.cards, self.limits.get("gpu", self.cards))
            on_gpu = study.compute.device == "cuda" or (study.compute.device == "auto" and gpus > 0)
            memory_gb = self.limits.get("mem_mb", 0) / 1000 or needs.USABLE_MEMORY * self.total_gb
            offered = needs.hardware(study, on_gpu, memory_gb, gpus or math.inf)
        return replace(offered, gpu_gb=self.gpu_gb) if self.gpu_gb and offered.gpus else offered


def describe_plan(study: Study, machine: Planned, jobs: Jobs, is_part: bool = False) -> str:
    """The text that `plan` prints for these jobs of the study.

    A model of unknown size has its config fetched, but no weights.
    """
    offered, notes, sizes = machine.hardware(study), [], {}
    for name in (name for name in study.models if any(job.model == name for _, job in jobs)):
        try:
            sizes[name] = _size(study, name)
        except AnchorprobeError as error:
            notes.append(f"{name} is left out. {error} Or state models.{name}.size.")
    workloads = {name: _workload(study, name) for name in study.datasets if any(job.dataset == name for _, job in jobs)}
    if not (sizes and workloads):
        raise AnchorprobeError("\n".join(notes) or "These targets run no model on any dataset, so they need little.")
    costs, costed = _costs(study, machine, offered, sizes, workloads), [(step.cost, job) for step, job in jobs]
    rows = {dataset: workload.rows for dataset, workload in workloads.items()}
    table = pd.DataFrame(_row(costs, name, costed) for name in sizes)
    frees = any(step is FreeDisk for step, _ in jobs)
    results_gb = results_disk_gb(study, sizes, table["activations GB"].tolist(), rows, frees)
    free_gb = needs.free_disk_gb(study)
    lines = [
        f"Estimates per job on {'GPUs' if offered.gpus else 'the CPU (add --cluster for GPU nodes)'}; "
        f"activations for all {len(workloads)} dataset(s).",
        table.to_string(index=False, float_format="{:.2f}".format),
        f"Disk: {table['download GB'].sum():.1f} GB in the Hugging Face cache, and "
        f"{results_gb:.1f} GB in {study.results_dir}, where {free_gb:.0f} GB are free.",
    ]
    if frees:
        lines.append("That is the peak. Models take turns, and each one's activations are deleted when it is done.")
    if results_gb > free_gb and not machine.is_described:
        advice = "Set `keep_activations: false`, lower" if study.keep_activations else "Lower"
        notes.append(f"The activations will not fit. {advice} `samples`, probe fewer sites, or move results_dir.")
    if any(job.experiment == "bimodality" for _, job in jobs):
        lines += _samples_needed(study, rows)
    if not machine.cluster:
        cards = f"{machine.cards} GPU(s)" + f" of {offered.gpu_gb:.0f} GB" * bool(offered.gpus)
        whose = "The machine described" if machine.is_described else "This machine"
        lines.append(f"{whose}: {cards} and {machine.total_gb:.0f} GB of memory.")
        notes += filter(None, [None if machine.is_described else gpu_problem(study.compute.device)])
        is_too_large = (table.GPUs > machine.cards) | (table["memory GB"] > offered.memory_gb + 0.01)
        if too_large := list(table.model[is_too_large]):
            notes.append(f"Too large for this machine: {', '.join(too_large)}.")
    lines.append(_time(costs, machine, costed, not is_part))
    if not (machine.cluster or machine.is_described):
        lines += bfloat16_advice(costs, costed)
    return "\n".join(lines + [f"Warning: {note}" for note in notes])


def _samples_needed(study: Study, rows: dict[str, int]) -> Iterator[str]:
    """For the verdict on two pathways: from the study's own results if it has any, and else from those of others."""
    table = read_csv(path) if (path := study.paths.table("bimodality")).exists() else pd.DataFrame()
    if "more_questions" not in table:
        low, high = (round(count / study.splits.test, -2) for count in USUALLY_NEEDED)
        have = ", ".join(f"{name} has {rows[name]:,}" for name in study.short_datasets)
        yield (
            f"The verdict on two pathways needs {low:,.0f} to {high:,.0f} questions of a dataset for 80% power, if its "
            f"noise is that of small models; {have}. After a run, this says what each one needs."
        )
        return
    tested = table.query("measure == 'two_pathways' and condition == 'question' and subset == 'all'")
    needs = (f"{run.model}/{run.dataset} {in_words(run.more_questions) or 'no more'}" for run in tested.itertuples())
    yield f"By the last run, the verdict on two pathways needs: {'; '.join(needs)}."


def results_disk_gb(
    study: Study, sizes: dict[str, Size], activations_gb: list[float], rows: dict[str, int], frees: bool
) -> float:
    """The most that the results folder holds: the activations, and the tables, probes and detectors that stay."""
    peak = sum(activations_gb)
    if frees:  # the largest sum that the scheduler can admit
        limit, sums = needs.disk_limit_gb(study), {0.0}
        for size in activations_gb:
            sums |= {math.ceil(10 * (total + size)) / 10 for total in sums if total + size <= limit}
        peak = max(*sums, *activations_gb)
    vectors = len(rows) * len(study.probed)
    vectors += len(study.training_sets) * bool(study.detectors) * 12 * len(study.probe.sites)
    numbers = sum(rows.values()) * study.splits.test * 20 * (len(study.probed) + len(study.chosen_experiments) / 3)
    return (
        peak
        + len(study.variants) * sum(4 * size.layers * (vectors * size.width + numbers) for size in sizes.values()) / 1e9
    )


def _size(study: Study, name: str) -> Size:
    model = study.models[name]
    if (model.size or study.paths.checkpoint(name).exists()) and (known := needs.known_size(study, name)):
        return known
    from anchorprobe.models.preflight import preflight  # imports torch

    return size_of(preflight(resolve(model.id, model.revision))[0])


def _row(costs: Costs, name: str, jobs: Sequence[tuple[Costed, Wildcards]]) -> dict[str, object]:
    job, size = costs.needs(name), costs.sizes[name]
    return {
        "model": name,
        "billions": size.billions,
        "layers": size.layers,
        "GPUs": job.gpus,
        "GPU memory GB": float(job.gpu_gb),
        "memory GB": job.memory_gb,
        "download GB": job.download_gb,
        "activations GB": costs.activations_gb(name, jobs),
        "offloaded": "yes" if job.room else "no",
    }


def _workload(study: Study, name: str) -> Workload:
    """From the questions themselves, unless they are on the hub. What is wrong with a file is for `check` to say."""
    if not study.on_hub(name):
        with suppress(AnchorprobeError, OSError):
            return Workload.of(DrawQuestions.of(study, Wildcards(dataset=name)).draw(study.data_file(name) or name))
    return usual_workload(study, name)


def _costs(
    study: Study, machine: Planned, offered: Hardware, sizes: dict[str, Size], workloads: dict[str, Workload]
) -> Costs:
    def workload(dataset: str) -> Workload:
        return workloads.get(dataset) or usual_workload(study, dataset)

    if machine.cluster:
        gpus = max(needs.estimate(study, name, size, offered).gpus for name, size in sizes.items())
        return Costs(study, sizes, workload, CLUSTER_THREADS, gpus, offered)
    workers = sum(needs.estimate(study, name, size, offered).gpus for name, size in sizes.items())
    gpus = int(min(offered.gpus, workers * min(MOST_WORKERS, len(workloads))))
    return Costs(study, sizes, workload, machine.cores or usable_cores(), gpus, offered, machine.total_gb)


def _time(costs: Costs, machine: Planned, jobs: Sequence[tuple[Costed, Wildcards]], is_whole: bool) -> str:
    """The time, or a cluster's hours, and every rate that was assumed for it."""
    what = "the whole study" if is_whole else "these targets"
    assumed = [f"{GPU_GFLOPS // 1000} TFLOP/s of each GPU"] if costs.gpus else []
    assumed += ["cores as fast as this machine's"] * (machine.is_described or machine.cluster)
    if any(costs.needs(model).room for model in costs.sizes):
        assumed += [f"a disk that reads {DISK_GB_PER_SECOND} GB/s"]
        assumed += [f"{BUS_GB_PER_SECOND} GB/s from the host to a GPU"] * bool(costs.gpus)
    said = f" That assumes {', '.join(assumed)}." if assumed else ""
    if not machine.cluster:
        return f"Time: {about(sum(costs.wall_seconds(*job) for job in jobs))} for {what}, without downloads.{said}"
    if not costs.gpus:
        hours = sum(costs.wall_seconds(*job) for job in jobs) * costs.cores / 3600
        return f"Core-hours: about {hours:.2g} for {what}.{said}"
    held = [(cost, job) for cost, job in jobs if (work := costs.work(cost, job)).fitting or work.passes]
    hours = sum(costs.job_seconds(cost, job) * costs.gpus_of(job.model) for cost, job in held) / 3600
    return f"GPU-hours: about {hours:.1f} for {what}, without loading the weights.{said}"
