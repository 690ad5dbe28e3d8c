"""The command. It imports nothing heavy, and gives each part a process of its own."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from benchmarks.gpu.installed import ENGINE, missing
from benchmarks.gpu.record import Record

USUAL_PARTS = ["engine", "figure", "profile"]
PARTS = [*USUAL_PARTS, "experiments"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description="Check anchorprobe on this GPU.")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=USUAL_PARTS, help="default: the first three")
    parser.add_argument("--device", default="auto", choices=["auto", "cpu", "cuda"], help="cuda: fail without a GPU")
    parser.add_argument("--out", type=Path, default=Path("results/gpu-check"), help="the folder for the figures")
    parser.add_argument("--minutes", type=float, default=8, help="the most that each part may take")
    options = parser.parse_args()
    os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}

    lacking = missing()
    advice = f"{sys.executable} lacks {', '.join(lacking.values())}. Install them, or give make another PYTHON."
    if ENGINE & set(lacking):
        sys.exit(f"Error: {advice}")

    from benchmarks.gpu.bounded import run_within

    failures = []
    for part in options.only:
        record = Record.new(options.out.absolute() / f"{part}.txt")
        if lacking and part != "engine":
            record.fail(advice)
        else:
            with tempfile.TemporaryDirectory() as scratch:
                command = [sys.executable, "-m", "benchmarks.gpu.parts", part, options.device, record.path, scratch]
                status = run_within(command, 60 * options.minutes)
            if status is None:
                record.fail(f"It was stopped, to end within {options.minutes:g} minutes.")
            elif status:
                record.fail(f"Its process ended with status {status}.")
        failures += [f"- {part}: {failure}" for failure in record.failures]
        record.say("\nThis part failed.\n" if record.failures else "\nThis part passed.\n")
    print(f"The figures are in {options.out}.")
    if failures:
        sys.exit("\n".join(["FAILED", *failures]))


if __name__ == "__main__":
    main()
