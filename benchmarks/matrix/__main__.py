"""Times every public call and command beside the plain way, in CPU time on one thread, and prints a Markdown table."""

import argparse
import importlib
import os
from importlib.metadata import version
from pathlib import Path

from benchmarks.printing import print_table

PARTS = {
    **dict.fromkeys(["reading", "every_token", "generating", "plain_backend"], "engine"),
    "detector": "detector",
    **dict.fromkeys(["probes", "results"], "analysis"),
    "commands": "commands",
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.matrix", description=__doc__)
    demo = Path("results/runs/smollm2-135m/cities")
    parser.add_argument("run", type=Path, nargs="?", default=demo, help="with a detector (default: the demo's)")
    parser.add_argument("--questions", type=Path, help="a file of questions (default: the embedded countries)")
    parser.add_argument("--answers", type=Path, help="JSON Lines of question, context and response (default: made up)")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    options = parser.parse_args()
    os.environ |= {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "OMP_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}

    from benchmarks.matrix.cell import matmul_rate
    from benchmarks.matrix.given import Given

    given = Given(options.run, options.questions, options.answers)
    libraries = ", ".join(f"{name} {version(name)}" for name in ("torch", "transformers", "scikit-learn"))
    print(f"{given.checkpoint.id}; {libraries}; the limit is {matmul_rate() / 1e9:.0f} GFLOP/s")
    for part in options.only:
        cells = getattr(importlib.import_module(f"benchmarks.matrix.{PARTS[part]}"), part)(given)
        print_table(part, [cell.measure() for cell in cells])


if __name__ == "__main__":
    main()
