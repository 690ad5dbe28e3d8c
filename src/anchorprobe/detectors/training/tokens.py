"""The workflow's job for a dataset with spans: training and saving its detector, and scoring the held-out rows."""

from pathlib import Path

import pandas as pd
import torch

from anchorprobe.answers.generate import response_format
from anchorprobe.answers.prompts import empty_prompt_ids
from anchorprobe.config.options import Dtype, PromptOptions, SpanOptions
from anchorprobe.config.paths import DetectorPaths
from anchorprobe.detectors.card import card
from anchorprobe.detectors.held_out import calibration_of
from anchorprobe.detectors.model_config import arithmetic_of
from anchorprobe.detectors.saved import Description, save_detector
from anchorprobe.detectors.scores import calibrated
from anchorprobe.detectors.signature import signature
from anchorprobe.detectors.training.build import describe_answers, located
from anchorprobe.long_answers.features import StoredReadings, answers_of, layers_read
from anchorprobe.long_answers.fitting import features_of, fit_token_probes
from anchorprobe.long_answers.methods import METHODS
from anchorprobe.long_answers.probe import TokenProbe
from anchorprobe.models.session import Session
from anchorprobe.probes.train import mask
from anchorprobe.runtime.storage import write_text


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
    readings = StoredReadings(index, answers_of(samples))
    attention = bool(readings[0].attention.numel())
    methods = [method for method in METHODS if attention or not method.attention]
    weights, features = fit_token_probes(samples, readings, methods, seed)
    held_out, tables = samples[samples.split != "train"], []
    wrong, validation, test = (
        mask(one) for one in (~held_out.correct, held_out.split == "validation", held_out.split == "test")
    )
    for method in methods:
        probe = TokenProbe(method, weights)
        tokens, answers = zip(
            *(probe.logits(features_of(method, attention, features[row])) for row in held_out.index), strict=True
        )
        weights |= calibration_of(method.name, torch.stack(answers), wrong, validation, test, held_out.group)
        p = calibrated(torch.stack(answers), weights[f"{method.name}.calibration"]).numpy()
        each = [one.double().sigmoid().numpy() for one in tokens]
        tables.append(pd.DataFrame({"id": held_out.id, "method": method.name, "score": p, "token_scores": each}))

    form, train = response_format(session.checkpoint, samples), samples[samples.split == "train"]
    layers = layers_read(session.checkpoint.layers)
    description = Description(
        model=located(session.checkpoint),
        config=arithmetic_of(session.engine.model.config),
        dtype=dtype,
        prompt=prompt,
        empty_prompt_ids=empty_prompt_ids(form.tokenizer, prompt),
        end_ids=sorted((form.end_ids | {form.tokenizer.pad_token_id}) - {None}),  # which follows a row that is stopped
        spans=SpanOptions(answer="whole"),
        reader=None,
        site="resid",
        token="final",
        layer=layers[-1],
        token_layers=layers,
        renormalise=True,
        seed=seed,
        passages=bool(samples.context.ne("").any()),
        methods=[method.name for method in methods],
        trained_on={
            "datasets": {paths.folder.name: samples.attrs["source"]},
            "dtype": session.dtype,
            **describe_answers(train, 1),
        },
    )
    save_detector(paths, description, weights | signature(session.engine.model))
    write_text(paths.card, card(description, weights))
    return pd.concat(tables, ignore_index=True)
