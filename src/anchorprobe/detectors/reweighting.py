"""Pathway reweighting: attention from E_A to E_Q is rescaled in each layer, and the plain probe reads the result.

Only the scalars are learnt. The probe's logit is expanded to first order in them, which takes one backward pass over
the training rows, and that expansion is fitted to convergence. Every score comes from the model itself.
"""

import hashlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.optimize import minimize
from scipy.special import expit
from torch import Tensor

from anchorprobe.detectors.heads import fit_calibration
from anchorprobe.engine.flows import Replay
from anchorprobe.engine.tree import Flow
from anchorprobe.s3_spans.samples import probed_position
from anchorprobe.s5_probes.crossfit import FOLDS, apply
from anchorprobe.s6_interventions.run import Run
from anchorprobe.shards import map_in_shards
from anchorprobe.storage import digest
from anchorprobe.timing import arithmetic
from anchorprobe.versions import VERSIONS

SPREADS = [0.03, 0.1, 0.3, 1.0]  # the standard deviations of the scalars' prior that are tried


def answer_flows(samples: pd.DataFrame, token: str) -> list[Flow]:
    return [
        Flow(
            [int(number) for number in sample.input_ids],
            probed_position(sample, token),
            [int(position) for position in sample.question_tokens],
            [int(position) for position in sample.answer_tokens],
        )
        for sample in samples.itertuples()
    ]


def slopes(run: Run, session: Any, readouts: Tensor) -> Tensor:
    """∂logit/∂scale at 1, as [seeds, training rows, layers], from each row's probe [seeds, rows, width + 1]."""
    train = run.rows("train")
    weights = readouts[:, train, :-1]

    def compute(replay: Replay, rows: list[int]) -> Tensor:
        return replay.gradients(torch.ones(len(rows), run.layer + 1), weights[:, rows])[1]

    return _in_shards(run, session, train, compute, weights, "slopes")


def reweighted_logits(run: Run, session: Any, probe: Tensor, variants: Sequence[Tensor]) -> Tensor:
    """[variants, rows], under each variant's scales [rows, layers]. Training rows are not run, and get NaN."""
    held_out = ~run.rows("train")
    scales = torch.stack(list(variants))[:, held_out]

    def compute(replay: Replay, rows: list[int]) -> Tensor:
        return torch.stack([apply(probe, replay.read(variant[rows])) for variant in scales])

    logits = torch.full((len(scales), len(held_out)), torch.nan)
    logits[:, held_out] = _in_shards(run, session, held_out, compute, [probe, scales], "logits")
    return logits


def fit_scalars(logits: Tensor, slope: Tensor, pi: Tensor, wrong: Tensor, fold: Tensor) -> Tensor:
    """α_Q and α_A as [2, layers], from training rows. Their prior is chosen by cross-validation among those."""
    steepness, offset = fit_calibration(logits, wrong)
    base, targets = (steepness * logits + offset).numpy(), wrong.numpy()
    design = (steepness * torch.cat([pi[:, None] * slope, (pi[:, None] - 1) * slope], dim=1)).double().numpy()

    def loss(scalars: np.ndarray, rows: np.ndarray, spread: float = np.inf) -> tuple[float, np.ndarray]:
        z = base[rows] + design[rows] @ scalars
        value = (np.logaddexp(0, z) - targets[rows] * z).sum() + scalars @ scalars / (2 * spread**2)
        return value, (expit(z) - targets[rows]) @ design[rows] + scalars / spread**2

    def fit(rows: np.ndarray, spread: float) -> np.ndarray:
        return minimize(loss, np.zeros(design.shape[1]), (rows, spread), "L-BFGS-B", jac=True).x

    held_out = [(fold == number).numpy() for number in range(FOLDS)]
    best = min(SPREADS, key=lambda spread: sum(loss(fit(~rows, spread), rows)[0] for rows in held_out))
    return torch.from_numpy(fit(np.ones(len(base), bool), best)).float().view(2, -1)


def _in_shards(
    run: Run, session: Any, among: Tensor, compute: Callable[[Replay, list[int]], Tensor], given: Any, name: str
) -> Tensor:
    """`compute` gives [k, rows, ...], and depends on the tensors in `given`."""
    flows = answer_flows(run.samples[among.numpy()], run.token)

    def block(rows: list[int]) -> list[Any]:
        engine = session.engine
        with arithmetic():
            replay = Replay(engine, [flows[row] for row in rows], run.site, run.layer)
            return compute(replay, rows).transpose(0, 1).tolist()

    contents = digest(
        [hashlib.sha256(tensor.numpy().tobytes()).hexdigest() for tensor in given], [vars(flow) for flow in flows]
    )
    settings = [VERSIONS["reweighting"], session.identity, run.site, run.layer, contents]
    return torch.tensor(map_in_shards(list(range(len(flows))), block, run.shards / name, settings)).transpose(0, 1)
