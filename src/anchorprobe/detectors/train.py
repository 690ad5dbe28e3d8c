"""Trains every detector on a pool's training rows, and calibrates it on the validation rows."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from anchorprobe.detectors import baselines, heads
from anchorprobe.detectors.combined import fit_combined
from anchorprobe.detectors.inputs import Inputs
from anchorprobe.detectors.mixture import Gate, fit_experts, fit_gate
from anchorprobe.detectors.pool import Pool
from anchorprobe.detectors.reweighting import fit_scalars, reweighted_logits, slopes
from anchorprobe.progress import progress
from anchorprobe.s5_probes.crossfit import folds
from anchorprobe.s6_interventions.awareness import Pathways, pathways
from anchorprobe.s6_interventions.refits import random_source


@dataclass
class _Seed:
    number: int
    pathways: Pathways
    gates: dict[str, Gate]  # by the suffix of the methods that use them
    weights: heads.Weights
    scores: dict[str, Tensor] = field(default_factory=dict)


def train_detectors(pool: Pool, session: Any) -> tuple[heads.Weights, pd.DataFrame]:
    """The first seed's weights, and every method's and seed's scores of the validation and test rows."""
    inputs, first = pool.inputs(pool.layer), pool.settings["seed"]
    seeds = [_mixtures(pool, inputs, number) for number in range(first, first + pool.settings["seeds"])]
    progress.info("mixtures fitted")
    fixed = baselines.fixed_baselines(pool, inputs)
    for seed, (weights, combined) in zip(seeds, fit_combined(pool, inputs, [s.number for s in seeds]), strict=True):
        seed.weights |= weights
        seed.scores |= combined | fixed | {"shuffled": baselines.shuffled(pool, inputs, seed.number - first)}
    progress.info("baselines and combined detectors fitted")
    if pool.settings["pr"]:
        _reweighting(pool, session, seeds)

    validation, held_out, tables = pool.rows("validation"), ~pool.rows("train"), []
    rows = pool.samples[held_out.numpy()][["dataset", "id", "split", "correct"]]
    for seed in seeds:
        pi = heads.p_q_anchored(seed.weights, inputs.main)[held_out].numpy()
        for method, scores in seed.scores.items():
            calibration = heads.fit_calibration(scores[validation], pool.wrong[validation])
            if method in heads.SAVED_METHODS:
                seed.weights[f"{method}.calibration"] = calibration
            p = heads.calibrated(scores[held_out], calibration).numpy()
            tables.append(rows.assign(method=method, seed=seed.number - first, p_hallucination=p, p_q_anchored=pi))
    if pool.settings["p_true"] and len(pool.runs) == 1:
        p = baselines.p_false(pool).numpy()
        tables.append(rows[rows.split == "test"].assign(method="p_true", seed=0, p_hallucination=p))
    return seeds[0].weights, pd.concat(tables, ignore_index=True)


def _mixtures(pool: Pool, inputs: Inputs, number: int) -> _Seed:
    """A pathway-blind twin has the probe's own verdict in the pathway's place, and so needs no knockout."""
    found, main, probe = pathways(pool, number), inputs.main, pool.readout
    said_right, draw = found.logits <= 0, random_source(pool, number % 2**32)
    gates = {"": fit_gate(pool, main, found.q_anchored, number), "_blind": fit_gate(pool, main, said_right, number)}
    pi, blind_pi = gates[""].pi, gates["_blind"].pi
    experts = fit_experts(pool, main, found.q_anchored, pi, probe)
    any_groups = found.q_anchored[torch.from_numpy(draw.permutation(len(main)))]
    seed = _Seed(number, found, gates, {"probe": probe, "gate": gates[""].readout, "mop.experts": experts})
    seed.scores = {
        **{method: heads.logits(method, seed.weights, inputs) for method in ("probe", "mop")},
        "mop_random_gate": heads.mixture(torch.from_numpy(draw.random(len(main))), experts, main),
        "mop_plain_experts": heads.mixture(pi, fit_experts(pool, main, any_groups, pi, probe), main),
        "mop_blind": heads.mixture(blind_pi, fit_experts(pool, main, said_right, blind_pi, probe), main),
    }
    return seed


def _reweighting(pool: Pool, session: Any, seeds: list[_Seed]) -> None:
    train, variants = pool.rows("train"), []
    all_slopes = slopes(pool, session, torch.stack([seed.pathways.readouts for seed in seeds]))
    for seed, slope in zip(seeds, all_slopes, strict=True):
        fold = folds(pool.samples, seed.number)[train]
        for suffix, gate in seed.gates.items():
            scalars = fit_scalars(seed.pathways.logits[train], slope, gate.pi[train], pool.wrong[train], fold)
            seed.weights |= {} if suffix else {"pr.scalars": scalars}
            variants.append((seed, f"pr{suffix}", heads.scales(gate.pi, scalars)))
    logits = reweighted_logits(pool, session, seeds[0].weights["probe"], [scales for _, _, scales in variants])
    for (seed, method, _), scores in zip(variants, logits, strict=True):
        seed.scores[method] = scores
