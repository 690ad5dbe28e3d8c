"""Finds stored results that are known to be wrong although their stamps hold, so that they are computed again."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from safetensors import SafetensorError, safe_open

from anchorprobe.errors import AnchorprobeError
from anchorprobe.labels.gaps import usable
from anchorprobe.models.checkpoints import Checkpoint
from anchorprobe.runner.stamps import JobSpec
from anchorprobe.runtime.storage import read_json, read_notes, read_table

MENDED = 3  # the first format whose files have none of these faults


def wrong_files(job: JobSpec) -> list[Path]:
    """Those of the job's outputs and shards that have a fault."""
    with suppress(
        AnchorprobeError, OSError, KeyError, SafetensorError
    ):  # a damaged or missing file is made again anyway
        if job.wildcards.dataset and "model" in vars(job.inputs) and job.inputs.runs():
            if _cut_imprecisely(job) or _lost_gradients(job):
                return list(filter(_is_earlier, [*job.outputs.paths(), *_shards(job)]))
            if _promises_too_much(job):
                return [job.outputs.description]
    return []


def _cut_imprecisely(job: JobSpec) -> bool:
    """The cut after the softmax lost precision in bfloat16."""
    settings = job.step.settings
    after = not settings.get("main", settings).get("renormalise", True) or job.wildcards.experiment == "knockouts"
    return after and read_notes(job.inputs.runs()[0].samples)["dtype"] == "bfloat16"


def _lost_gradients(job: JobSpec) -> bool:
    """A model in 4 bits had none on some CPUs, and nothing tells which CPU it was."""
    if job.wildcards.experiment not in ("saliency", "heads") and job.step.name != "detector":
        return False
    if read_notes(job.inputs.runs()[0].samples)["device"] != "cpu":
        return False
    with suppress(AnchorprobeError, OSError):  # the model may be gone
        return "bitsandbytes" in (Checkpoint.load(job.inputs.model).folder / "config.json").read_text(encoding="utf-8")
    return False


def _promises_too_much(job: JobSpec) -> bool:
    """A detector has no ground, and so refuses to promise. Its figures stand, so it is trained again only if it can be.

    They do not stand if its thresholds took related rows as independent, and so promised too low a risk.
    """
    if job.step.name != "detector":
        return False
    with safe_open(job.outputs.tensors, "np") as file:
        if not (names := file.keys()) or any(name.startswith("ground.") for name in names):
            return False
    knows_groups = any(name.endswith(".held_out_groups") for name in names)
    if not knows_groups and any(usable(read_table(run.samples)).group.duplicated().any() for run in job.inputs.runs()):
        return True
    return Checkpoint.load(job.inputs.model).folder.is_dir()


def _shards(job: JobSpec) -> Iterator[Path]:
    return job.step.shard_folder(job.outputs).rglob("shard-*")


def _is_earlier(path: Path) -> bool:
    if path.suffix == ".safetensors" and path.exists():
        with safe_open(path, "np") as file:
            return int(file.metadata().get("anchorprobe_format", 1)) < MENDED
    read = {".json": read_json, ".parquet": read_notes}.get(path.suffix)
    return bool(read and path.exists() and int(read(path)["format"]) < MENDED)
