"""Fits token probes from a run's stored readings, which are streamed and never held together."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from itertools import compress

import pandas as pd
import torch
from torch import Tensor

from anchorprobe.config.probe import Fitting
from anchorprobe.engine.every_token import Reading
from anchorprobe.long_answers.features import answers_of, copied
from anchorprobe.long_answers.network import fit_network
from anchorprobe.long_answers.probe import WHOLE_VIEWS, TokenProbe, in_context, joined, plain_features, pooling, views
from anchorprobe.long_answers.spans import character_cutoff, marked_counts
from anchorprobe.long_answers.whole import fit_stack, fit_view
from anchorprobe.probes.crossfit import FOLDS, fit_one, folds
from anchorprobe.probes.ridge import MOST_ROWS
from anchorprobe.runtime.fitting import on_device
from anchorprobe.runtime.progress import counted

RIDGES = (0.03, 0.1, 0.3, 1.0, 3.0)  # for standardised features, in units of the number of tokens
MOST_TOKENS = 100_000  # that the logistic regression is fitted on, evenly spread
TOKEN_C = 0.001


def fit_token_probes(
    samples: pd.DataFrame, readings: Sequence[Reading], needs: Mapping[str, Collection[str]], seed: int
) -> tuple[dict[str, Tensor], dict[str, list[tuple[Tensor, Tensor]]]]:
    """The weights of the methods whose `needs` are given, and each one's `logits` of the rows not trained on.

    A training row's features come from fits without its fold. No test row's spans are looked at.
    """
    fold, known = folds(samples, seed).tolist(), samples[samples.split != "test"]
    labels = {row: torch.from_numpy(marked_counts(sample) > 0) for row, sample in known.iterrows()}
    weights: dict[str, Tensor] = {}
    probes = [TokenProbe(weights, *one) for one in needs.items()]
    widest = max(probes, key=lambda one: one.attention)
    attention, copies = widest.attention, list(map(copied, answers_of(samples)))

    def training(view: int) -> Iterator[tuple[Tensor, Tensor, int]]:
        rows = counted([row for row in labels if fold[row] >= 0], f"regression {view + 1}, reply")
        return ((views(readings[row], attention)[view], labels[row], fold[row]) for row in rows)

    def inputs_of(network: int, row: int) -> Tensor:
        reading = readings[row]
        return joined(reading, plain_features(reading.ratings, copies[row]), attention)[network]

    for number in range(len(views(readings[0], attention))):
        found = on_device(lambda number=number: _fit_view(training(number)))
        weights[f"centre.{number}"], weights[f"view.{number}"] = found
    for number in range(1 + attention):
        network = fit_network(partial(inputs_of, number), labels, fold, seed)
        weights |= {f"network.{number}.{part}": one for part, one in network.items()}
    train, held_out, logits = samples.index[samples.split == "train"], samples[samples.split != "train"], {}
    features = {row: widest.token_features(readings[row], copies[row], fold[row]) for row in counted(train, "reply")}

    some = train[:: -(-len(train) // MOST_ROWS)]
    wrong, own_fold, unseen = torch.tensor((~samples.correct[some]).tolist()), torch.tensor(fold)[some.tolist()], []
    pooled = torch.stack([pooling(features[row]).T @ readings[row].hidden.flatten(1).float() for row in some])
    for view, rows in zip(WHOLE_VIEWS, pooled.unflatten(2, readings[0].hidden.shape[1:]).unbind(1), strict=True):
        centre, weight, scores = on_device(fit_view, rows, wrong, own_fold)
        weights |= {f"whole.{view}.centre": centre, f"whole.{view}.weight": weight}
        unseen.append(scores)

    step = -(-sum(len(labels[row]) for row in train) // MOST_TOKENS)
    for probe in probes:
        own = {row: one if probe.attention == attention else one[:, :-2] for row, one in features.items()}
        inputs = torch.cat([in_context(own[row])[row % step :: step].clone() for row in train])
        marked = torch.cat([labels[row][row % step :: step] for row in train])
        weights[f"{probe.name}.token"] = fit_one(inputs, marked, TOKEN_C, Fitting(balanced=False))
        evidence = torch.stack([probe.evidence(own[row])[1] for row in some])
        weights[f"{probe.name}.whole"] = fit_stack(torch.column_stack([evidence, *unseen]), wrong)
        scored = counted(held_out.index, "held-out reply")
        logits[probe.name] = [probe.logits(probe.features(readings[row], copies[row])) for row in scored]
        validation = held_out.split == "validation"
        p = [tokens.double().sigmoid().numpy() for tokens, _ in compress(logits[probe.name], validation)]
        weights[f"{probe.name}.flag"] = torch.tensor(character_cutoff(held_out[validation], p), dtype=torch.float64)
    return weights, logits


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
