"""Self-awareness: whether the untouched activations tell which pathway a sample takes."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from torch import Tensor

from anchorprobe.s3_spans.samples import FEWEST_PER_CLASS
from anchorprobe.s4_activations.store import CLEAN
from anchorprobe.s5_probes.crossfit import apply, folds, unseen_readouts
from anchorprobe.s5_probes.train import train_probes
from anchorprobe.s6_interventions.run import Run


@dataclass(frozen=True)
class Pathways:
    """At the best layer, for all rows. No training row is judged by a probe that was fitted on it."""

    readouts: Tensor  # [rows, width + 1]
    logits: Tensor  # [rows]
    q_anchored: Tensor  # [rows]


def pathways(run: Run, seed: int) -> Pathways:
    features, cut = run.stored.layer(run.layer), run.knocked_out(slice(run.layer, run.layer + 1))[0]
    readouts = unseen_readouts(features, run.wrong, folds(run.samples, seed), run.probes.c, run.probe_options)
    readouts[~run.rows("train")] = run.readout
    logits = apply(readouts, features)
    return Pathways(readouts, logits, (logits > 0) != (apply(readouts, cut) > 0))


def learnable(labels: Tensor) -> bool:
    return min(int(labels.sum()), int((~labels).sum())) >= FEWEST_PER_CLASS


def self_awareness(run: Run) -> pd.DataFrame:
    """A row per test sample and layer, or none if the training rows have too few of a pathway."""
    labels, options = pathways(run, run.settings["seed"]).q_anchored, run.probe_options
    table = pd.DataFrame({"layer": range(run.stored.layers)}).merge(run.test[["id"]], how="cross")
    if not learnable(labels[run.rows("train")]):
        return table.assign(p_q_anchored=np.nan).iloc[:0]
    gates = train_probes(run.stored, run.samples, options.c, options.balanced, options.standardize, labels)
    return table.assign(p_q_anchored=gates.p_wrong(run.stored, CLEAN)[:, run.rows("test")].numpy().ravel())
