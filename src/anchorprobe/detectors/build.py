"""The workflow's two detector jobs: training and saving one, and trying each on the other datasets."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from anchorprobe.checkpoints import Checkpoint
from anchorprobe.detectors import heads
from anchorprobe.detectors.pool import Pool
from anchorprobe.detectors.saved import Description, load_detector, save_detector, signature
from anchorprobe.detectors.train import train_detectors
from anchorprobe.options import PromptOptions
from anchorprobe.s2_answers.generate import response_format
from anchorprobe.s2_answers.prompts import empty_prompt_ids

TRANSFERRED = ("probe", "mop", "combined")


def build_detector(pool: Pool, reader: Checkpoint | None, folder: Path) -> pd.DataFrame:
    """Save the first seed's detector, and return the scores of all."""
    session, settings = pool.session(gradients=True), pool.settings
    weights, scores = train_detectors(pool, session)
    form, prompt = response_format(session.checkpoint, pool.samples), PromptOptions(**settings["prompt"])
    train = pool.samples[pool.samples.split == "train"]
    description = Description(
        model=_located(session.checkpoint),
        reader=reader and _located(reader),
        prompt=prompt,
        empty_prompt_ids=empty_prompt_ids(form.tokenizer, prompt),
        end_ids=sorted(form.end_ids),
        layer=pool.layer,
        methods=[method for method in heads.SAVED_METHODS if f"{method}.calibration" in weights],
        trained_on={
            "datasets": {run.folder.name: run.samples.attrs["source"] for run in pool.runs},
            **{"right": int(train.correct.sum()), "wrong": int((~train.correct).sum()), "dtype": session.dtype},
        },
        **{key: settings[key] for key in ("dtype", "spans", "site", "token", "renormalise", "seed")},
    )
    layers = {"layers.weight": pool.probes.weight, "layers.bias": pool.probes.bias}
    save_detector(folder, description, weights | layers | signature(session.engine.model))
    return scores


def transfer(pools: Sequence[Pool], detectors: Mapping[str, Path]) -> pd.DataFrame:
    """Each saved detector's scores of each dataset's test rows."""
    tables = []
    for name, folder in detectors.items():
        description, weights = load_detector(folder)
        for pool in pools:
            inputs, test = pool.inputs(description.layer), pool.rows("test")
            for method in TRANSFERRED:
                p = heads.calibrated(heads.logits(method, weights, inputs), weights[f"{method}.calibration"])
                keys = {"trained_on": name, "dataset": pool.datasets[0], "method": method}
                tables.append(pool.test[["id", "correct"]].assign(**keys, p_hallucination=p[test].numpy()))
    return pd.concat(tables, ignore_index=True)


def _located(checkpoint: Checkpoint) -> Checkpoint:
    """A detector is used from other folders than the study's."""
    where = str(checkpoint.folder.absolute()) if checkpoint.local else checkpoint.id
    return replace(checkpoint, id=where, adapter=checkpoint.adapter and _located(checkpoint.adapter))
