"""Pathway reweighting (PR): attention from E_A to E_Q is rescaled in each layer, and a probe reads the result.

The scalars start from a fit of the plain probe's first-order expansion in them. They are then trained through the
model together with the probe, for as long as the validation rows gain. Every score comes from the model itself.
That takes as long as the rest of a study, so it is done under the first seed only. The others bring their own gates.
A probe that is no logistic regression has no such loss to share with the scalars, and keeps those of the first fit.
"""

from __future__ import annotations

from functools import cache, partial
from hashlib import sha256
from itertools import islice, product
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import expit

from anchorprobe.detectors.method import Fitted, Method, Weights
from anchorprobe.probes.family import family_of
from anchorprobe.runtime.progress import progress

if TYPE_CHECKING:
    from torch import Tensor

    from anchorprobe.detectors.inputs import Inputs
    from anchorprobe.detectors.replays import Replays
    from anchorprobe.detectors.training.data import Training
    from anchorprobe.detectors.training.joint import Reweighted

SPREADS = [0.03, 0.1, 0.3, 1.0]  # the standard deviations of the first fit's prior that are tried
ROUNDS, PATIENCE = 10, 2  # training ends after that many rounds, or that many steps in a row that gain nothing


def score(weights: Weights, inputs: Inputs) -> Tensor:
    import torch

    from anchorprobe.detectors.replays import Replays, scales

    replay = Replays(inputs, torch.ones(len(inputs.main), dtype=torch.bool))
    pi = inputs.logits(weights["gate"]).sigmoid()
    probe = weights.get("pr.probe", weights["probe"])  # in earlier detectors, PR reads with the plain probe
    return inputs.logits(probe, replay.read(scales(pi, weights["pr.scalars"])))


def fit(training: Training, blind: bool) -> Fitted:
    return training.once(_fit_all)[training.number, blind]


def fit_scalars(logits: Tensor, slope: Tensor, pi: Tensor, wrong: Tensor, fold: Tensor) -> Tensor:
    """α_Q and α_A as [2, layers], from the training rows' logits and their slopes [rows, layers] in the scales.

    The scalars' prior is chosen by cross-validation over `fold`.
    """
    import torch
    from scipy.optimize import minimize

    from anchorprobe.detectors.scores import fit_calibration
    from anchorprobe.detectors.training.joint import slopes_in_scalars
    from anchorprobe.probes.crossfit import FOLDS

    steepness, offset = fit_calibration(logits, wrong)
    base, targets = (steepness * logits + offset).numpy(), wrong.numpy()
    design = (steepness * slopes_in_scalars(pi, slope)).double().numpy()

    def loss(scalars: np.ndarray, rows: np.ndarray, spread: float = np.inf) -> tuple[float, np.ndarray]:
        z = base[rows] + design[rows] @ scalars
        value = (np.logaddexp(0, z) - targets[rows] * z).sum() + scalars @ scalars / (2 * spread**2)
        return value, (expit(z) - targets[rows]) @ design[rows] + scalars / spread**2

    def solve(rows: np.ndarray, spread: float) -> np.ndarray:
        return minimize(loss, np.zeros(design.shape[1]), (rows, spread), "L-BFGS-B", jac=True).x

    held_out = [(fold == number).numpy() for number in range(FOLDS)]
    best = min(SPREADS, key=lambda spread: sum(loss(solve(~rows, spread), rows)[0] for rows in held_out))
    return torch.from_numpy(solve(np.ones(len(base), bool), best)).float().view(2, -1)


def train_jointly(training: Training, replays: dict[str, Replays], pi: Tensor, start: Reweighted) -> Reweighted:
    """Of `start` and the rounds that follow it, the one with the lowest validation loss."""
    from anchorprobe.detectors.replays import scales
    from anchorprobe.detectors.training.joint import descend

    train, validation = training.rows("train"), training.rows("validation")
    fitting = training.run.main.probe.but(c=[training.run.probes.c])

    def loss(probe: Tensor, hidden: Tensor) -> float:
        return training.validation_loss(training.inputs.logits(probe, hidden), training.wrong, fitting.balanced)

    rounds = descend(replays["train"], pi[train], training.wrong[train], start, fitting)
    best, best_round, lowest = start, 0, np.inf
    for number, (found, _) in enumerate(islice(rounds, ROUNDS)):
        hidden = replays["validation"].read(scales(pi[validation], found.scalars))
        lowest = lowest if number else loss(start.probe, hidden)
        if (now := loss(found.probe, hidden)) < lowest:
            best, best_round, lowest = found, number, now
        if number - best_round >= PATIENCE:
            break
    progress.info("PR keeps round %d of 0..%d", best_round, number)
    return best


def _fit_all(training: Training) -> dict[tuple[int, bool], Fitted]:
    """PR and its blind twin under every seed, by (number, blind). They share passes, and are a shard each."""
    import torch

    from anchorprobe.detectors.replays import Replays, flows, scales
    from anchorprobe.detectors.training.gates import pathway_gate, seeded_pathways
    from anchorprobe.detectors.training.joint import Reweighted
    from anchorprobe.probes.crossfit import folds

    inputs, run, train = training.inputs, training.run, training.rows("train")
    replays = {split: Replays(inputs, training.rows(split)) for split in ("train", "validation", "test")}
    seeds = [training.under(number) for number in range(training.seeds)]
    gates = {(n, blind): seeds[n].shared(pathway_gate, blind) for n, blind in product(range(len(seeds)), (False, True))}

    @cache
    def slopes() -> Tensor:
        judges = seeds[0].shared(seeded_pathways).readouts
        assert judges is not None
        readouts = judges[None, train, :-1]
        return replays["train"].gradients(torch.ones(readouts.shape[1], inputs.layer + 1), readouts)[1][0]

    def trained(blind: bool) -> list[dict[str, object]]:
        before, fold = seeds[0].shared(seeded_pathways).logits[train], folds(run.samples, seeds[0].seed)[train]
        pi = gates[0, blind].pi
        first = fit_scalars(before, slopes(), pi[train], training.wrong[train], fold)
        found = Reweighted(first, run.readout)
        found = train_jointly(training, replays, pi, found) if family_of(run.main.probe).logistic else found
        return [scored(found, gates[number, blind].pi) for number in range(len(seeds))]

    def scored(found: Reweighted, pi: Tensor) -> dict[str, object]:
        scores = torch.zeros(len(train))  # the training rows are not scored
        for split in ("validation", "test"):
            rows = training.rows(split)
            scores[rows] = inputs.logits(found.probe, replays[split].read(scales(pi[rows], found.scalars)))
        return {"pr.scalars": found.scalars.tolist(), "pr.probe": found.probe.tolist(), "scores": scores.tolist()}

    used = [run.readout, train, training.rows("validation"), training.wrong & ~training.rows("test")]
    used += [gate.pi for gate in gates.values()]
    given = [
        [run.session(gradients=True).identity, run.main.model_dump(), inputs.layer, run.probes.c],
        [sha256(tensor.numpy().tobytes()).hexdigest() for tensor in used],
        [vars(flow) for flow in flows(inputs)],
    ]
    stored = run.shards.inside("trained").map([False, True], lambda kinds: list(map(trained, kinds)), given, size=1)
    fitted = {}
    for key, gate in gates.items():
        parts = stored[key[1]][key[0]]
        weights = {name: torch.tensor(values) for name, values in parts.items()}
        scores = weights.pop("scores")
        fitted[key] = Fitted(weights | {"probe": run.readout, "gate": gate.readout}, scores)
    return fitted


METHODS = [
    Method(
        name="pr_blind",
        title="PR, pathway-blind",
        version=2,
        order=70,
        needs=["model"],
        switch="pr",
        passes=2,
        fit=partial(fit, blind=True),
        description="PR with the probe's own verdict in the pathway's place.",
    ),
    Method(
        name="pr",
        title="PR",
        version=2,
        order=71,
        needs=["model"],
        switch="pr",
        passes=2,
        fit=partial(fit, blind=False),
        score=score,
        claim="Pathway reweighting beats the plain probe",
        twin="pr_blind",
        description="**Paper.** Attention from E_A to E_Q is rescaled in each layer by scalars that are trained with "
        "the probe. **Ours:** by 1 + π·α_Q − (1 − π)·α_A, after the softmax.",
    ),
]
