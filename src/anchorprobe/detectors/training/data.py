"""What a detector method is fitted on."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn.functional import softplus

from anchorprobe.config.probe import Fitting
from anchorprobe.detectors.inputs import Inputs
from anchorprobe.detectors.training.pool import Pool
from anchorprobe.probes.crossfit import apply, fit_readouts
from anchorprobe.probes.logistic import class_weights

T = TypeVar("T")


@dataclass(frozen=True)
class Training:
    """The rows of all three splits, under one seed. The test rows' labels are withheld: all read as wrong."""

    run: Pool
    inputs: Inputs
    number: int = 0  # of the seed, counted from 0
    seeds: int = 1  # how many there are
    _shared: dict[Hashable, Any] = field(default_factory=dict)

    @property
    def seed(self) -> int:
        return self.run.main.seed + self.number

    @property
    def wrong(self) -> Tensor:
        """[rows]: whether each answer is wrong."""
        return self.run.wrong

    def rows(self, split: str) -> Tensor:
        """[rows]: whether each sample is in the split `train` or `validation`."""
        return self.run.rows(split)

    def under(self, number: int) -> "Training":
        """The same training under another of its seeds."""
        return Training(self.run, self.inputs, number, self.seeds, self._shared)

    def shared(self, compute: Callable[..., T], *arguments: Hashable) -> T:
        """`compute(self, *arguments)`, worked out once per seed for all methods that ask for it."""
        key = compute, arguments, self.number
        if key not in self._shared:
            self._shared[key] = compute(self, *arguments)
        return self._shared[key]

    def once(self, compute: Callable[..., T], *arguments: Hashable) -> T:
        """The same, worked out under the first seed and used for all."""
        return self.under(0).shared(compute, *arguments)

    def validation_loss(self, logits: Tensor, labels: Tensor, balanced: bool) -> float:
        """The cross-entropy of the validation rows' `logits`, against all rows' `labels`. It is 0 without any."""
        truth = labels[self.rows("validation")]
        return float((softplus(torch.where(truth, -logits, logits)) * class_weights(truth, balanced)).sum())

    def fit_probe(self, features: Tensor, cs: list[float] | None = None, also_wrong: Tensor | None = None) -> Tensor:
        """Fit a logistic probe for a wrong answer on the training rows of `features` [rows, width].

        Returns [width + 1]: its weights, then its bias. Features are standardised and the classes weigh the same. The
        validation rows choose among the inverse penalties `cs`, which default to the study's, or under another
        recipe to those of the tuned one. `also_wrong` are the features of further wrong answers to fit on.
        """
        train, held_out = self.rows("train"), features[self.rows("validation")].float()
        study = self.run.main.probe
        fitting = Fitting(c=cs or (study if study.recipe == "tuned" else Fitting()).c)
        further = features[:0] if also_wrong is None else also_wrong
        labels = torch.cat([self.wrong[train], torch.ones(len(further), dtype=torch.bool)])
        return min(
            fit_readouts(torch.cat([features[train], further]).float(), labels, fitting),
            key=lambda readout: self.validation_loss(apply(readout, held_out), self.wrong, True),
        )
