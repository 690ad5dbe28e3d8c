"""Fits token probes from a run's stored readings, which are streamed and never held together."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import pandas as pd
import torch
from torch import Tensor

from anchorprobe.config.options import Fitting
from anchorprobe.engine.every_token import Reading
from anchorprobe.labels.gaps import FEWEST_PER_CLASS
from anchorprobe.long_answers.features import answers_of, copied
from anchorprobe.long_answers.methods import TokenMethod
from anchorprobe.long_answers.probe import TokenProbe, in_context, plain_features, summary, views
from anchorprobe.long_answers.spans import character_cutoff, marked_counts
from anchorprobe.probes.crossfit import FOLDS, apply, fit_one, folds
from anchorprobe.runtime.fitting import on_device

Readings = Callable[[], Iterator[Reading]]  # a reading for each sample, as often as it is called

RIDGES = (0.03, 0.1, 0.3, 1.0, 3.0)  # for standardised features, in units of the number of tokens
MOST_TOKENS = 100_000  # that the logistic regression is fitted on, evenly spread
TOKEN_C, ANSWER_C = 0.001, 0.1


def fit_token_probes(
    samples: pd.DataFrame, readings: Readings, methods: Sequence[TokenMethod], seed: int
) -> tuple[dict[str, Tensor], list[Tensor]]:
    """The weights of the methods, and each sample's features [tokens, features] for the one that reads most.

    A training row's features come from regressions without its fold. No test row's spans are looked at.
    """
    fold, known = folds(samples, seed).tolist(), samples[samples.split != "test"]
    labels = {row: torch.from_numpy(marked_counts(sample) > 0) for row, sample in known.iterrows()}
    attention, weights, by_fold = any(one.attention for one in methods), dict[str, Tensor](), []

    def training(view: int) -> Iterator[tuple[Tensor, Tensor, int]]:
        for row, reading in enumerate(readings()):
            yield from [(views(reading, attention)[view], labels[row], fold[row])] if fold[row] >= 0 else []

    for number in range(len(views(next(readings()), attention))):
        weights[f"centre.{number}"], readouts = on_device(lambda number=number: _fit_view(training(number)))
        weights[f"view.{number}"] = readouts[-1]
        by_fold.append(readouts)

    features = []
    for answer, reading, own_fold in zip(answers_of(samples), readings(), fold, strict=True):
        reduced = [
            apply(readouts[own_fold], view.float() - weights[f"centre.{number}"])
            for number, (readouts, view) in enumerate(zip(by_fold, views(reading, attention), strict=True))
        ]
        features.append(torch.column_stack([plain_features(reading.ratings, copied(answer)), *reduced]))

    train, validation = (known.index[known.split == split] for split in ("train", "validation"))
    step = -(-sum(len(labels[row]) for row in train) // MOST_TOKENS)
    for method in methods:
        own_features, name = partial(features_of, method, attention), method.name
        inputs = torch.cat([in_context(own_features(features[row]))[row % step :: step].clone() for row in train])
        marked = torch.cat([labels[row][row % step :: step] for row in train])
        weights[f"{name}.token"] = fit_one(inputs, marked, TOKEN_C, Fitting(balanced=False))
        summaries = [summary(apply(weights[f"{name}.token"], in_context(own_features(features[row])))) for row in train]
        weights[f"{name}.answer"] = _fit_answers(torch.stack(summaries), torch.tensor((~known.correct[train]).tolist()))
        probe = TokenProbe(method, weights)
        p = [probe.logits(own_features(features[row]))[0].double().sigmoid().numpy() for row in validation]
        weights[f"{name}.flag"] = torch.tensor(character_cutoff(known.loc[validation], p), dtype=torch.float64)
    return weights, features


def features_of(method: TokenMethod, have_attention: bool, features: Tensor) -> Tensor:
    """Those that the method reads. Attention's is the last."""
    return features[:, :-1] if have_attention and not method.attention else features


def _fit_answers(summaries: Tensor, wrong: Tensor) -> Tensor:
    """Where nearly every answer has a span, or none has, the highest token stands for the answer."""
    if min(wrong.sum(), (~wrong).sum()) < FEWEST_PER_CLASS:
        return torch.tensor([1.0, 0, 0])
    return fit_one(summaries, wrong, ANSWER_C, Fitting(balanced=False))


def _fit_view(answers: Iterator[tuple[Tensor, Tensor, int]]) -> tuple[Tensor, Tensor]:
    """From each answer's features [tokens, width], labels and fold: a centre, and readouts [FOLDS + 1, width + 1].

    Those are for centred features: one without each fold, and then one with all. Only sums of products are kept, from
    which the folds also choose the penalty.
    """
    sums, centre = torch.empty(0), torch.empty(0)
    for features, marked, fold in answers:
        features = features.to(sums.device).float()
        if not len(sums):
            sums, centre = torch.zeros(FOLDS, *[features.shape[1] + 2] * 2), features.mean(0)
        columns = torch.column_stack([features - centre, torch.ones(len(features)), marked.to(sums.device)])
        sums[fold].addmm_(columns.T, columns)
    total = sums.sum(0)
    without = torch.stack([_ridges(total - own) for own in sums])  # [folds, ridges, width + 1]
    errors = torch.nn.functional.pad(without, (0, 1), value=-1)
    best = int(((errors @ sums) * errors).sum((0, 2)).argmin())
    return centre, torch.cat([without[:, best], _ridges(total)[best, None]])


def _ridges(sums: Tensor) -> Tensor:
    """[RIDGES, width + 1], from the sums of products of the features, a one and the label."""
    moments = sums.double() / sums[-2, -2].clamp(min=1)
    means = moments[-2]
    covariance = moments - means[:, None] * means
    spread = covariance.diagonal()[:-2].clamp(min=0).sqrt()
    factor = torch.where(spread > 1e-3 * means[:-2].abs() + 1e-9, 1 / spread, 0)  # rounding is no signal
    values, vectors = torch.linalg.eigh(covariance[:-2, :-2] * factor * factor[:, None])
    weights = (covariance[-1, :-2] * factor) @ vectors / (values + torch.tensor(RIDGES)[:, None]) @ vectors.T * factor
    return torch.column_stack([weights, means[-1] - weights @ means[:-2]]).float()
