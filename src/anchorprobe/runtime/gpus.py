"""Gives each job GPUs of its own. Snakemake's `gpu` resource only counts them."""

import os
import platform
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import product
from pathlib import Path

from filelock import FileLock, Timeout

from anchorprobe.errors import AnchorprobeError
from anchorprobe.runtime.progress import progress
from anchorprobe.runtime.storage import digest


@dataclass(frozen=True)
class Gpu:
    name: str  # as CUDA_VISIBLE_DEVICES takes it
    key: str  # the same for one device under any name
    memory_gb: float | None = None
    bfloat16: bool = True  # as torch decides it: from compute capability 8 on


@dataclass(frozen=True)
class Driver:
    """What nvidia-smi says. Where there is no such program, it says nothing."""

    gpus: tuple[Gpu, ...] = ()
    version: int | None = None  # the major one, such as 580
    failure: str = ""


def visible_gpus() -> list[Gpu]:
    """The GPUs that this process may use. CUDA is not started, since it reads its variable only once."""
    installed = installed_gpus()
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is None:
        return list(installed) or [Gpu(str(index), str(index)) for index in range(len(device_files()))]
    found: dict[str, Gpu] = {}
    for name in map(str.strip, listed.split(",")):
        same = [gpu for index, gpu in enumerate(installed) if name == str(index) or gpu.key.startswith(name)]
        known = len(same) == 1 or not installed or name.startswith("MIG-")
        if not (known and re.fullmatch(r"\d+|(GPU|MIG)-\S+", name)):
            break  # CUDA, too, ignores all that follows an invalid entry
        gpu = replace(same[0], name=name) if same else Gpu(name, name)
        found.setdefault(gpu.key, gpu)
    return list(found.values())


def mps_has_bfloat16() -> bool:
    """Whether this is a Mac on whose GPU torch computes in bfloat16. It is told without importing torch."""
    release, _, machine = platform.mac_ver()
    return machine == "arm64" and int(release.partition(".")[0] or 0) >= 14


def device_files() -> list[Path]:
    """One for each GPU that the driver offers. They tell of GPUs where nvidia-smi is missing."""
    return [] if shutil.which("nvidia-smi") else list(Path("/dev").glob("nvidia[0-9]*"))


def installed_gpus() -> tuple[Gpu, ...]:
    return ask_driver().gpus


@cache
def ask_driver() -> Driver:
    query = ["nvidia-smi", "--query-gpu=uuid,memory.total,driver_version,compute_cap", "--format=csv,noheader,nounits"]
    try:
        done = subprocess.run(query, capture_output=True, text=True, errors="replace", timeout=60)
    except FileNotFoundError:
        return Driver()
    except (OSError, subprocess.TimeoutExpired) as error:
        return Driver(failure=str(error))
    said = " ".join(f"{done.stdout} {done.stderr}".split())
    version = re.search(r"(?:, |version: )(\d{3})\.\d+", said)
    major = int(version[1]) if version else None
    if done.returncode:
        failure = "" if "No devices were found" in said else said[:300] or f"exit status {done.returncode}"
        return Driver((), major, failure)
    rows = re.findall(r"^(GPU-\S+), *(\d*)(?:[^,\n]*,[^,\n]*, *(\d+)\.)?", done.stdout, re.MULTILINE)
    gpus = tuple(
        Gpu(uuid, uuid, int(mib) * 2**20 / 1e9 if mib else None, int(cap or 8) >= 8) for uuid, mib, cap in rows
    )
    return Driver(gpus, major)


def require_gpus(model: str, needed: int, available: int) -> None:
    if needed > available:
        raise AnchorprobeError(
            f"The model {model} needs {needed} GPUs, and this run has {available}. Offer more through "
            f"CUDA_VISIBLE_DEVICES and `--resources gpu=N`, or let it run on fewer: leave models.{model}.gpus unset "
            f"and models.{model}.offload at auto. A quantised model cannot be offloaded."
        )


@contextmanager
def lease(gpus: Sequence[Gpu], count: int, jobs_per_gpu: int = 1) -> Iterator[list[Gpu]]:
    """Wait for `count` of the GPUs. The leases are file locks, which the system frees when a job is killed."""
    if count > len(gpus):
        raise ValueError(f"Cannot lease {count} of {len(gpus)} GPUs.")
    with ExitStack() as held:
        if (taken := _take(gpus, count, jobs_per_gpu, held)) is None:
            progress.info("waiting for %d free GPU(s)", count)
        while taken is None:
            (_lock_folder() / "waiting").touch()
            time.sleep(0.5)
            taken = _take(gpus, count, jobs_per_gpu, held)
        yield taken


def someone_waits() -> bool:
    """Whether a job of any of the user's studies is waiting for a lease."""
    sign = _lock_folder() / "waiting"
    return sign.exists() and time.time() - sign.stat().st_mtime < 2


def _lock_folder() -> Path:
    folder = Path(tempfile.gettempdir(), f"anchorprobe-gpus-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    return folder


def _take(gpus: Sequence[Gpu], count: int, jobs_per_gpu: int, held: ExitStack) -> list[Gpu] | None:
    """Lock `count` GPUs into `held`, or none: two jobs that each kept a part would wait for one another forever."""
    folder = _lock_folder()
    # SLURM has already kept jobs apart, and each of them may call its own GPU "0".
    scope = os.environ.get("SLURM_JOB_ID")
    taken: list[Gpu] = []
    with FileLock(folder / "choosing.lock"):
        for slot, gpu in product(range(jobs_per_gpu), gpus):
            if len(taken) < count and gpu not in taken:
                with suppress(Timeout):
                    held.enter_context(FileLock(folder / f"{digest(scope, gpu.key, slot)[:16]}.lock", timeout=0))
                    taken.append(gpu)
        if len(taken) == count:
            return taken
        held.close()
    return None
