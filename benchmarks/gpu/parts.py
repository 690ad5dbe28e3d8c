"""The process of one part: `python -m benchmarks.gpu.parts PART DEVICE FILE SCRATCH`."""

import pkgutil
import sys
from pathlib import Path

import torch
import transformers

from anchorprobe.engine.model.loading import choose_device
from anchorprobe.errors import AnchorprobeError
from benchmarks.gpu.record import Record

# By name, since the engine's part must run where the workflow's dependencies are missing.
CHECKS = {
    "engine": "engine:check_engine",
    "figure": "study:check_figure",
    "profile": "profile:check_profile",
    "experiments": "study:check_experiments",
}


def run_part(part: str, device: str, record: Record, scratch: Path) -> None:
    try:
        if device == "cuda" and not torch.cuda.is_available():
            raise AnchorprobeError(f"torch {torch.__version__} finds no GPU. Check torch's build and the driver.")
        device = "cuda" if choose_device(device) == "cuda" else "cpu"
    except AnchorprobeError as error:
        record.fail(str(error))
        return
    where = torch.cuda.get_device_name() if device == "cuda" else "NO GPU: tiny models on the CPU"
    record.say(f"Part {part}. {where}; torch {torch.__version__}, transformers {transformers.__version__}")
    pkgutil.resolve_name(f"benchmarks.gpu.{CHECKS[part]}")(device, record, scratch)


if __name__ == "__main__":
    run_part(sys.argv[1], sys.argv[2], Record(Path(sys.argv[3])), Path(sys.argv[4]))
