"""The workflow's detector jobs: training and saving a detector or a plugin's method."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd
import torch

from anchorprobe.answers.generate import response_format
from anchorprobe.answers.prompts import empty_prompt_ids
from anchorprobe.config.options import Dtype, SpanOptions
from anchorprobe.config.paths import DetectorPaths
from anchorprobe.detectors.baseline_scores import store_baselines
from anchorprobe.detectors.card import card
from anchorprobe.detectors.ground import fit_ground, is_familiar, outline
from anchorprobe.detectors.inputs import ground_views
from anchorprobe.detectors.method import DEFAULT_METHOD, Method, Weights
from anchorprobe.detectors.model_config import arithmetic_of
from anchorprobe.detectors.saved import Description, load_detector, save_addition, save_detector
from anchorprobe.detectors.scores import calibrated, scores_of
from anchorprobe.detectors.signature import signature
from anchorprobe.detectors.training.data import Training
from anchorprobe.detectors.training.gates import pathway_gate
from anchorprobe.detectors.training.pool import Pool
from anchorprobe.detectors.training.train import train_methods
from anchorprobe.errors import wrong_result
from anchorprobe.models.checkpoints import Checkpoint
from anchorprobe.models.session import Session
from anchorprobe.runtime.storage import write_text
from anchorprobe.stats.baselines import BASELINES


def build_detector(
    pool: Pool,
    methods: Sequence[Method],
    seeds: int,
    dtype: Dtype,
    spans: SpanOptions,
    reader: Checkpoint | None,
    paths: DetectorPaths,
) -> pd.DataFrame:
    """Train the methods, save the first seed's detector, and return the scores of all seeds."""
    training = Training(pool, pool.inputs(pool.layer), seeds=seeds)
    views = ground_views(training.inputs) | outline(pool.samples, pool.prompt.system)
    ground = fit_ground(views, pool.rows("train"), pool.rows("validation") | pool.rows("test"))
    weights, scores = train_methods(training, methods, is_familiar(ground, views))
    gates = [training.under(number).shared(pathway_gate, False).readout for number in range(seeds)]
    pi = torch.stack([training.inputs.logits(gate).sigmoid() for gate in gates]).numpy()
    gated = ~scores.method.isin([method.name for method in methods if method.probability])
    scores["p_q_anchored"] = pd.Series(pi[scores.seed, scores.index], scores.index).where(gated)
    compared = scores[(scores.split == "test") & (scores.seed == 0) & scores.method.isin(BASELINES)]
    datasets = pd.Index([run.paths.dataset for run in pool.runs])
    store_baselines(
        weights,
        {str(name): own.p_hallucination for name, own in compared.groupby("method")},
        datasets.get_indexer(pool.labelled.dataset[pool.labelled.split == "test"]),
    )

    session = pool.session(gradients=True)
    form, saved = response_format(session.checkpoint, pool.samples), [method.name for method in methods if method.score]
    trained_on = {
        "datasets": {run.paths.dataset: run.samples.attrs["source"] for run in pool.runs},
        **describe_answers(pool.samples, sum(bool(run.samples.attrs.get("own_responses")) for run in pool.runs)),
        "overlap": int(pool.rows("overlap").sum()),
    }
    save_trained(
        paths,
        session,
        weights | ground | {"gate": gates[0], "layers.weight": pool.probes.weight, "layers.bias": pool.probes.bias},
        trained_on,
        dtype=dtype,
        prompt=pool.prompt,
        empty_prompt_ids=empty_prompt_ids(form.tokenizer, pool.prompt),
        end_ids=sorted(form.end_ids),
        spans=spans,
        reader=reader and located(reader),
        layer=pool.layer,
        passages=pool.has_passages,
        methods=sorted(saved, key=lambda name: not name.startswith(DEFAULT_METHOD)),
        **pool.main.model_dump(exclude={"probe"}),
    )
    return scores


def save_trained(paths: DetectorPaths, session: Session, weights: Weights, data: dict[str, Any], **fields: Any) -> None:
    """Save a detector of either kind with its card, and with all by which it knows its model again."""
    model, trained_on = session.engine.model, data | {"dtype": session.dtype}
    about = Description(
        model=located(session.checkpoint), config=arithmetic_of(model.config), trained_on=trained_on, **fields
    )
    save_detector(paths, about, weights | signature(model))
    write_text(paths.card, card(about, weights))


def build_addition(pool: Pool, method: Method, seeds: int, source: str, paths: DetectorPaths) -> pd.DataFrame:
    """Train a plugin's method, save it beside the detector, and return its scores. `source` is the plugin's digest."""
    description, ground = load_detector(paths)
    assert description.layer is not None
    inputs = pool.inputs(description.layer)
    familiar = is_familiar(ground, ground_views(inputs) | outline(pool.samples, pool.prompt.system))
    weights, scores = train_methods(Training(pool, inputs, seeds=seeds), [method], familiar)
    if method.score:  # what is saved must give the numbers that are reported
        reported = scores[scores.seed == 0].p_hallucination
        again = calibrated(scores_of(method, weights, inputs), weights[f"{method.name}.calibration"])
        if not torch.allclose(again[reported.index.tolist()], torch.tensor(reported.tolist()).double(), atol=1e-3):
            raise wrong_result(method.score, "the same scores each time, and the same as any that `fit` gives")
    save_addition(paths, method.name, weights, description, source)
    return scores


def describe_answers(samples: pd.DataFrame, supplied: int) -> dict[str, Any]:
    """For the card: the training answers, of which `supplied` datasets brought their own."""
    train = samples[samples.split == "train"]
    tokens = train.input_ids.map(len) - train.prompt_length
    counts = {"right": int(train.correct.sum()), "wrong": int((~train.correct).sum()), "supplied_datasets": supplied}
    return counts | {"median_tokens": round(tokens.median()), "most_tokens": int(tokens.max())}


def located(checkpoint: Checkpoint) -> Checkpoint:
    """The checkpoint with absolute paths, since a detector is used from other folders than the study's."""
    where = str(checkpoint.folder.absolute()) if checkpoint.local else checkpoint.id
    return replace(checkpoint, id=where, adapter=checkpoint.adapter and located(checkpoint.adapter))
