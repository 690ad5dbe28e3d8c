"""The workflow's job for a dataset of long answers: training and saving its detector, and scoring the held-out rows."""

from pathlib import Path

import numpy as np
import pandas as pd
import torch

from anchorprobe.answers.generate import response_format
from anchorprobe.answers.prompts import empty_prompt_ids
from anchorprobe.config.options import Dtype, SpanOptions
from anchorprobe.config.paths import DetectorPaths
from anchorprobe.config.prompt import PromptOptions
from anchorprobe.detectors.baseline_scores import fit_baselines, store_baselines
from anchorprobe.detectors.ground import fit_ground, is_familiar, outline
from anchorprobe.detectors.held_out import calibration_of
from anchorprobe.detectors.method import built_in_methods
from anchorprobe.detectors.scores import calibrated
from anchorprobe.detectors.training.build import describe_answers, save_trained
from anchorprobe.long_answers.features import layers_read, stacked, summary
from anchorprobe.long_answers.fitting import fit_token_probes
from anchorprobe.long_answers.store import StoredReadings
from anchorprobe.models.session import Session
from anchorprobe.probes.train import mask


def build_token_detector(
    samples: pd.DataFrame,
    index: Path,
    session: Session,
    prompt: PromptOptions,
    dtype: Dtype,
    seed: int,
    paths: DetectorPaths,
) -> pd.DataFrame:
    """Return a row per method and validation or test sample, with its `score` and its `token_scores`."""
    readings = StoredReadings(index, samples.id)
    attention = bool(readings[0].attention.numel())
    needs = {name: one.needs for name, one in built_in_methods("long").items() if attention or not one.needs}
    weights, logits = fit_token_probes(samples, readings, needs, seed)
    held_out, tables = samples[samples.split != "train"], []
    wrong, validation, test = (
        mask(one) for one in (~held_out.correct, held_out.split == "validation", held_out.split == "test")
    )
    views = stacked(list(map(summary, readings))) | outline(samples, prompt.system)
    trained = mask(samples.split == "train")
    weights |= fit_ground(views, trained, ~trained)
    familiar = is_familiar(weights, views)[~trained]
    for name, own in logits.items():
        tokens, answers = zip(*own, strict=True)
        weights |= calibration_of(name, torch.stack(answers), wrong, validation, test, held_out.group, familiar)
        p = calibrated(torch.stack(answers), weights[f"{name}.calibration"]).numpy()
        each = [one.double().sigmoid().numpy() for one in tokens]
        tables.append(pd.DataFrame({"id": held_out.id, "method": name, "score": p, "token_scores": each}))

    surprisals = pd.Series([-readings[row].ratings[:, 0].double().numpy() for row in held_out.index], held_out.index)
    highest = surprisals.map(max)
    tables.append(
        pd.DataFrame({"id": held_out.id, "method": "token_min", "score": highest, "token_scores": surprisals})
    )
    is_train, is_test = (samples.split.eq(split).to_numpy() for split in ("train", "test"))
    least = np.exp(-highest[held_out.split == "test"]).tolist()
    store_baselines(weights, fit_baselines(samples, ~samples.correct.to_numpy(), is_train, is_test, least))

    form = response_format(session.checkpoint, samples)
    save_trained(
        paths,
        session,
        weights,
        {"datasets": {paths.folder.name: samples.attrs["source"]}, "graded": samples.attrs["derived_spans"]}
        | describe_answers(samples, samples.attrs["own_responses"]),
        dtype=dtype,
        prompt=prompt,
        empty_prompt_ids=empty_prompt_ids(form.tokenizer, prompt),
        end_ids=sorted((form.end_ids | {form.tokenizer.pad_token_id}) - {None}),  # which follows a row that is stopped
        spans=SpanOptions(answer="whole"),
        **dict.fromkeys(["reader", "site", "token", "layer"]),
        token_layers=layers_read(session.checkpoint.layers),
        renormalise=True,
        seed=seed,
        passages=bool(samples.context.ne("").any()),
        methods=list(needs),
    )
    return pd.concat(tables, ignore_index=True)
