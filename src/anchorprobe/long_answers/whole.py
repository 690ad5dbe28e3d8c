"""Fits what judges a whole reply, to whether it is wrong. With few rows that shrinks to its least likely token."""

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import expit
from torch import Tensor

from anchorprobe.probes.ridge import dual_ridge, primal, standard_gram

PENALTY = 50  # on the standardised weights, against the sum of the rows' losses; chosen on validation rows
LEAST_WEIGHT = 0.1  # of the least likely token, so that it decides where nothing else was learnt


def fit_view(rows: Tensor, wrong: Tensor, fold: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """From a vector [rows, layers, width] for each reply: a centre, a weight, and each row's out-of-fold score."""
    features = rows.transpose(0, 1)
    gram, centre, factor = standard_gram(features.clone(), len(rows))
    size = gram.diagonal().mean().clamp(min=1)
    dual, unseen = dual_ridge(gram / size, wrong.float(), fold[None])
    return centre, primal(features, dual[None] / size, centre, factor)[0][:, 0], unseen[0]


def fit_stack(evidence: Tensor, wrong: Tensor) -> Tensor:
    """A logistic regression [columns + 1] on evidence [rows, columns], in which no column may count against its sense.

    The first column is the token confidence. Only the others are penalised, so they must earn their weight.
    """
    centre, spread = evidence.double().mean(0).numpy(), evidence.double().std(0).clamp(min=1e-6).numpy()
    standard = np.column_stack([(evidence.double().numpy() - centre) / spread, np.ones(len(wrong))])
    others, labels = evidence.shape[1] - 1, wrong.double().numpy()
    penalties = np.array([0, *[PENALTY] * others, 0])

    def loss(line: np.ndarray) -> tuple[float, np.ndarray]:
        z = standard @ line
        value = (np.logaddexp(0, z) - labels * z).sum() + penalties @ line**2 / 2
        return value, standard.T @ (expit(z) - labels) + penalties * line

    bounds = [(LEAST_WEIGHT, None), *[(0, None)] * others, (None, None)]
    *weights, bias = minimize(loss, np.eye(others + 2)[0], jac=True, bounds=bounds).x
    return torch.tensor([*(weights / spread), bias - (weights / spread) @ centre], dtype=torch.float32)
