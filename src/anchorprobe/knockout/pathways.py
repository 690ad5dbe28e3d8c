"""The pathway of every sample of a run, the training rows included, so that a gate can learn to predict it."""

from dataclasses import dataclass

from torch import Tensor

from anchorprobe.knockout.run import ExperimentRun
from anchorprobe.labels.gaps import FEWEST_PER_CLASS
from anchorprobe.probes.crossfit import apply, folds, unseen_readouts


@dataclass(frozen=True)
class Pathways:
    readouts: Tensor  # [rows, width + 1]: the probe that judges each row
    logits: Tensor  # [rows]: what it says of the untouched row
    q_anchored: Tensor  # [rows]: whether the knockout flips that verdict


def pathways(run: ExperimentRun, seed: int) -> Pathways:
    """At the best layer. A training row is judged by a probe that was fitted without it; `seed` draws those folds."""
    features, cut = run.stored.layer(run.layer), run.knocked_out(slice(run.layer, run.layer + 1))[0]
    readouts = unseen_readouts(features, run.wrong, folds(run.samples, seed), run.probes.c, run.main.probe)
    readouts[~run.rows("train")] = run.readout
    logits = apply(readouts, features)
    return Pathways(readouts, logits, (logits > 0) != (apply(readouts, cut) > 0))


def learnable(labels: Tensor) -> bool:
    """Whether there are enough of both classes to fit a probe."""
    return min(int(labels.sum()), int((~labels).sum())) >= FEWEST_PER_CLASS
