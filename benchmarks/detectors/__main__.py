"""Measures the detectors of a finished study on the CPU, and prints each part as a Markdown table."""

import argparse
import importlib
import os
from pathlib import Path

from benchmarks.printing import print_table

PARTS = ["watch", "reader", "cost", "polygraph", "promise", "claims", "ground", "threads"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.detectors", description=__doc__)
    parser.add_argument("results", type=Path, help="the study's results_dir")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--model", help="its name in the study (default: the first)")
    options = parser.parse_args()
    os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"

    from benchmarks.detectors.finished import Finished

    study = Finished(options.results, options.model)
    for part in options.only:
        print_table(part, importlib.import_module(f"benchmarks.detectors.{part}").measure(study))


main()
