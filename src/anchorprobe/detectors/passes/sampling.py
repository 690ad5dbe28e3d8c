"""The pass of the methods that sample further answers, and the scores that they make of them."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any, TypedDict

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from anchorprobe.config.options import ModelOptions
from anchorprobe.config.paths import ENTAILMENT
from anchorprobe.detectors.shared_pass import PassInputs, SharedPass
from anchorprobe.runtime.storage import digest, read_table, write_table
from anchorprobe.runtime.timing import arithmetic
from anchorprobe.text import canonical

if TYPE_CHECKING:
    from torch import Tensor

    from anchorprobe.answers.responses import ResponseFormat
    from anchorprobe.engine.core import Engine
    from anchorprobe.knockout.run import ExperimentRun
    from anchorprobe.labels.entailed import Entails

EIGEN_ALPHA = 1e-3
CACHE_BYTES, MOST_QUESTIONS = 2**30, 48  # at once


class Sampled(TypedDict):
    responses: list[str]
    log_p: list[float]  # of each one's tokens together
    eigenscore: float


def eigenscore(embeddings: Tensor) -> float:
    """The mean log-eigenvalue of the regularised Gram matrix of embeddings [samples, width], each centred."""
    import torch

    centred = embeddings.double() - embeddings.double().mean(1, keepdim=True)
    return float(torch.logdet(centred @ centred.T + EIGEN_ALPHA * torch.eye(len(centred)))) / len(centred)


def semantic_entropy(log_p: Sequence[float], classes: Sequence[int]) -> float:
    """Minus the mean, over the samples, of the log-probability of a sample's class of meaning."""
    return -float(np.mean([logsumexp(log_p, b=np.equal(classes, own)) for own in classes]))


def sample_answers(
    engine: Engine, form: ResponseFormat, prompts: Sequence[Sequence[int]], count: int, budget: int, seed: int
) -> list[Sampled]:
    """`count` answers to each prompt at temperature 1. A prompt's answers do not depend on its batch."""
    import torch

    from anchorprobe.engine.activation_cache import ActivationCache

    draws = [
        np.random.default_rng(int(digest(seed, list(ids))[:16], 16)).random((count, budget + 1)) for ids in prompts
    ]
    recorded, repeated = ActivationCache(["resid"], form.ends_on_last), [ids for ids in prompts for _ in range(count)]
    with arithmetic():
        generated = engine.generate_with_cache(
            repeated, budget, form.finished, recorded, torch.tensor(np.vstack(draws))
        )
    responses = list(map(form.parse, generated))
    last = recorded.hidden([(row, len(one.ids) if one.text else 0) for row, one in enumerate(responses)])["resid"]
    embeddings = last[max(0, len(last) // 2 - 1)].unflatten(0, (len(prompts), count))
    log_p = [
        float(recorded.ratings([(row, at) for at in range(len(ids))])[:, 0].sum()) for row, ids in enumerate(generated)
    ]
    return [
        {
            "responses": [one.text for one in responses[first : first + count]],
            "log_p": log_p[first : first + count],
            "eigenscore": eigenscore(own),
        }
        for first, own in zip(range(0, len(repeated), count), embeddings, strict=True)
    ]


def meaning_classes(questions: Sequence[str], answers: Sequence[Sequence[str]], entails: Entails) -> list[list[int]]:
    """For each answer, the first earlier one with which it entails both ways, given its question, or else itself."""
    classes: list[list[int]] = [[] for _ in answers]
    for place in range(max(map(len, answers))):
        rows = [(row, own) for row, own in enumerate(answers) if place < len(own)]
        same = {row: [canonical(text) for text in own].index(canonical(own[place])) for row, own in rows}
        open_pairs = [(row, first) for row, _ in rows if same[row] == place for first in sorted(set(classes[row]))]
        for way in (1, -1):  # the second way is asked only where the first holds
            texts = [
                [f"{questions[row]} {answers[row][at]}" for at in (first, place)][::way] for row, first in open_pairs
            ]
            found = entails([(premise, hypothesis) for premise, hypothesis in texts])
            open_pairs = [pair for pair, p in zip(open_pairs, found, strict=True) if p > 0.5]
        joined = dict(reversed(open_pairs))
        for row, _ in rows:
            classes[row].append(classes[row][same[row]] if same[row] < place else joined.get(row, place))
    return classes


def store_sampled(inputs: PassInputs) -> None:
    """Write a row per sample: `id`, `responses`, `log_p`, `classes`, `eigenscore` and `semantic_entropy`."""
    from anchorprobe.answers.generate import response_format
    from anchorprobe.models.entailment import entailment

    test, session, judge = inputs.samples, inputs.session(decoding=True), inputs.helpers[ENTAILMENT]
    count, budget, seed = inputs.options.values()
    model = session.checkpoint
    form = response_format(model, test)
    size = int(np.clip(CACHE_BYTES // (4 * model.layers * model.width * count * (budget + 1)), 1, MOST_QUESTIONS))

    def compute(block: list[tuple[str, list[int]]]) -> list[Any]:
        questions, prompts = zip(*block, strict=True)
        found = sample_answers(session.engine, form, prompts, count, budget, seed)
        responses = [one["responses"] for one in found]
        classes = meaning_classes(questions, responses, lambda pairs: entailment(judge, pairs, session.device))
        return [{**one, "classes": own} for one, own in zip(found, classes, strict=True)]

    rows = [(one.question, list(map(int, islice(one.input_ids, one.prompt_length)))) for one in test.itertuples()]
    forced = form.identity if form.thinking_budget else []
    given = [session.identity, judge.id, judge.revision, *inputs.options.items(), *forced]
    table = pd.DataFrame(inputs.shards.map(rows, compute, given, size))
    entropies = list(map(semantic_entropy, table.log_p, table.classes))
    write_table(inputs.output, table.assign(id=list(test.id), semantic_entropy=entropies))


def stored_sampled(run: ExperimentRun) -> pd.DataFrame:
    return read_table(run.paths.file(PASS.file))


PASS = SharedPass(
    name="sampled",
    need="sampled",
    file="sampled.parquet",
    compute=store_sampled,
    options=lambda own, prompt, seed: {
        "count": own.sampled_answers,
        "max_new_tokens": prompt.answer_budget,
        "seed": seed,
    },
    helpers=lambda own: {ENTAILMENT: ModelOptions(id=own.entailment, revision=own.entailment_revision)},
    test_rows_only=True,
    work=lambda own: 0.8 * own.sampled_answers,
    added_passes=lambda own: own.sampled_answers,
)
