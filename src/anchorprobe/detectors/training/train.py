"""Fits detector methods on a pool's training rows, and calibrates them on its validation rows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from anchorprobe.detectors.held_out import calibration_of
from anchorprobe.detectors.method import Fitted, Method, Weights
from anchorprobe.detectors.scores import calibrated, checked_scores, scores_of
from anchorprobe.detectors.training.data import Training
from anchorprobe.errors import AnchorprobeError, wrong_result
from anchorprobe.runtime.progress import counted


def train_methods(training: Training, methods: Sequence[Method], familiar: Tensor) -> tuple[Weights, pd.DataFrame]:
    """Returns the weights to save, which are the first seed's, and the table of detection.parquet.

    That table has each method's and seed's `p_hallucination` of the validation and test rows. `familiar` [rows] is
    what the detector's ground says.
    """
    pool, validation = training.run, training.rows("validation")
    wrong = torch.tensor((~pool.labelled.correct).tolist())  # the test rows' labels go only into `held_out`
    saved: Weights = {}
    tables = []
    for method in counted(methods, "method"):
        scored = pool.rows("test") if method.test_rows_only else validation | pool.rows("test")
        for number in range(1 if method.probability else training.seeds):
            weights, scores = _fit(method, training.under(number), scored)
            if method.probability:
                p = scores[scored].double()
            else:
                calibration = calibration_of(
                    method.name, scores, wrong, validation, pool.rows("test"), pool.samples.group, familiar
                )
                p = calibrated(scores[scored], calibration[f"{method.name}.calibration"])
            if method.score and not number:
                _add(saved, weights | calibration, method)
            rows = pool.labelled[scored.numpy()]
            tables.append(rows.assign(method=method.name, seed=number, p_hallucination=p.numpy(), p_q_anchored=np.nan))
    return saved, pd.concat(tables)


def _fit(method: Method, training: Training, scored: Tensor) -> tuple[Weights, Tensor]:
    """The method's weights and its scores of all rows, of which those in `scored` must be finite."""
    if not (method.kind == "short" and method.fit):
        raise AnchorprobeError(f"The method {method.name} is for long answers, which no plugin can add. Remove `kind`.")
    training = replace(training, inputs=training.inputs.only(method.needs))
    torch.manual_seed(training.seed % 2**32)
    fitted = method.fit(training)
    if not isinstance(fitted, Fitted) or not all(isinstance(value, Tensor) for value in fitted.weights.values()):
        raise wrong_result(method.fit, "a Fitted, whose weights are tensors")
    if fitted.scores is not None:
        scores = checked_scores(fitted.scores, training.inputs, method.fit, scored)
    elif method.score:
        scores = scores_of(method, fitted.weights, training.inputs)
    else:
        raise wrong_result(method.fit, "a Fitted with `scores`, since the method has no `score`")
    if method.probability and not scores[scored].clamp(0, 1).equal(scores[scored]):
        raise wrong_result(method.fit, "scores from 0 to 1, since the method sets `probability`")
    return fitted.weights, scores


def _add(saved: Weights, weights: Weights, method: Method) -> None:
    """Methods that are saved in one file may share a tensor, such as the gate, by giving it the same name."""
    for name, tensor in weights.items():
        if not saved.setdefault(name, tensor).equal(tensor):
            raise AnchorprobeError(f"The method {method.name} saves {name!r}, as another does. Rename it.")
