"""Runs the parts of the check in order, and prints each result as soon as it has it."""

import tempfile
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch
import transformers

from anchorprobe.engine.model.loading import choose_device, resolve_dtype
from anchorprobe.errors import AnchorprobeError
from benchmarks.gpu.agreement import Comparison, compare, float32_product
from benchmarks.gpu.busy import sampling_utilisation
from benchmarks.gpu.models import SHAPES, build, release_memory
from benchmarks.gpu.planned import planned_gb
from benchmarks.gpu.speed import measure
from benchmarks.gpu.study import RunStudy, check_study


def check(device: str, run_study: RunStudy | None, names: Sequence[str] = tuple(SHAPES)) -> list[str]:
    """Check the models in `names` and, given `run_study`, a whole study. Return the failures."""
    if device == "cuda" and not torch.cuda.is_available():
        raise AnchorprobeError(f"torch {torch.__version__} finds no GPU. Check torch's build and the driver.")
    device = "cuda" if choose_device(device) == "cuda" else "cpu"
    where = torch.cuda.get_device_name() if device == "cuda" else "NO GPU: tiny models on the CPU"
    print(f"{where}; torch {torch.__version__}, transformers {transformers.__version__}")
    failures: list[str] = []
    with _part("float32", failures):
        failures += _show(float32_product(device), "float32")
    for name in names:
        with _part(f"{name}: against the literal procedure", failures):
            failures += _agreement(name, device)
        with _part(f"{name}: speed and memory", failures):
            failures += _speed(name, device)
    if run_study:
        with _part("A whole study", failures), tempfile.TemporaryDirectory() as folder:
            release_memory()
            with sampling_utilisation() as busy:
                failure = check_study(Path(folder), device, run_study)
            _line("the card was busy", f"{sum(busy) / len(busy):.0f}% of the time" if busy else "not known")
            _line("ran to its report", "NO" if failure else "yes")
            failures += [failure] if failure else []
    return failures


def _agreement(name: str, device: str) -> list[str]:
    model = build(name, torch.float32, device)
    _line("layers", f"{model.config.num_hidden_layers} of {SHAPES[name]['num_hidden_layers']}")
    dtypes = ["float32", "bfloat16"]
    if device == "cuda" and resolve_dtype("auto", device) != "bfloat16":
        _line(dtypes.pop(), "not on this card")
    return [failure for comparison in compare(model, dtypes) for failure in _show(comparison, name)]


def _speed(name: str, device: str) -> list[str]:
    dtype = resolve_dtype("auto", device)
    model = build(name, getattr(torch, dtype), device)
    _line("layers", f"{model.config.num_hidden_layers} of {SHAPES[name]['num_hidden_layers']}, in {dtype}")
    figures, comparison = measure(model)
    for label, figure in (figures | {"plan's estimate, GB": planned_gb(model)}).items():
        _line(label, figure)
    return _show(comparison, name)


def _show(comparison: Comparison, name: str) -> list[str]:
    label = f"{comparison.dtype}, {comparison.quantity}"
    figures = f"error {comparison.error:.1e}, limit {comparison.limit:.1e}"
    _line(label, f"{figures}  {'ok' if comparison.agrees else 'DISAGREES'}")
    return [] if comparison.agrees else [f"{name}, {label}: {figures}"]


def _line(label: str, value: str) -> None:
    print(f"  {label:<36}{value}", flush=True)


@contextmanager
def _part(title: str, failures: list[str]) -> Iterator[None]:
    """An error is one more failure. The other parts still run, since time on a GPU is scarce."""
    print(f"\n{title}", flush=True)
    started = time.perf_counter()
    try:
        yield
    except Exception as error:
        traceback.print_exc()
        failures.append(f"{title}: {type(error).__name__}: {error}")
    _line("took", f"{time.perf_counter() - started:.0f} s")
