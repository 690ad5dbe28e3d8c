"""How much of the time a card computes, as its driver tells."""

import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from anchorprobe.runtime.gpus import visible_gpus


@contextmanager
def sampling_utilisation() -> Iterator[list[int]]:
    """Yield a list that, after the block, has the first GPU's utilisation in percent, five times a second."""
    found: list[int] = []
    if not (shutil.which("nvidia-smi") and (gpus := visible_gpus())):
        yield found
        return
    query = ["nvidia-smi", f"--id={gpus[0].key}", "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits"]
    with tempfile.TemporaryFile("w+") as file, subprocess.Popen([*query, "--loop-ms=200"], stdout=file) as sampler:
        try:
            yield found
        finally:
            sampler.terminate()
            sampler.wait()
        file.seek(0)
        found += map(int, re.findall(r"^ *(\d+) *$", file.read(), re.MULTILINE))  # a MIG device says [N/A]
