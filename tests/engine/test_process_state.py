"""The library leaves its user's process as it was. Run as a script, this file is that process."""

import json
import logging
import os
import platform
import random
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch

STORED = Path(__file__).parents[1] / "stored" / "detector-1"


def state():
    backends = torch.backends
    return {
        "environment": dict(os.environ),
        "threads": (torch.get_num_threads(), torch.get_num_interop_threads()),
        "torch's generator": torch.get_rng_state().tolist(),
        "numpy's generator": np.random.get_state()[1].tolist(),
        "Python's generator": random.getstate(),
        "defaults": (torch.get_default_dtype(), torch.get_default_device(), torch.is_grad_enabled()),
        "precision": (torch.get_float32_matmul_precision(), backends.cuda.matmul.fp32_precision),
        "attention": (backends.cuda.cudnn_sdp_enabled(), backends.cuda.flash_sdp_enabled()),
        "kernels": (backends.mkldnn.enabled, backends.cudnn.benchmark, torch.are_deterministic_algorithms_enabled()),
        "logging": (logging.root.level, list(logging.root.handlers)),
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
    }


def main():
    # What transformers and its dependencies do when they are imported is theirs.
    import transformers.models.llama.modeling_llama  # noqa: F401

    changed, called = [], []
    sys.addaudithook(lambda event, details: called.append(details[1]) if event == "ctypes.dlsym" else None)
    torch.set_float32_matmul_precision("high")
    before = state()

    def note(step):
        changed.extend(f"{step}: {name}" for name, value in state().items() if value != before[name])
        changed.extend(f"{step}: malloc" for name in called if name == "mallopt")

    from anchorprobe import Detector, Engine, Trace
    from anchorprobe.engine.model.loading import load_model
    from anchorprobe.runtime.memory import keep_freed_memory

    note("import")
    Engine(load_model(STORED / "model", "float32", "cpu")).read([Trace([1, 5, 6], [2], [1])], ["mlp"])
    note("Engine")
    Detector.load(STORED, STORED / "model").score("What is the colour of Badania?")
    note("Detector")
    keep_freed_memory()
    note("on request")
    print(json.dumps(changed))


def test_nothing_changes_but_what_is_asked_for(monkeypatch):
    monkeypatch.delenv("THP_MEM_ALLOC_ENABLE", raising=False)  # which the request sets
    monkeypatch.delenv("OMP_NUM_THREADS")  # or a change to one thread would not show
    done = subprocess.run([sys.executable, __file__], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    malloc = ["on request: malloc"] if platform.libc_ver()[0] == "glibc" else []
    assert json.loads(done.stdout) == ["on request: environment", *malloc]


if __name__ == "__main__":
    main()
