"""The part `engine`: whether the engine and the probes are right on this device, and how fast the engine is.

Each model has random weights, and fewer layers on a card with less than 55 GB free. The token tree, the plain backend
and offloaded weights are compared with the literal procedure, and each relative error is printed beside its limit.
agreement.py and probes.py give the reasons for the limits, and speed.py explains the timings.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path

import torch

from anchorprobe.engine.model.loading import resolve_dtype
from benchmarks.gpu.agreement import Comparison, compare, float32_product
from benchmarks.gpu.engines import BACKENDS, offloaded
from benchmarks.gpu.installed import missing
from benchmarks.gpu.models import SHAPES, build
from benchmarks.gpu.record import Record
from benchmarks.gpu.speed import measure


def check_engine(device: str, record: Record, scratch: Path, names: Sequence[str] = tuple(SHAPES)) -> None:
    """Every kind of check is made on the first model, in case the time does not allow the others."""
    dtypes = list(dict.fromkeys(["float32", resolve_dtype("auto", device) if device == "cuda" else "bfloat16"]))
    with record.section("Products in float32"):
        _show(record, "float32", [float32_product(device)])
    with record.section("Probes: against those fitted on the CPU"):
        _probes(device, record)
    for name in names:
        with record.section(f"{name}: against the literal procedure"):
            _agreement(name, device, dtypes, record)
        with record.section(f"{name}: speed and memory"):
            _speed(name, device, record, scratch)
        if name == names[0]:
            with record.section(f"{name}, offloaded: against the literal procedure"):
                _offloaded(name, device, dtypes, record, scratch)


# Each section is a function, so that its model is freed before the next one is built.


def _probes(device: str, record: Record) -> None:
    from benchmarks.gpu.probes import LIMITS, compare_probes  # these need more than the engine does

    for recipe in LIMITS:
        comparison, seconds = compare_probes(recipe, device)
        _show(record, "Probes", [comparison])
        record.figure(f"recipe {recipe}, seconds", f"{seconds[0]:.2f} on {device}, {seconds[1]:.2f} on the CPU")


def _agreement(name: str, device: str, dtypes: list[str], record: Record) -> None:
    model = build(name, torch.float32, device)
    record.figure("layers", f"{model.config.num_hidden_layers} of {SHAPES[name]['num_hidden_layers']}")
    _show(record, name, compare(model, dtypes, BACKENDS))


def _offloaded(name: str, device: str, dtypes: list[str], record: Record, scratch: Path) -> None:
    model, engine = offloaded(name, device, scratch / "offloaded")
    _show(record, name, compare(model, dtypes, {"offloaded": engine}))


def _speed(name: str, device: str, record: Record, scratch: Path) -> None:
    dtype = resolve_dtype("auto", device)
    model = build(name, getattr(torch, dtype), device)
    record.figure("layers", f"{model.config.num_hidden_layers} of {SHAPES[name]['num_hidden_layers']}, in {dtype}")
    _show(record, name, [measure(model, record.figure)])
    if not missing():
        from benchmarks.gpu.planned import planned_gb

        record.figure("plan's estimate, GB", planned_gb(model, scratch))


def _show(record: Record, subject: str, comparisons: Iterable[Comparison]) -> None:
    for one in comparisons:
        label, figures = f"{one.dtype}, {one.quantity}", f"error {one.error:.1e}, limit {one.limit:.1e}"
        record.figure(label, f"{figures}  {'ok' if one.agrees else 'DISAGREES'}")
        if not one.agrees:
            record.fail(f"{subject}, {label}: {figures}")
