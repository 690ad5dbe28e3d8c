"""The command. It imports nothing heavy until it knows what is installed."""

import argparse
import os
import sys

from benchmarks.gpu.installed import ENGINE, missing


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description="Check anchorprobe on this GPU.")
    parser.add_argument("--device", default="auto", choices=["auto", "cpu", "cuda"], help="cuda: fail without a GPU")
    parser.add_argument("--no-study", action="store_true", help="check the engine alone")
    options = parser.parse_args()
    os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}

    lacking = missing()
    advice = f"{sys.executable} lacks {', '.join(lacking.values())}. Install them, or give make another PYTHON."
    if ENGINE & set(lacking):
        sys.exit(f"Error: {advice}")

    from anchorprobe.errors import AnchorprobeError
    from benchmarks.gpu.check import check
    from benchmarks.gpu.study import run_anchorprobe

    if lacking and not options.no_study:
        print(f"{advice}\nOnly the engine is checked.\n")
    try:
        failures = check(options.device, None if lacking or options.no_study else run_anchorprobe)
    except AnchorprobeError as error:
        sys.exit(f"Error: {error}")
    if lacking and not options.no_study:
        failures.append(f"The study did not run. {advice}")
    if failures:
        sys.exit("\nFAILED\n" + "\n".join(f"- {failure}" for failure in failures))
    print("\nPassed.")


if __name__ == "__main__":
    main()
