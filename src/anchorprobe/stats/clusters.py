"""Simulated worlds in which samples that belong together err together, by a Gaussian copula."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtr, ndtri

MOST_ALIKE = 8  # samples of one cluster. A larger one can be a heap by itself, which no correlation allows for
DRAWS = 400  # independent worlds, which stand for each sample's own distribution


@dataclass(frozen=True)
class Clusters:
    """Some ways of grouping the samples, and for each how much the errors of one cluster's members correlate."""

    numbers: Sequence[np.ndarray]  # each sample's cluster
    correlations: np.ndarray

    @classmethod
    def measured(cls, numbers: Sequence[np.ndarray], values: np.ndarray, draws: np.ndarray) -> Self:
        """From where the `values` [rows] lie among independent `draws` [worlds, rows] of them.

        Ways that overlap each get what they share, which can only make a test more careful.
        """
        errors = ndtri(((draws < values).sum(0) + 0.5) / (len(draws) + 1))
        errors = (errors - errors.mean()) / (errors.std() or 1)
        found = []
        for own in numbers:
            sizes = np.bincount(own)
            found.append((np.square(np.bincount(own, errors)).sum() - errors @ errors) / (sizes @ (sizes - 1)))
        correlations = np.maximum(0, found)
        return cls(numbers, correlations / max(1, correlations.sum()))

    def worlds(self, draws: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
        """[count, rows]: each row is distributed as in `draws`, and a cluster's rows are high or low together."""
        errors = np.sqrt(max(0, 1 - self.correlations.sum())) * random.normal(size=(count, draws.shape[1]))
        for own, correlation in zip(self.numbers, self.correlations, strict=True):
            errors += np.sqrt(correlation) * random.normal(size=(count, own.max() + 1))[:, own]
        ranks = np.minimum(ndtr(errors) * len(draws), len(draws) - 1).astype(int)
        return np.take_along_axis(np.sort(draws, axis=0), ranks, axis=0)
