"""The pathway of every sample of a run, the training rows included, so that a gate can learn to predict it."""

from dataclasses import dataclass

import torch
from torch import Tensor

from anchorprobe.knockout.run import ExperimentRun
from anchorprobe.labels.gaps import FEWEST_PER_CLASS
from anchorprobe.probes.crossfit import apply, drawn_probes, folds, outside_folds, unseen_readouts


@dataclass(frozen=True)
class Pathways:
    readouts: Tensor | None  # [rows, width + 1]: the probe that judges each row, if it is linear
    logits: Tensor  # [rows]: what it says of the untouched row
    q_anchored: Tensor  # [rows]: whether the knockout flips that verdict


def pathways(run: ExperimentRun, seed: int) -> Pathways:
    """At the best layer. A training row is judged by a probe that was fitted without it; `seed` draws those folds."""
    features, cut = run.stored.layer(run.layer), run.knocked_out(slice(run.layer, run.layer + 1))[0]
    fold, how = folds(run.samples, seed), (run.probes.c, run.main.probe)
    if run.probes.linear:
        readouts = unseen_readouts(features, run.wrong, fold, *how)
        readouts[~run.rows("train")] = run.readout
        before, after = apply(readouts, features), apply(readouts, cut)
    else:
        judges = [*drawn_probes(features, run.wrong, outside_folds(fold), *how), run.logits]  # the last has fold -1
        readouts, rows = None, torch.arange(len(fold))
        before, after = (torch.stack([judge(one) for judge in judges])[fold, rows] for one in (features, cut))
    return Pathways(readouts, before, (before > 0) != (after > 0))


def learnable(labels: Tensor) -> bool:
    """Whether there are enough of both classes to fit a probe."""
    return min(int(labels.sum()), int((~labels).sum())) >= FEWEST_PER_CLASS
