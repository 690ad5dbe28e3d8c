"""Fits probes where a job would, and compares their held-out logits with those of the same fit on the CPU."""

import os
import time
from unittest.mock import patch

import torch
from torch import Tensor

from anchorprobe.probes.family import built_in_families
from anchorprobe.probes.fit import fit_by_recipe
from anchorprobe.runtime.fitting import DEVICE_VARIABLE, on_device
from benchmarks.gpu.agreement import Comparison, relative_error

SIZES = {"cuda": (8, 1000, 4096), "cpu": (2, 100, 160)}  # layers, training rows, width
# Both solvers stop near the optimum, at a step that rounding can decide. Two fits on a CPU, with the rows in
# opposite orders, differed by at most 0.0013 and 0.013 over seven seeds.
LIMITS = {"tuned": 0.01, "plain": 0.05}


def compare_probes(recipe: str, device: str) -> tuple[Comparison, tuple[float, float]]:
    """The comparison, and the seconds on `device` and on the CPU.

    The CPU gets the rows in reverse, so that the two fits round differently on any machine.
    """
    features, labels, held_out = _made_up_activations(*SIZES[device])
    _logits(recipe, device, features[:1], labels, held_out[:1])  # the first use of a card's libraries loads them
    found, seconds = _logits(recipe, device, features, labels, held_out)
    expected, on_cpu = _logits(recipe, "cpu", features.flip(1), labels.flip(0), held_out)
    error = relative_error(found, expected)
    return Comparison("float32", f"recipe {recipe}", error, LIMITS[recipe]), (seconds, on_cpu)


def _logits(recipe: str, device: str, features: Tensor, labels: Tensor, held_out: Tensor) -> tuple[Tensor, float]:
    """[layers · penalties, rows], and the seconds of the fit."""
    used = []

    def fit(features: Tensor, labels: Tensor) -> Tensor:
        used.append(features.device.type)
        return fit_by_recipe(features, labels[None], built_in_families()[recipe].fitting())[:, 0]

    with patch.dict(os.environ, {DEVICE_VARIABLE: "cuda:0" if device == "cuda" else device}):
        started = time.perf_counter()
        readouts = on_device(fit, features, labels).double()
        seconds = time.perf_counter() - started
    if used != [device]:
        raise RuntimeError(f"The probes were to be fitted on {device}, and were fitted on {used[-1]}.")
    return (readouts[..., :-1] @ held_out.double().mT + readouts[..., -1:]).flatten(0, 1), seconds


def _made_up_activations(layers: int, rows: int, width: int) -> tuple[Tensor, Tensor, Tensor]:
    """Training rows, their labels, and as many held-out rows. Like real features, they differ in mean and scale."""
    torch.manual_seed(0)
    labels, (mean, signal, scale) = torch.rand(2 * rows) < 0.4, torch.randn(3, layers, 1, width)
    features = torch.randn(layers, 2 * rows, width) + labels[:, None] * signal * 3 / width**0.5
    features = ((features + mean) * (scale / 2).exp() / 10).bfloat16()
    return features[:, :rows], labels[:rows], features[:, rows:]
