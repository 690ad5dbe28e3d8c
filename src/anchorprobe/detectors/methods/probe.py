"""The plain probe, which every other method is compared with."""

from __future__ import annotations

from typing import TYPE_CHECKING

from anchorprobe.detectors.method import Fitted, Method, Weights

if TYPE_CHECKING:
    from torch import Tensor

    from anchorprobe.detectors.inputs import Inputs
    from anchorprobe.detectors.training.data import Training


def fit(training: Training) -> Fitted:
    return Fitted({"probe": training.run.readout})


def score(weights: Weights, inputs: Inputs) -> Tensor:
    return inputs.logits(weights["probe"])


METHOD = Method(
    name="probe",
    title="Probe",
    order=50,
    fit=fit,
    score=score,
    description="The probe at the first site and token, and the best validation layer.",
)
