"""How much of the time a card computes, as its driver tells."""

import os
import shutil
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from anchorprobe.runtime.gpus import visible_gpus


@contextmanager
def sampling_utilisation() -> Iterator[list[int]]:
    """Yield a list that gains the first GPU's utilisation in percent, five times a second during the block."""
    found: list[int] = []
    if not (shutil.which("nvidia-smi") and (gpus := visible_gpus())):
        yield found
        return
    query = ["nvidia-smi", f"--id={gpus[0].key}", "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits"]
    ours, theirs = os.openpty()  # into a file or a pipe, a program may hold its lines back

    def read() -> None:
        with suppress(OSError), os.fdopen(ours) as lines:  # Linux ends a terminal with an error
            for line in lines:
                if line.strip().isdigit():  # a MIG device says [N/A]
                    found.append(int(line))

    with subprocess.Popen([*query, "--loop-ms=200"], stdout=theirs) as sampler:
        os.close(theirs)
        threading.Thread(target=read, daemon=True).start()
        try:
            yield found
        finally:
            sampler.terminate()


def busy_share(utilisation: list[int]) -> str:
    return f"{sum(utilisation) / len(utilisation):.0f}%" if utilisation else "not known"
