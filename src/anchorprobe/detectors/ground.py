"""A detector's ground: the rows that it was fitted on, summed up so that it can tell a row that is unlike them.

Rows are given as named views, such as all layers at the prompt's last token. In each layer, a row has a distance from
the first principal components of the fitted rows' standardised numbers. Another kind of question may show in a few
layers only, so a view goes by the layer in which the row stands out most. Rows that no fit has seen set a limit for
each view, and a row that is past any limit is unfamiliar.
"""

import json

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from anchorprobe.probes.family import Weights
from anchorprobe.runtime.precision import full_float32
from anchorprobe.runtime.storage import digest

Views = dict[str, Tensor]  # each is [rows, layers, width]

FALSE_ALARMS = 0.02  # of all views together
WIDTH = 256  # the most numbers that are read of a layer, in any model. Stored grounds rest on it
COMPONENTS = 64  # at most, in each layer
MOST_ROWS = 2000  # that are fitted, or measured at once
NOISE = 0.02  # of a layer's activations, which another precision or device may bring
NEAREST, SLACK = 0.1, 0.01  # so that rounding tells no equal rows apart, nor puts one past a limit that it equals


def fit_ground(views: Views, fitted: Tensor, held_out: Tensor) -> Weights:
    """The ground of the rows that `fitted` marks, with limits from those `held_out`. It needs no labels."""
    places = fitted.nonzero()[:, 0]
    places = places[torch.linspace(0, len(places) - 1, min(len(places), MOST_ROWS)).round().long()]
    weights, oddness = Weights(), {}
    for name, view in views.items():
        weights |= {f"ground.{name}.{part}": tensor for part, tensor in _fit(thinned(view)[places]).items()}
        distances = _log_distances(weights, name, view[held_out])
        weights[f"ground.{name}.usual"] = torch.stack([distances.mean(0), distances.std(0, False).clamp(min=SLACK)])
        oddness[name] = _oddness(weights, name, distances).numpy()
    varying = max(1, sum(np.ptp(own) > SLACK for own in oddness.values()))  # the others raise no false alarm
    for name, own in oddness.items():
        # By Weibull's rule a new row is past a quantile as often as its level says, also where the rows are few.
        limit = np.quantile(own, 1 - FALSE_ALARMS / varying, method="weibull")
        weights[f"ground.{name}.limit"] = torch.tensor(float(limit) + SLACK)
    return weights


def is_familiar(weights: Weights, views: Views) -> Tensor:
    """[rows]: whether each is within the limits of all views. To a detector without a ground, every row is."""
    familiar = torch.ones(len(next(iter(views.values()))), dtype=torch.bool)
    for name, view in views.items():
        if (limit := weights.get(f"ground.{name}.limit")) is not None:
            familiar &= _oddness(weights, name, _log_distances(weights, name, view)) <= limit
    return familiar


def thinned(view: Tensor) -> Tensor:
    """All that a ground reads of a view, for a caller that cannot hold the whole."""
    return view[:, :, :: -(-view.shape[2] // WIDTH)].contiguous()


def outline(samples: pd.DataFrame, system: str | None) -> Views:
    """Two views that need no model: the reply's length, and a hash of the turns that come before the question.

    If the fitted rows have only a few such beginnings, any other is unfamiliar. `system` is the prompt's own message.
    """

    def signs(history: str) -> np.ndarray:
        turns = json.loads(history or "[]")
        turns = turns if turns and turns[0][0] == "system" else [["system", system], *turns]
        return 2.0 * np.unpackbits(np.frombuffer(bytes.fromhex(digest(turns)), np.uint8)) - 1

    histories = samples.get("history", pd.Series("", samples.index)).fillna("")
    tokens = torch.tensor((samples.input_ids.map(len) - samples.prompt_length).tolist())
    hashes = torch.from_numpy(np.stack(list(map(signs, histories)))).float()
    return {"length": tokens.log1p()[:, None, None], "history": hashes[:, None]}


def _fit(view: Tensor) -> Weights:
    rows = view.float()
    centre = rows.mean(0)
    spread = (rows.var(0, correction=0) + NOISE**2 * rows.square().mean((0, 2))[:, None]).sqrt().clamp(min=1e-12)
    standard = ((rows - centre) / spread).transpose(0, 1).double()
    count = min(COMPONENTS, min(standard.shape[1:]) // 3)  # with more, they would hold single rows
    components = torch.linalg.eigh(standard.mT @ standard).eigenvectors.flip(2)[:, :, :count]
    return {"centre": centre, "spread": spread, "components": components.half()}


def _log_distances(weights: Weights, name: str, view: Tensor) -> Tensor:
    """[rows, layers]."""
    centre, spread, axes = (weights[f"ground.{name}.{part}"].float() for part in ("centre", "spread", "components"))
    blocks = (((rows - centre) / spread).transpose(0, 1) for rows in thinned(view).split(MOST_ROWS))
    with full_float32():
        return torch.cat([(rows - rows @ axes @ axes.mT).norm(dim=2).T for rows in blocks]).clamp(min=NEAREST).log()


def _oddness(weights: Weights, name: str, distances: Tensor) -> Tensor:
    """[rows]: by how many standard deviations each is farther than the held-out rows, in the layer where it is most."""
    mean, deviation = weights[f"ground.{name}.usual"]
    return ((distances - mean) / deviation).amax(1)
