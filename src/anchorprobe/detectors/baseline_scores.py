"""What a detector keeps for its card: the baselines' scores of its held-out answers, and which dataset each is of."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike

from anchorprobe.detectors.method import Weights
from anchorprobe.stats import baselines

DATASETS = "baseline_datasets"  # each one's place among the description's datasets
_SCORES = "baseline."


def store_baselines(weights: Weights, scores: Mapping[str, ArrayLike], datasets: ArrayLike | None = None) -> None:
    """Put these `scores` [held-out rows] among the weights, in the place of any earlier ones."""
    for name in [name for name in weights if name.startswith((_SCORES, DATASETS))]:
        del weights[name]
    new = {_SCORES + name: own for name, own in scores.items()} | ({} if datasets is None else {DATASETS: datasets})
    weights.update({name: torch.from_numpy(np.array(own)) for name, own in new.items()})


def stored_baselines(weights: Weights) -> dict[str, np.ndarray]:
    return {name.removeprefix(_SCORES): one.numpy() for name, one in weights.items() if name.startswith(_SCORES)}


def fit_baselines(
    samples: pd.DataFrame, wrong: np.ndarray, fitted: np.ndarray, held_out: np.ndarray, p_token_min: ArrayLike
) -> dict[str, np.ndarray]:
    """The scores of the rows `held_out`, from the rows `fitted`. `p_token_min` is of the held-out rows alone."""
    texts = [samples.question, samples.response]
    return {
        "length": baselines.length(samples.response, wrong, fitted[None])[0, held_out],
        "text_only": baselines.text_only(texts, wrong, fitted[None])[0, held_out],
        "token_min": -np.asarray(p_token_min, float),
    }
