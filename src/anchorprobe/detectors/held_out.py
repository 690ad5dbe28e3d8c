"""The scores that a detector keeps of held-out answers, which no fit has seen. `threshold` rests on them."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from anchorprobe.detectors.decision import Threshold, candidates, find_threshold, risk_bounds
from anchorprobe.detectors.method import Weights
from anchorprobe.detectors.scores import calibrated, fit_calibration
from anchorprobe.errors import AnchorprobeError
from anchorprobe.runtime.storage import digest

FEWEST_ROWS, FEWEST_PER_CLASS = 50, 5  # of a user's own
FITTED_SHARE = 1 / 3


def calibration_of(
    name: str, scores: Tensor, wrong: Tensor, fitted: Tensor, held_out: Tensor, groups: pd.Series, familiar: Tensor
) -> Weights:
    """A method's calibration and candidate cut-offs from the rows `fitted`, and the scores of those `held_out`.

    All arguments but the name are of all rows. `familiar` is what the detector's ground says of them.
    """
    calibration = fit_calibration(scores[fitted], wrong[fitted])
    cutoffs = torch.from_numpy(candidates(calibrated(scores[fitted], calibration).numpy()))
    kept = torch.stack([calibrated(scores[held_out], calibration), wrong[held_out].double()])
    numbers = torch.from_numpy(pd.factorize(groups[held_out.numpy()])[0])
    found = {"calibration": calibration, "cutoffs": cutoffs, "held_out": kept, "held_out_groups": numbers}
    found["held_out_familiar"] = familiar[held_out]
    return {f"{name}.{part}": tensor for part, tensor in found.items()}


def held_out_scores(name: str, weights: Weights) -> tuple[np.ndarray, np.ndarray]:
    """P(wrong) of the held-out answers, and whether they are wrong."""
    if f"{name}.held_out" not in weights:
        raise AnchorprobeError(
            "This detector was saved without held-out scores. Run its study again, or give a "
            "few hundred labelled answers to `calibrate`."
        )
    p, wrong = weights[f"{name}.held_out"].numpy()
    return p, wrong > 0


def can_promise(name: str, weights: Weights) -> bool:
    """Whether the method was saved with a ground, and so with its held-out answers' groups, which came earlier."""
    return f"{name}.held_out_familiar" in weights


def require_promise(name: str, weights: Weights) -> None:
    if not can_promise(name, weights):
        raise AnchorprobeError(
            "This detector can promise no risk. It was saved without the means to tell a row that is unlike its "
            "training rows, and on such rows the true risk can be several times the promised one. Its scores are not "
            "affected. Run its study again, or give a few hundred labelled answers to `calibrate`."
        )


def held_out_groups(name: str, weights: Weights) -> np.ndarray:
    """A number for each held-out answer's group."""
    require_promise(name, weights)
    return weights[f"{name}.held_out_groups"].numpy()


def threshold_of(name: str, weights: Weights, risk: float, confidence: float) -> Threshold:
    cutoffs, p, wrong, groups = _promised_on(name, weights)
    return find_threshold(cutoffs, p, wrong, risk, confidence, groups)


def lowest_risk(name: str, weights: Weights, confidence: float) -> float:
    """The least that `threshold_of` can promise."""
    cutoffs, p, wrong, groups = _promised_on(name, weights)
    return float(risk_bounds(cutoffs, p, wrong, confidence, groups).min())


def _promised_on(name: str, weights: Weights) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The candidate cut-offs and the held-out answers. An unfamiliar one is over every cut-off, as it is in use."""
    (p, wrong), groups = held_out_scores(name, weights), held_out_groups(name, weights)
    familiar = weights[f"{name}.held_out_familiar"].numpy()
    return weights[f"{name}.cutoffs"].numpy(), np.where(familiar, p, np.inf), wrong, groups


def fitted_rows(groups: pd.Series, wrong: Tensor) -> Tensor:
    """Which of a user's rows fit the calibration. The others are held out. A group stays together."""
    fitted = torch.tensor(
        [int(digest("calibrate", one)[:8], 16) / 16**8 < FITTED_SHARE for one in groups], dtype=torch.bool
    )
    if len(wrong) < FEWEST_ROWS or min(wrong[fitted].sum(), (~wrong[fitted]).sum()) < FEWEST_PER_CLASS:
        raise AnchorprobeError(
            f"Of these answers {int((~wrong).sum())} right and {int(wrong.sum())} wrong ones can be scored, which is "
            "too few to calibrate on. Give a few hundred, with at least 30 of each kind."
        )
    return fitted
