"""Pathway reweighting (PR): attention from E_A to E_Q is rescaled in each layer, and the plain probe reads the result.

Only the scalars are learnt. The probe's logit is expanded to first order in them, which takes one backward pass over
the training rows, and that expansion is fitted to convergence. Every score comes from the model itself.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from hashlib import sha256
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import expit

from anchorprobe.detectors.method import Fitted, Method, Weights
from anchorprobe.runtime.storage import digest
from anchorprobe.runtime.timing import arithmetic
from anchorprobe.spans.positions import probed_position

if TYPE_CHECKING:
    from torch import Tensor

    from anchorprobe.detectors.inputs import Inputs
    from anchorprobe.detectors.training import Training
    from anchorprobe.engine.flows import Replay
    from anchorprobe.engine.tree import Flow

SPREADS = [0.03, 0.1, 0.3, 1.0]  # the standard deviations of the scalars' prior that are tried


def scales(pi: Tensor, scalars: Tensor) -> Tensor:
    """1 + π·α_Q − (1 − π)·α_A as [rows, layers], from `pi` [rows] and `scalars` [2, layers]."""
    return 1 + pi[:, None] * scalars[0] - (1 - pi[:, None]) * scalars[1]


def score(weights: Weights, inputs: Inputs) -> Tensor:
    from anchorprobe.engine.flows import Replay

    replay = Replay(inputs.engine, _flows(inputs), inputs.site, inputs.layer)
    pi = inputs.logits(weights["gate"]).sigmoid()
    return inputs.logits(weights["probe"], replay.read(scales(pi, weights["pr.scalars"])))


def fit(training: Training, blind: bool) -> Fitted:
    return training.once(_fit_all)[training.number, blind]


def fit_scalars(logits: Tensor, slope: Tensor, pi: Tensor, wrong: Tensor, fold: Tensor) -> Tensor:
    """α_Q and α_A as [2, layers], from the training rows' logits and their slopes [rows, layers] in the scales.

    The scalars' prior is chosen by cross-validation over `fold`.
    """
    import torch
    from scipy.optimize import minimize

    from anchorprobe.detectors.calibration import fit_calibration
    from anchorprobe.probes.crossfit import FOLDS

    steepness, offset = fit_calibration(logits, wrong)
    base, targets = (steepness * logits + offset).numpy(), wrong.numpy()
    design = (steepness * torch.cat([pi[:, None] * slope, (pi[:, None] - 1) * slope], dim=1)).double().numpy()

    def loss(scalars: np.ndarray, rows: np.ndarray, spread: float = np.inf) -> tuple[float, np.ndarray]:
        z = base[rows] + design[rows] @ scalars
        value = (np.logaddexp(0, z) - targets[rows] * z).sum() + scalars @ scalars / (2 * spread**2)
        return value, (expit(z) - targets[rows]) @ design[rows] + scalars / spread**2

    def solve(rows: np.ndarray, spread: float) -> np.ndarray:
        return minimize(loss, np.zeros(design.shape[1]), (rows, spread), "L-BFGS-B", jac=True).x

    held_out = [(fold == number).numpy() for number in range(FOLDS)]
    best = min(SPREADS, key=lambda spread: sum(loss(solve(~rows, spread), rows)[0] for rows in held_out))
    return torch.from_numpy(solve(np.ones(len(base), bool), best)).float().view(2, -1)


def _fit_all(training: Training) -> dict[tuple[int, bool], Fitted]:
    """PR and its blind twin under every seed, by (number, blind). They share their passes over the model."""
    import torch

    from anchorprobe.detectors.gates import pathway_gate, seeded_pathways
    from anchorprobe.probes.crossfit import folds

    inputs, probe, train = training.inputs, training.run.readout, training.rows("train")
    seeds = [training.under(number) for number in range(training.seeds)]
    readouts = torch.stack([seed.shared(seeded_pathways).readouts for seed in seeds])[:, train, :-1]

    def slopes(replay: Replay, rows: list[int]) -> Tensor:
        return replay.gradients(torch.ones(len(rows), inputs.layer + 1), readouts[:, rows])[1]

    weights, variants = {}, []
    for seed, slope in zip(seeds, _replayed(training, train, slopes, readouts, "slopes"), strict=True):
        before, fold = seed.shared(seeded_pathways).logits[train], folds(seed.run.samples, seed.seed)[train]
        for blind in (False, True):
            gate = seed.shared(pathway_gate, blind)
            scalars = fit_scalars(before, slope, gate.pi[train], training.wrong[train], fold)
            weights[seed.number, blind] = {"probe": probe, "gate": gate.readout, "pr.scalars": scalars}
            variants.append(scales(gate.pi, scalars))
    held_out = torch.stack(variants)[:, ~train]

    def logits(replay: Replay, rows: list[int]) -> Tensor:
        return torch.stack([inputs.logits(probe, replay.read(variant[rows])) for variant in held_out])

    scores = torch.full((len(variants), len(train)), torch.nan)  # the training rows are not run again
    scores[:, ~train] = _replayed(training, ~train, logits, [probe, held_out], "logits")
    return {key: Fitted(own, found) for (key, own), found in zip(weights.items(), scores, strict=True)}


def _flows(inputs: Inputs) -> list[Flow]:
    """For each row, the attention from E_A to E_Q."""
    from anchorprobe.engine.tree import Flow

    return [
        Flow(
            [int(number) for number in sample.input_ids],
            probed_position(sample, inputs.token),
            [int(position) for position in sample.question_tokens],
            [int(position) for position in sample.answer_tokens],
        )
        for sample in inputs.samples.itertuples()
    ]


def _replayed(
    training: Training, among: Tensor, compute: Callable[[Replay, list[int]], Tensor], uses: Iterable[Tensor], name: str
) -> Tensor:
    """`compute` for the rows `among`, in resumable shards. It gives [k, rows, ...], and reads the tensors in `uses`."""
    import torch

    from anchorprobe.engine.flows import Replay

    inputs, run = training.inputs, training.run
    flows = list(compress(_flows(inputs), among))

    def block(rows: list[int]) -> list[object]:
        engine = inputs.engine
        with arithmetic():
            replay = Replay(engine, [flows[row] for row in rows], inputs.site, inputs.layer)
            return compute(replay, rows).transpose(0, 1).tolist()

    contents = digest([sha256(tensor.numpy().tobytes()).hexdigest() for tensor in uses], [vars(flow) for flow in flows])
    given = [run.session(gradients=True).identity, inputs.site, inputs.layer, contents]
    return torch.tensor(run.shards.inside(name).map(list(range(len(flows))), block, given)).transpose(0, 1)


METHODS = [
    Method(
        name="pr_blind",
        title="PR, pathway-blind",
        order=70,
        needs=["model"],
        switch="pr",
        fit=partial(fit, blind=True),
        description="PR with the probe's own verdict in the pathway's place.",
    ),
    Method(
        name="pr",
        title="PR",
        order=71,
        needs=["model"],
        switch="pr",
        fit=partial(fit, blind=False),
        score=score,
        claim="Pathway reweighting beats the plain probe",
        twin="pr_blind",
        description="**Paper.** Attention from E_A to E_Q is rescaled in each layer by learnt scalars. **Ours:** by "
        "1 + π·α_Q − (1 − π)·α_A, after the softmax, and read by the plain probe.",
    ),
]
