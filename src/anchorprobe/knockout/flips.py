"""Applies the probes to the test rows before and after each knockout."""

import numpy as np
import pandas as pd
import torch

from anchorprobe.activations.store import CLEAN, REPEAT, WITH_PASSAGES, Activations
from anchorprobe.probes.probes import Probes
from anchorprobe.spans.positions import echoes


def flipped(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Whether the probe's verdict changes, from P(wrong) before and after an intervention."""
    return (before > 0.5) != (after > 0.5)


def delta_p(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """The change in the probability of the class that was first predicted, in points."""
    return 100 * np.where(before > 0.5, after - before, before - after)


def knockout_table(probes: Probes, stored: Activations, samples: pd.DataFrame, token: str) -> pd.DataFrame:
    """The contents of knockout.parquet: P(wrong) before and after, for each condition, layer and test sample."""
    is_test = (samples.split == "test").to_numpy()
    test = samples[is_test]
    per_sample = pd.DataFrame(
        {
            "id": test.id,
            "correct": test.correct,
            "echo": [echoes(sample, token) for sample in test.itertuples()],
            "matched": test.control_tokens.map(len) == test.question_tokens.map(len),
        }
    )
    logit_before = probes.stored_logits(stored, CLEAN, torch.tensor(is_test)).ravel()
    before = logit_before.sigmoid().numpy()
    repeat = probes.p_wrong(stored, REPEAT).numpy().ravel() if REPEAT in stored.conditions else np.nan
    layers = pd.DataFrame({"layer": range(stored.layers)})
    tables = []
    for condition, column in (item for item in WITH_PASSAGES.items() if item[0] in stored.conditions):
        logit_after = probes.stored_logits(stored, condition).ravel()
        after = logit_after.sigmoid().numpy()
        table = layers.merge(per_sample.assign(cut_tokens=test[column].map(len)), how="cross")
        tables.append(
            table.assign(
                condition=condition,
                p_before=before,
                p_after=after,
                anchor=np.where(flipped(before, after), "Q", "A"),
                delta_p=delta_p(before, after),
                p_repeat=repeat,
                logit_before=logit_before.numpy(),
                logit_after=logit_after.numpy(),
            )
        )
    first = ["id", "layer", "condition", "p_before", "p_after", "anchor", "delta_p"]
    return pd.concat(tables, ignore_index=True)[first + [name for name in tables[0] if name not in first]]
