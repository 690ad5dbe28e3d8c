"""The process that Snakemake starts for a job. It hands the job to a worker if it can, and imports little."""

import os
import pkgutil
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from anchorprobe.errors import CAUSE_MARK
from anchorprobe.runner.handover import FOLDER_VARIABLE, Request, hand_over
from anchorprobe.runner.terminal.joblog import DISPLAY_VARIABLE

_WORKER = "anchorprobe.runner.worker:JobWorker"
_KILLED = (
    "The job's process was killed, which most often means that memory ran out. Run fewer jobs at once with "
    "`--resources mem_mb=N`, or lower compute.batch_tokens."
)


def run_step(snakemake: Any) -> NoReturn:
    """`snakemake` is the object that Snakemake hands to a script. The process ends here."""
    step, resources = snakemake.params.step, snakemake.resources
    loads, granted = bool(resources.get("model_worker")), resources.get("gpu", 0)
    request: Request = {
        **{key: getattr(snakemake, key) for key in ("threads", "config")},
        **step,
        "outputs": dict(snakemake.output.items()),
        "log": snakemake.log[0],
        "keeps_model": loads,
        "granted_gpus": granted,
        # Snakemake lowers a job's `gpu` to the limit without a word, so the job is told the true need.
        "gpus": step["model"]["gpus"] if granted else 0,
        "room": step["model"]["room"] if loads else None,
        "pace": step["model"]["pace"] if loads else 1,
    }
    log = os.open(request["log"], os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND, 0o666)
    if os.environ.get(DISPLAY_VARIABLE):  # which reads the log, and has the terminal to itself
        os.dup2(log, 1)
        os.dup2(log, 2)
    os.close(log)

    folder = os.environ.get(FOLDER_VARIABLE)
    if folder and Path(folder).is_dir():
        status = hand_over(Path(folder), _kind(request), request, _WORKER)
    else:
        status = pkgutil.resolve_name(_WORKER)(request).work(request)
    if status is None:
        with suppress(OSError), Path(request["log"]).open("a", encoding="utf-8") as file:
            file.write(f"{CAUSE_MARK}{_KILLED}\n")
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(1 if status is None else status)  # everything is on disk, and tearing torch down takes a second


def model_kind(model: str) -> str:
    """The kind of worker that keeps this model loaded."""
    return f"model {model}"


def _kind(request: Request) -> str:
    """Libraries read their threads, and whether they may use the hub, only when they are imported."""
    if request["keeps_model"]:
        return model_kind(request["wildcards"]["model"])
    return f"{'online' if request['online'] else 'offline'} {request['threads']}"
