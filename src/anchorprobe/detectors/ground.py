"""A detector's ground: the rows that it was fitted on, summed up so that it can tell a row that is unlike them.

Rows are given as named views, such as some layers at the prompt's last token. In each view, a row's distance is that of
its standardised numbers from the fitted rows' first principal components. Other rows, which no fit has seen, set a
limit for each view, and a row that is past any limit is unfamiliar.
"""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from anchorprobe.detectors.method import Weights
from anchorprobe.runtime.precision import full_float32

Views = dict[str, Tensor]  # each is [rows, layers, width]

FALSE_ALARMS = 0.02  # of all views together
COMPONENTS = 32  # at most; they take 64 bytes for each number of a view
MOST_ROWS = 1000  # that are fitted, or measured at once
NOISE = 0.02  # of a layer's activations, which another precision or device may bring
SLACK = 1.001  # so that rounding puts no row past a limit that it equals, as a length may


def fit_ground(views: Views, fitted: Tensor, held_out: Tensor) -> Weights:
    """The ground of the rows that `fitted` marks, with limits from those `held_out`. It needs no labels."""
    places = fitted.nonzero()[:, 0]
    places = places[torch.linspace(0, len(places) - 1, min(len(places), MOST_ROWS)).round().long()]
    weights: Weights = {}
    for name, view in views.items():
        weights |= {f"ground.{name}.{part}": tensor for part, tensor in _fit(view[places].float()).items()}
        distances = _distances(weights, name, view[held_out]).numpy()
        # By Weibull's rule a new row is past a quantile as often as its level says, also where the rows are few.
        limit = np.quantile(distances, 1 - FALSE_ALARMS / len(views), method="weibull")
        weights[f"ground.{name}.limit"] = torch.tensor(SLACK * float(limit))
    return weights


def is_familiar(weights: Weights, views: Views) -> Tensor:
    """[rows]: whether each is within the limits of all views. To a detector without a ground, every row is."""
    familiar = torch.ones(len(next(iter(views.values()))), dtype=torch.bool)
    for name, view in views.items():
        if (limit := weights.get(f"ground.{name}.limit")) is not None:
            familiar &= _distances(weights, name, view) <= limit
    return familiar


def lengths(samples: pd.DataFrame) -> Views:
    """The logarithms of how many tokens each sample's prompt and reply have, as two views."""
    counts = {
        "prompt_length": samples.prompt_length,
        "reply_length": samples.input_ids.map(len) - samples.prompt_length,
    }
    return {name: torch.tensor(own.tolist()).log1p()[:, None, None] for name, own in counts.items()}


def _fit(rows: Tensor) -> Weights:
    centre = rows.mean(0)
    spread = (rows.var(0, correction=0) + NOISE**2 * rows.square().mean((0, 2))[:, None]).sqrt().clamp(min=1e-12)
    standard = ((rows - centre) / spread).flatten(1)
    count = min(COMPONENTS, min(standard.shape) // 4)  # with more, they would hold single rows
    with full_float32():
        mixtures = torch.linalg.eigh(standard @ standard.T).eigenvectors.flip(1)[:, :count]
        components = torch.nn.functional.normalize(mixtures.T @ standard)
    return {"centre": centre, "spread": spread, "components": components.half()}


def _distances(weights: Weights, name: str, view: Tensor) -> Tensor:
    centre, spread, components = (
        weights[f"ground.{name}.{part}"].float() for part in ("centre", "spread", "components")
    )
    standard = (((rows - centre) / spread).flatten(1) for rows in view.split(MOST_ROWS))
    with full_float32():
        return torch.cat([(rows - rows @ components.T @ components).norm(dim=1) for rows in standard])
