"""Controls that fit the probes again: on resampled rows, and on shuffled labels."""

import math

import numpy as np
import pandas as pd
import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor

from anchorprobe.s4_activations.store import CLEAN, KNOCKOUTS
from anchorprobe.s5_probes.crossfit import apply, fit_one
from anchorprobe.s5_probes.train import train_probes
from anchorprobe.s6_interventions.knockout import delta_p, flipped
from anchorprobe.s6_interventions.run import Run

PROBE_SEEDS, SHUFFLES = 3, 10


def reseeded(run: Run) -> pd.DataFrame:
    """Each test sample's pathway under each seed.

    The fit has one optimum, whatever its start. So a seed draws the training rows anew, with replacement.
    """
    features, cut = run.stored.layer(run.layer), run.stored.layer(run.layer, "question")
    classes = [np.flatnonzero(run.rows("train") & (run.wrong == label)) for label in (False, True)]
    tables = []
    for seed in range(PROBE_SEEDS):
        draw = random_source(run, seed)
        rows = np.concatenate([draw.choice(members, len(members)) for members in classes])
        probe = fit_one(features[rows], run.wrong[rows], run.probes.c, run.probe_options)
        flips = flipped(apply(probe, features[run.rows("test")]).sigmoid(), apply(probe, cut).sigmoid())
        tables.append(pd.DataFrame({"id": run.test.id, "seed": seed, "anchor": np.where(flips, "Q", "A")}))
    return pd.concat(tables, ignore_index=True)


def shuffled(run: Run) -> pd.DataFrame:
    """A row per shuffle and layer, on the test rows with their true labels. The penalty is the true probes'."""
    options, test, rows = run.probe_options, run.rows("test"), []
    wrong = run.wrong[test].numpy()
    for shuffle in range(SHUFFLES):
        labels = shuffled_labels(run, shuffle)
        probes = train_probes(run.stored, run.samples, [run.probes.c], options.balanced, options.standardize, labels)
        after = {condition: probes.p_wrong(run.stored, condition).numpy() for condition in KNOCKOUTS}
        for layer, before in enumerate(probes.p_wrong(run.stored, CLEAN)[:, test].numpy()):
            flips, change = flipped(before, after["question"][layer]), delta_p(before, after["question"][layer])
            rows.append(
                {
                    "shuffle": shuffle,
                    "layer": layer,
                    "auroc": 100 * roc_auc_score(wrong, before) if 0 < wrong.mean() < 1 else math.nan,
                    "q_share": 100 * flips.mean(),
                    "control_share": 100 * flipped(before, after["random"][layer]).mean(),
                    "q_delta_p": pd.Series(change[flips]).mean(),
                    "a_delta_p": pd.Series(change[~flips]).mean(),
                }
            )
    return pd.DataFrame(rows)


def shuffled_labels(run: Run, number: int) -> Tensor:
    """The labels, permuted among the training rows."""
    labels, train = run.wrong.clone(), run.rows("train")
    labels[train] = labels[train][torch.from_numpy(random_source(run, number).permutation(int(train.sum())))]
    return labels


def random_source(run: Run, number: int) -> np.random.Generator:
    return np.random.default_rng([run.settings["seed"] % 2**32, number])
