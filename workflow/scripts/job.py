"""What every script shares: the log, errors, threads, the GPU lease, and ending when Snakemake does.

Scripts import the library inside `main`, after this has set the environment that torch reads once.
"""

import gc
import logging
import os
import resource
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import psutil

# Snakemake hands the job to the script that imports this. A conda environment holds only the dependencies.
sys.path.append(sys.modules["__main__"].snakemake.config["library"])

from anchorprobe.errors import CAUSE_MARK, explain
from anchorprobe.hardware.gpus import lease, require_gpus, visible_gpus
from anchorprobe.progress import progress
from anchorprobe.stamps import write_stamp
from anchorprobe.timing import arithmetic_seconds

Job = Any  # the `snakemake` object
Settings = dict[str, Any]
log = logging.getLogger("anchorprobe")


def run(main: Callable[[Job, Settings], None], job: Job, online: bool = False) -> None:
    gc.set_threshold(100_000)  # collections during the import of transformers cost seconds
    os.environ["RAYON_NUM_THREADS"] = str(job.threads)  # for the tokenizers; Snakemake sets OpenMP's
    if not online:
        os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    threading.Thread(target=_end_with_snakemake, args=[job.config["snakemake_pid"]], daemon=True).start()
    name = " ".join([job.rule, "/".join(job.wildcards)]).strip()
    status = 0
    try:
        _start_log(job.log[0], name)
        with ExitStack() as held:
            _lease_gpus(job, held)
            main(job, job.params.settings)
        results = Path(job.config["results_dir"])
        rule = Path(job.log[0]).with_suffix("").relative_to(results / "logs").parts[0]  # a module renames `job.rule`
        write_stamp(results, rule, dict(job.wildcards.items()), job.params.settings)
        _log_usage(job.threads)
    except Exception as error:
        status = 1
        # At once, since Snakemake reports only after the other running jobs have ended.
        print(f"Error in {name}: {explain(error)}", file=sys.stderr)
        with suppress(OSError):
            log.exception("The job failed.")
            with Path(job.log[0]).open("a", encoding="utf-8") as file:
                file.write(f"{CAUSE_MARK}{explain(error)}\n")
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)  # everything is on disk, and tearing torch down takes a second


def open_session(job: Job, **use: bool) -> Any:
    """The job's model, which is loaded once it is needed. `use` is as for `Session`."""
    from anchorprobe.checkpoints import Checkpoint
    from anchorprobe.engine.session import Session
    from anchorprobe.options import ComputeOptions

    compute = ComputeOptions(**job.config["compute"])
    return Session(Checkpoint.load(job.input.checkpoint), job.params.settings["dtype"], compute, **use)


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


def _lease_gpus(job: Job, held: ExitStack) -> None:
    needed = job.params.get("gpus", 0)
    gpus = visible_gpus() if needed else []
    if gpus:
        require_gpus(job.wildcards.model, needed, min(len(gpus), job.resources.gpu))
        gpus = held.enter_context(lease(gpus, needed, job.config["compute"]["jobs_per_gpu"]))
        log.info("Leased GPUs: %s", ",".join(gpu.name for gpu in gpus))
    os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(gpu.name for gpu in gpus)


def _end_with_snakemake(pid: int) -> None:
    """A job that outlived a killed Snakemake would keep its GPU, and write into the next run."""
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(pid)
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.5)
    os._exit(1)
