"""Pathway reweighting's training, on a stand-in for the model whose optimum a general optimiser can find."""

from itertools import islice
from types import SimpleNamespace

import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from anchorprobe.config.probe import Fitting, MainProbe
from anchorprobe.detectors.methods.reweighting import train_jointly
from anchorprobe.detectors.training.data import Training
from anchorprobe.detectors.training.joint import Reweighted, descend, scales
from anchorprobe.probes.crossfit import apply, fit_one

ROWS, FITTING = 900, Fitting(c=[0.1], balanced=False, standardize=False)


class Bent:
    """Activations that depend on two layers' scales, and not linearly."""

    def __init__(self, rest, flows):
        self.rest, self.flows = rest, flows

    def read(self, scales):
        return 2 * (0.5 * (self.rest + (scales[..., None] * self.flows).sum(1))).tanh()

    def gradients(self, scales, readouts):
        hidden = self.read(scales := scales.clone().requires_grad_())
        return hidden.detach(), torch.autograd.grad(hidden, scales, readouts[0])[0][None]


def world(helps):
    """With `helps`, the first layer's flow is noise in one pathway, and the second one's carries the truth."""
    torch.manual_seed(0)
    wrong, pi = torch.rand(ROWS) < 0.5, torch.rand(ROWS).round()
    rest, flows = torch.randn(ROWS, 4), 0.01 * torch.randn(ROWS, 2, 4)
    rest[:, 0] += wrong.float() - 0.5
    if helps:
        flows[:, 0] += 2 * pi[:, None] * torch.randn(ROWS, 4)
        flows[:, 1, 1] += 0.3 * (wrong.float() - 0.5) + 0.4 * torch.randn(ROWS)
    plain = fit_one(Bent(rest, flows).read(torch.ones(ROWS, 2))[:300], wrong[:300], 0.1, FITTING)
    return wrong, pi, rest, flows, Reweighted(torch.zeros(2, 2), plain)


def test_the_rounds_reach_what_gradient_descent_on_scalars_and_probe_does():
    wrong, pi, rest, flows, start = world(helps=True)
    model = Bent(rest, flows)
    losses = [loss for _, loss in islice(descend(model, pi, wrong, start, FITTING), 25)]

    scalars, probe = start.scalars.clone().requires_grad_(), start.probe.clone().requires_grad_()
    optimiser = torch.optim.Adam([scalars, probe], lr=0.05)
    for _ in range(600):
        logits = apply(probe, model.read(scales(pi, scalars)))
        loss = (
            binary_cross_entropy_with_logits(logits, wrong.float(), reduction="sum") + probe[:-1].square().sum() / 0.2
        )
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    assert min(losses) == pytest.approx(loss.item(), rel=0.02) and min(losses) < 0.9 * losses[0]


@pytest.mark.parametrize("helps", [True, False])
def test_training_gains_on_new_rows_only_where_rescaling_can_help(helps):
    wrong, pi, rest, flows, start = world(helps)
    splits = dict(zip(["train", "validation", "test"], torch.eye(3).bool().repeat_interleave(300, 1), strict=True))
    main = MainProbe(site="mlp", token="final", probe=FITTING)
    run = SimpleNamespace(wrong=wrong, rows=splits.get, main=main, probes=SimpleNamespace(c=0.1))
    replays = {name: Bent(rest[rows], flows[rows]) for name, rows in splits.items()}
    found = train_jointly(Training(run, SimpleNamespace(logits=apply)), replays, pi, start)

    def loss(one, test=splits["test"]):
        logits = apply(one.probe, replays["test"].read(scales(pi[test], one.scalars)))
        return float(binary_cross_entropy_with_logits(logits, wrong[test].float()))

    assert loss(start) - loss(found) > 0.03 if helps else abs(loss(start) - loss(found)) < 0.005
    assert found.scalars[0, 0] < -0.5 or not helps
