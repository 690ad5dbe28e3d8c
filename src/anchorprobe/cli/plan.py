"""`anchorprobe plan`: what a study will need, before anything runs."""

import math
from collections.abc import Iterator
from contextlib import suppress

import pandas as pd
import psutil

from anchorprobe.config.options import Size
from anchorprobe.config.paths import FREE_FORM, Wildcards
from anchorprobe.errors import AnchorprobeError
from anchorprobe.models.checkpoints import resolve
from anchorprobe.runner.admission import MOST_WORKERS
from anchorprobe.runner.terminal.display import about
from anchorprobe.runtime.cuda import gpu_problem
from anchorprobe.runtime.gpus import visible_gpus
from anchorprobe.runtime.storage import read_csv
from anchorprobe.steps.sources import DrawQuestions
from anchorprobe.study import needs
from anchorprobe.study.costs import GPU_GFLOPS, Costs, costly_jobs, usable_cores
from anchorprobe.study.study import Study
from anchorprobe.study.workload import Workload, usual_workload
from anchorprobe.tables.describe import in_words

USUALLY_NEEDED = (200, 500)  # test rows, by the six runs in results/reference/crossed


def describe_plan(study: Study, cluster: bool) -> str:
    """The text that `plan` prints. A model of unknown size has its config fetched, but no weights."""
    on_gpu, notes, sizes = needs.uses_gpus(study, cluster), [], {}
    for name in study.models:
        try:
            sizes[name] = _size(study, name)
        except AnchorprobeError as error:
            notes.append(f"{name} is left out. {error} Or state models.{name}.size.")
    if not sizes:
        raise AnchorprobeError("\n".join(notes))
    workloads = {dataset: _workload(study, dataset) for dataset in study.datasets}
    rows = {dataset: workload.rows for dataset, workload in workloads.items()}
    table = pd.DataFrame(_row(study, name, size, on_gpu, rows) for name, size in sizes.items())
    results_gb, free_gb = (
        results_disk_gb(study, sizes, table["activations GB"].tolist(), rows),
        needs.free_disk_gb(study),
    )
    lines = [
        f"Estimates per job on {'GPUs' if on_gpu else 'the CPU (add --cluster for GPU nodes)'}; "
        f"activations for all {len(study.datasets)} dataset(s).",
        table.to_string(index=False, float_format="{:.2f}".format),
        f"Disk: {table['download GB'].sum():.1f} GB in the Hugging Face cache, and "
        f"{results_gb:.1f} GB in {study.results_dir}, where {free_gb:.0f} GB are free.",
    ]
    if not study.keep_activations:
        lines.append("That is the peak. Models take turns, and each one's activations are deleted when it is done.")
    if results_gb > free_gb:
        advice = "Set `keep_activations: false`, lower" if study.keep_activations else "Lower"
        notes.append(f"The activations will not fit. {advice} `samples`, probe fewer sites, or move results_dir.")
    lines += _samples_needed(study, rows)
    if not cluster:
        gpus, memory_gb = len(visible_gpus()), psutil.virtual_memory().total / 1e9
        lines.append(f"This machine: {gpus} GPU(s) and {memory_gb:.0f} GB of memory.")
        notes += filter(None, [gpu_problem(study.compute.device)])
        seconds = _seconds(study, sizes, workloads, gpus * on_gpu)
        assumed = f" That assumes {GPU_GFLOPS // 1000} TFLOP/s of each GPU." if on_gpu else ""
        lines.append(f"Time: {about(seconds)} for the whole study, without downloads.{assumed}")
        if too_large := list(table.model[(table.GPUs > gpus) | (table["memory GB"] > memory_gb)]):
            notes.append(f"Too large for this machine: {', '.join(too_large)}.")
    return "\n".join(lines + [f"Warning: {note}" for note in notes])


def _samples_needed(study: Study, rows: dict[str, int]) -> Iterator[str]:
    """For the verdict on two pathways: from the study's own results if it has any, and else from those of others."""
    if not (study.runs and any(one.name == "bimodality" for one in study.chosen_experiments)):
        return
    table = read_csv(path) if (path := study.paths.table("bimodality")).exists() else pd.DataFrame()
    if "more_questions" not in table:
        low, high = (round(count / study.splits.test, -2) for count in USUALLY_NEEDED)
        have = ", ".join(f"{name} has {rows[name]:,}" for name in study.short_datasets)
        yield (
            f"The verdict on two pathways needs {low:,.0f} to {high:,.0f} questions of a dataset for 80% power, if its "
            f"noise is that of the reference studies; {have}. After a run, this says what each one needs."
        )
        return
    tested = table.query("measure == 'two_pathways' and condition == 'question' and subset == 'all'")
    needs = (f"{run.model}/{run.dataset} {in_words(run.more_questions) or 'no more'}" for run in tested.itertuples())
    yield f"By the last run, the verdict on two pathways needs: {'; '.join(needs)}."


def results_disk_gb(study: Study, sizes: dict[str, Size], activations_gb: list[float], rows: dict[str, int]) -> float:
    """The most that the results folder holds: the activations, and the tables, probes and detectors that stay."""
    peak = sum(activations_gb)
    if not study.keep_activations:  # the largest sum that the scheduler can admit
        limit, sums = needs.disk_limit_gb(study), {0.0}
        for size in activations_gb:
            sums |= {math.ceil(10 * (total + size)) / 10 for total in sums if total + size <= limit}
        peak = max(*sums, *activations_gb)
    vectors = len(study.datasets) * len(study.probed)
    vectors += len(study.training_sets) * bool(study.detectors) * 12 * len(study.probe.sites)
    numbers = sum(rows.values()) * study.splits.test * 20 * (len(study.probed) + len(study.chosen_experiments) / 3)
    return peak + sum(4 * size.layers * (vectors * size.width + numbers) for size in sizes.values()) / 1e9


def _size(study: Study, name: str) -> Size:
    model = study.models[name]
    if (model.size or study.paths.checkpoint(name).exists()) and (known := needs.known_size(study, name)):
        return known
    from anchorprobe.models.preflight import preflight  # imports torch

    return needs.size_of(preflight(resolve(model.id, model.revision))[0])


def _row(study: Study, name: str, size: Size, on_gpu: bool, rows: dict[str, int]) -> dict[str, object]:
    job = needs.estimate(study, name, size, needs.hardware(study, on_gpu))
    return {
        "model": name,
        "billions": size.billions,
        "layers": size.layers,
        "GPUs": job.gpus if on_gpu else 0,
        "GPU memory GB": job.gpu_gb if on_gpu else 0.0,
        "memory GB": job.memory_gb,
        "download GB": job.download_gb,
        "activations GB": needs.activations_gb(study, name, size, on_gpu, rows),
    }


def _workload(study: Study, name: str) -> Workload:
    """From the questions themselves, unless they are on the hub. What is wrong with a file is for `check` to say."""
    if not study.on_hub(name):
        with suppress(AnchorprobeError, OSError):
            return Workload.of(DrawQuestions.of(study, Wildcards(dataset=name)).draw(study.data_file(name) or name))
    return usual_workload(study, name)


def _seconds(study: Study, sizes: dict[str, Size], workloads: dict[str, Workload], gpus: int) -> float:
    def workload(dataset: str) -> Workload:
        return workloads[dataset.removesuffix(FREE_FORM)]

    usable = min(gpus, len(study.models) * min(MOST_WORKERS, len(study.datasets)))
    costs = Costs(study, sizes, workload, usable_cores(), usable)
    return sum(costs.wall_seconds(*job) for job in costly_jobs(study))
