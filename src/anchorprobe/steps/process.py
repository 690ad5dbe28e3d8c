"""A job as a process that Snakemake starts: its log, errors, threads and GPU lease, and ending when Snakemake does."""

import gc
import logging
import os
import pkgutil
import resource
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NoReturn

import psutil

from anchorprobe.config.options import ComputeOptions
from anchorprobe.config.paths import StudyPaths
from anchorprobe.errors import CAUSE_MARK, explain
from anchorprobe.runtime.gpus import lease, require_gpus, visible_gpus
from anchorprobe.runtime.memory import keep_freed_memory
from anchorprobe.runtime.progress import progress
from anchorprobe.runtime.timing import arithmetic_seconds

log = logging.getLogger("anchorprobe")


def run_job(snakemake: Any) -> NoReturn:
    """`snakemake` is the object that Snakemake hands to a script. The process ends here."""
    gc.set_threshold(100_000)  # collections during the import of transformers cost seconds
    keep_freed_memory()
    os.environ["RAYON_NUM_THREADS"] = str(snakemake.threads)  # for the tokenizers; Snakemake sets OpenMP's
    threading.Thread(target=_end_with_snakemake, args=[snakemake.config["snakemake_pid"]], daemon=True).start()
    name = " ".join([snakemake.rule, "/".join(snakemake.wildcards)]).strip()
    status = 0
    try:
        _start_log(snakemake.log[0], name)
        _execute(snakemake)
        _log_usage(snakemake.threads)
    except Exception as error:
        status = 1
        # At once, since Snakemake reports only after the other running jobs have ended.
        print(f"Error in {name}: {explain(error)}", file=sys.stderr)
        with suppress(OSError):
            log.exception("The job failed.")
            with Path(snakemake.log[0]).open("a", encoding="utf-8") as file:
                file.write(f"{CAUSE_MARK}{explain(error)}\n")
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)  # everything is on disk, and tearing torch down takes a second


def _execute(snakemake: Any) -> None:
    from anchorprobe.steps.execute import execute
    from anchorprobe.steps.step import Job, Place, Step

    config, orders, context = snakemake.config, snakemake.params.orders, snakemake.params.context
    step: Step = pkgutil.resolve_name(orders["step"]).model_validate(orders["settings"])
    if not step.online:  # the hub's client reads these when it is imported, which no step has done yet
        os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    at = Place(StudyPaths(Path(config["results_dir"])), config["probed"], **dict(snakemake.wildcards.items()))
    compute = ComputeOptions(**config["compute"])
    job = Job(at, compute, step.shards(at), config["plugins"], config["data_files"])
    devices = _leased_gpus(at.model, context["gpus"], snakemake.resources.get("gpu", 0), compute.jobs_per_gpu)
    execute(step, job, context["behind_report"], devices)


def _start_log(path: str, name: str) -> None:
    logging.raiseExceptions = False  # on a full disk
    logging.basicConfig(filename=path, filemode="w", encoding="utf-8", format="%(asctime)s %(message)s", force=True)
    logging.captureWarnings(True)
    log.setLevel(logging.INFO)
    terminal = logging.StreamHandler()
    terminal.setFormatter(logging.Formatter(f"[{name}] %(message)s"))
    terminal.addFilter(lambda record: record.name == progress.name or record.levelno == logging.WARNING)
    log.addHandler(terminal)


def _log_usage(threads: int) -> None:
    """Snakemake's benchmark files sample memory too rarely to catch its peak."""
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    seconds = time.time() - psutil.Process().create_time()
    usage = "Finished: seconds=%.1f model_seconds=%.1f threads=%d peak_mb=%.0f"
    log.info(usage, seconds, arithmetic_seconds(), threads, peak_mb)


@contextmanager
def _leased_gpus(model: str, needed: int, granted: int, jobs_per_gpu: int) -> Iterator[None]:
    """Hold `needed` GPUs, and hide all others. CUDA reads its variable once, so it must not have started."""
    gpus = visible_gpus() if needed else []
    with ExitStack() as held:
        if gpus:
            require_gpus(model, needed, min(len(gpus), granted))
            gpus = held.enter_context(lease(gpus, needed, jobs_per_gpu))
            log.info("Leased GPUs: %s", ",".join(gpu.name for gpu in gpus))
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(gpu.name for gpu in gpus)
        yield


def _end_with_snakemake(pid: int) -> None:
    """A job that outlived a killed Snakemake would keep its GPU, and write into the next run."""
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(pid)
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.5)
    os._exit(1)
