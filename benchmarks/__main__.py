"""Runs the benchmarks beyond `benchmarks.matrix` on the CPU: against nnsight, of memory, and of whole studies."""

import argparse
import importlib
import os
import platform
from importlib.metadata import version
from pathlib import Path

from benchmarks.printing import print_table

PARTS = ["knockout", "windows", "patching", "heads", "memory", "passages", "study"]
PARTS += ["offload.speed", "offload.memory", "offload.reads", "dry_run"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M", help="a model with Llama's module names")
    parser.add_argument("--questions", type=Path, help="a file of questions (default: the embedded cities)")
    options = parser.parse_args()
    os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"

    from benchmarks.workload import Workload

    workload = Workload(options.model, options.questions or "cities")
    libraries = ", ".join(f"{name} {version(name)}" for name in ("torch", "transformers", "nnsight", "scikit-learn"))
    print(f"{options.model} on {workload.source}; {os.cpu_count()} {platform.machine()} cores; {libraries}")
    for part in options.only:
        print_table(part, importlib.import_module(f"benchmarks.{part}").measure(workload))


if __name__ == "__main__":
    main()
