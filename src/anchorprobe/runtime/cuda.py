"""Tells a machine that has no GPU from one whose GPU cannot be used, where going on would take many times as long."""

import os
import re
import subprocess
import sys
import warnings
from collections.abc import Callable

from anchorprobe.runtime.gpus import ask_driver, device_files, visible_gpus

# The oldest driver for each of torch 2.13's builds. Cards before Turing have no code in the build for CUDA 13.
CUDA_13_DRIVER, CUDA_12_DRIVER = 580, 525
_NO_CODE = "has no code for"
_INSTALL = "as https://pytorch.org/get-started/locally shows"
_REGARDLESS = (
    "To go on without the GPU, set `compute.device: cpu`, as in `--config 'compute={device: cpu}'`. For a detector or "
    'a notebook, pass device="cpu" or --device cpu.'
)


def torch_failure() -> str:
    """Why this process's torch cannot compute on each visible GPU, or nothing if it can. This starts CUDA."""
    import torch

    build = f"torch {torch.__version__}"
    with warnings.catch_warnings(record=True) as said:  # torch gives the reason only as a warning
        warnings.simplefilter("always")
        available = torch.cuda.is_available()
    if not available and not torch.version.cuda:
        return f"{build} was built without CUDA"
    if not available:
        reason = f" ({str(said[0].message).splitlines()[0][:200]})" if said else ""
        return f"{build}, which is for CUDA {torch.version.cuda}, cannot start it{reason}"
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    for index in range(torch.cuda.device_count()) if built else ():
        card = torch.cuda.get_device_capability(index)
        # Machine code (sm) runs on later cards of its own generation, and PTX (compute) on all later ones.
        if not any((int(x), int(y)) <= card and (kind == "compute" or int(x) == card[0]) for kind, x, y in built):
            return f"{build} {_NO_CODE} {torch.cuda.get_device_name(index)}"
    return ""


def torch_failure_elsewhere() -> str:
    """`torch_failure` in a process of its own, so that this one need not import torch."""
    code = f"from {__name__} import torch_failure; print(torch_failure())"
    done = subprocess.run([sys.executable, "-P", "-c", code], capture_output=True, text=True, errors="replace")
    last = (done.stderr if done.returncode else done.stdout).strip().rpartition("\n")[2]
    return f"torch fails with {last!r}" if done.returncode else last


def gpu_problem(device: str, ask_torch: Callable[[], str] = torch_failure_elsewhere) -> str | None:
    """The cause and the remedies, if `device` stands for this machine's NVIDIA GPUs and they cannot be used."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if not device.startswith(("auto", "cuda")) or (listed is not None and not visible_gpus()):
        return None
    driver = ask_driver()
    if driver.failure:
        cure = (
            "Restart the machine, which loads the updated driver"
            if "mismatch" in driver.failure
            else ("Repair NVIDIA's driver")
        )
        cause = f"nvidia-smi fails with {driver.failure!r}. {cure}. {_suitable_build(driver.version)}"
    elif not (driver.gpus or device_files()):
        return None
    elif failure := ask_torch():
        cause = f"{failure}. {_suitable_build(driver.version, _NO_CODE in failure)}"
    else:
        return None
    return f"This machine's GPU cannot be used: {cause} {_REGARDLESS}"


def _suitable_build(driver: int | None, lacks_code: bool = False) -> str:
    older, newer = "torch's build for CUDA 12.6 (cu126)", "torch's build for CUDA 13.0 (cu130)"
    if lacks_code:
        return f"Cards before Turing need {older}, and Blackwell needs {newer}. Install that, {_INSTALL}."
    if driver is None:
        return f"A driver from {CUDA_13_DRIVER} on suits {newer}, and one from {CUDA_12_DRIVER} on suits {older}."
    if driver < CUDA_12_DRIVER:
        return f"Driver {driver} is too old for any supported torch. Update it to {CUDA_13_DRIVER} or later."
    return f"Driver {driver} suits {newer if driver >= CUDA_13_DRIVER else older}: install that, {_INSTALL}."
