"""A process that carries out jobs: their logs, errors, threads and GPU lease, and ending when Snakemake does."""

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
from dataclasses import replace
from pathlib import Path

import psutil

from anchorprobe.errors import CAUSE_MARK, AnchorprobeError, explain
from anchorprobe.runner.handover import Request
from anchorprobe.runner.terminal.joblog import DISPLAY_VARIABLE, FINISHED, start_log
from anchorprobe.runtime.cuda import gpu_problem
from anchorprobe.runtime.fitting import DEVICE_VARIABLE
from anchorprobe.runtime.gpus import lease, require_gpus, someone_waits, visible_gpus
from anchorprobe.runtime.memory import keep_freed_memory, release_freed_memory
from anchorprobe.runtime.room import Room
from anchorprobe.runtime.timing import take_seconds

log = logging.getLogger("anchorprobe")

IDLE_SECONDS = 120  # after which a worker ends, unless it keeps a model that is in nobody's way


class JobWorker:
    """Does the job `first`, and any later ones of its kind. What it leases, it holds until its process ends."""

    def __init__(self, first: Request) -> None:
        gc.set_threshold(100_000)  # collections during the import of transformers cost seconds
        keep_freed_memory()
        os.environ["RAYON_NUM_THREADS"] = str(first["threads"])  # for the tokenizers; Snakemake sets OpenMP's
        if not first["online"]:  # the hub's client reads these when it is imported, which no step has done yet
            os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
        threading.Thread(target=_end_with_snakemake, args=[first["config"]["snakemake_pid"]], daemon=True).start()
        self._threads, self._keeps_model = first["threads"], first["keeps_model"]
        self._leases, self._gpus = ExitStack(), ""

    def work(self, request: Request) -> int:
        started, name = time.monotonic(), request["name"].replace("/", " ", 1)
        try:
            start_log(request["log"], name)
            self._execute(request)
            release_freed_memory()
            _log_usage(time.monotonic() - started, request["threads"])
        except Exception as error:
            if not os.environ.get(DISPLAY_VARIABLE):  # at once, since Snakemake waits for the other running jobs
                print(f"Error in {name}: {explain(error)}", file=sys.stderr)
            with suppress(OSError):
                log.exception("The job failed.")
                with Path(request["log"]).open("a", encoding="utf-8") as file:
                    file.write(f"{CAUSE_MARK}{explain(error)}\n")
            return 1
        return 0

    def is_wanted(self, idle_seconds: float) -> bool:
        """Two studies on one machine could otherwise each keep a GPU that the other waits for."""
        return idle_seconds < IDLE_SECONDS or (self._keeps_model and not (self._gpus and someone_waits()))

    def _execute(self, request: Request) -> None:
        from anchorprobe.config.options import ComputeOptions
        from anchorprobe.config.paths import StudyPaths, Wildcards
        from anchorprobe.runner.execute import execute
        from anchorprobe.runner.stamps import JobSpec
        from anchorprobe.steps.step import Files, Job, Step

        config, wildcards = request["config"], Wildcards(**request["wildcards"])
        step: Step = pkgutil.resolve_name(request["class"]).model_validate(request["fields"])
        if request["threads"] != self._threads:
            import torch

            torch.set_num_threads(request["threads"])
            self._threads = request["threads"]
        inputs = Files.of(request["inputs"], lambda path: request["shared"].get(path, path))
        outputs = Files.of(request["outputs"])
        spec = JobSpec(request["name"], wildcards, step, inputs, outputs, list(map(Path, request["ancient"])))
        paths, compute = (
            StudyPaths(Path(config["results_dir"]), inputs=inputs.located),
            ComputeOptions(**config["compute"]),
        )
        shards = replace(step.shards(outputs), pace=request["pace"])
        job = Job(wildcards, paths, compute, shards, config["plugins"], request["room"] and Room(**request["room"]))
        devices = self._leased_gpus(wildcards.model, request["gpus"], request["granted_gpus"], compute.jobs_per_gpu)
        execute(spec, job, devices, {Path(path): name for path, name in request["writers"].items()})

    @contextmanager
    def _leased_gpus(self, model: str, needed: int, granted: int, jobs_per_gpu: int) -> Iterator[None]:
        """Hold `needed` GPUs, and hide all others. CUDA reads its variable once, so it must not have started."""
        if needed and not self._gpus and (problem := gpu_problem("cuda", lambda: "")):  # torch is asked later
            raise AnchorprobeError(problem)
        if needed and not self._gpus and (gpus := visible_gpus()):
            require_gpus(model, needed, min(len(gpus), granted))
            self._gpus = ",".join(gpu.name for gpu in self._leases.enter_context(lease(gpus, needed, jobs_per_gpu)))
        if self._gpus:
            log.info("Leased GPUs: %s", self._gpus)
        os.environ |= {"CUDA_VISIBLE_DEVICES": self._gpus, DEVICE_VARIABLE: "cuda:0" if self._gpus else "cpu"}
        yield


def _log_usage(seconds: float, threads: int) -> None:
    """Snakemake's benchmark files do not see a worker. The peak is that of all of the worker's jobs so far."""
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    usage = f"{FINISHED} seconds=%.1f model_seconds=%.1f fitting_seconds=%.1f threads=%d peak_mb=%.0f"
    log.info(usage, seconds, take_seconds("model"), take_seconds("fitting"), threads, peak_mb)


def _end_with_snakemake(pid: int) -> None:
    """A worker that outlived a killed Snakemake would keep its GPU, and write into the next run."""
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(pid)
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.5)
    os._exit(1)
