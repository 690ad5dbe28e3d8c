"""`anchorprobe plan`: what a study will need, before anything runs."""

import shutil
from pathlib import Path

import pandas as pd
import psutil

from anchorprobe.errors import AnchorprobeError
from anchorprobe.models.checkpoints import resolve
from anchorprobe.runtime.gpus import visible_gpus
from anchorprobe.study.needs import estimate, known_size, size_of, uses_gpus
from anchorprobe.study.study import Study


def describe_plan(study: Study, cluster: bool) -> str:
    """The text that `plan` prints. A model of unknown size has its config fetched, but no weights."""
    on_gpu = uses_gpus(study, cluster)
    rows, notes = [], []
    for name, model in study.models.items():
        try:
            size = known_size(study, name) or size_of(resolve(model.id, model.revision))
        except AnchorprobeError as error:
            notes.append(f"{name} is left out. {error} Or state models.{name}.size.")
            continue
        needs = estimate(study, name, size, on_gpu)
        rows.append(
            {
                "model": name,
                "billions": size.billions,
                "layers": size.layers,
                "GPUs": needs.gpus if on_gpu else 0,
                "GPU memory GB": needs.gpu_gb if on_gpu else 0.0,
                "memory GB": needs.memory_gb,
                "download GB": needs.download_gb,
                "activations GB": needs.activations_gb,
            }
        )
    if not rows:
        raise AnchorprobeError("\n".join(notes))
    table = pd.DataFrame(rows)
    results = Path(study.results_dir).absolute()
    free_gb = shutil.disk_usage(next(folder for folder in [results, *results.parents] if folder.exists())).free / 1e9
    lines = [
        f"Estimates per job on {'GPUs' if on_gpu else 'the CPU (add --cluster for GPU nodes)'}; "
        f"activations for all {len(study.datasets)} dataset(s).",
        table.to_string(index=False, float_format="{:.2f}".format),
        f"Disk: {table['download GB'].sum():.1f} GB in the Hugging Face cache, and "
        f"{table['activations GB'].sum():.1f} GB in {study.results_dir}, where {free_gb:.0f} GB are free.",
    ]
    if table["activations GB"].sum() > free_gb:
        notes.append(
            "The activations will not fit. Lower `samples`, probe fewer sites and tokens, or move results_dir."
        )
    if not cluster:
        gpus, memory_gb = len(visible_gpus()), psutil.virtual_memory().total / 1e9
        lines.append(f"This machine: {gpus} GPU(s) and {memory_gb:.0f} GB of memory.")
        if too_large := list(table.model[(table.GPUs > gpus) | (table["memory GB"] > memory_gb)]):
            notes.append(f"Too large for this machine: {', '.join(too_large)}.")
    return "\n".join(lines + [f"Warning: {note}" for note in notes])
