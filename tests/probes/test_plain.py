"""The plain recipe follows scikit-learn's own path, on the CPU and on a GPU."""

import numpy as np
import pytest
import torch
from engine.pretend_gpus import PretendGpus
from sklearn.linear_model import LogisticRegression

from anchorprobe.probes import lbfgs
from anchorprobe.probes.crossfit import fit_drawn, fit_one, fit_readouts
from anchorprobe.probes.family import built_in_families
from anchorprobe.runtime import fitting

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
PLAIN = built_in_families()["plain"].fitting()


def activations(rows, width, seed=0, steep=1.0):
    """With a large mean and a falling spectrum, as real ones have, so that L-BFGS is slow."""
    draw = torch.Generator().manual_seed(seed)
    hidden = torch.randn(rows, width, generator=draw)
    labels = hidden[:, :20].sum(1) + 3 * torch.randn(rows, generator=draw) > 1
    turn = torch.linalg.qr(torch.randn(width, width, generator=draw)).Q
    return (hidden * 60 / torch.arange(1, width + 1) ** steep) @ turn + 5 * torch.randn(width, generator=draw), labels


def probabilities(readout, features):
    return (features @ readout[:-1] + readout[-1]).sigmoid().numpy()


@pytest.mark.parametrize("width", [40, 300])
@pytest.mark.parametrize("steps", [1, 2, 5, 14])
def test_each_early_step_is_scikit_learns(width, steps, monkeypatch):
    features, labels = activations(120, width)
    weights = torch.rand(120, generator=torch.Generator().manual_seed(1)) * (torch.arange(120) % 5 > 0)
    monkeypatch.setattr(lbfgs, "STEPS", steps)
    found = probabilities(fit_readouts(features, labels, PLAIN, weights)[0], features)
    expected, later = (
        LogisticRegression(max_iter=count).fit(features.double(), labels, weights).predict_proba(features)[:, 1]
        for count in (steps, steps + 1)
    )
    assert np.abs(found - expected).max() < 1e-3 < np.abs(later - expected).max()


def test_where_it_stops_it_is_as_near_to_scikit_learn_as_that_is_to_itself_on_reordered_rows():
    ours, own, optimum = [], [], []
    for seed in range(8):
        features, labels = activations(500, 400, seed)
        (train, unseen), labels, order = (
            features.split([300, 200]),
            labels[:300],
            torch.randperm(300, generator=torch.Generator().manual_seed(seed)),
        )
        first, reordered, converged = (
            LogisticRegression(**options).fit(train[rows].numpy(), labels[rows]).predict_proba(unseen.numpy())[:, 1]
            for rows, options in [(slice(None), {}), (order, {}), (order, {"max_iter": 3000})]
        )
        found = probabilities(fit_readouts(train, labels, PLAIN)[0], unseen)
        for distances, other in [(ours, found), (own, reordered), (optimum, converged)]:
            distances.append(np.abs(other - first).mean())
    assert np.mean(ours) < 1.5 * np.mean(own) < np.mean(optimum)


def test_it_stops_where_scikit_learn_finds_the_loss_flat():
    features, labels = activations(80, 300, steep=0)
    fitted = LogisticRegression().fit(features.double(), labels)
    assert fitted.n_iter_[0] < 40
    np.testing.assert_allclose(
        fit_readouts(features, labels, PLAIN)[0, :-1], fitted.coef_[0], rtol=0, atol=5e-3 * np.abs(fitted.coef_).max()
    )


def test_draws_that_share_a_gram_matrix_equal_fits_of_their_own():
    features, labels = activations(100, 200, steep=0.2)
    draws = [torch.arange(10, 90), torch.randint(100, (100,), generator=torch.Generator().manual_seed(0))]
    for rows, readout in zip(draws, fit_drawn(features, labels, draws, 1.0, PLAIN), strict=True):
        alone = fit_one(features[rows], labels[rows], 1.0, PLAIN)
        np.testing.assert_allclose(probabilities(readout, features), probabilities(alone, features), atol=0.02)


@pytest.mark.parametrize("recipe", ["plain", "tuned"])
def test_a_gpu_fits_the_same_probes(recipe, monkeypatch):
    features, labels = activations(60, 90)
    expected = fit_readouts(features.bfloat16(), labels, built_in_families()[recipe].fitting())
    monkeypatch.setattr(fitting, "fitting_device", lambda: "cuda:0")
    with PretendGpus():
        found = fit_readouts(features.bfloat16(), labels, built_in_families()[recipe].fitting())
        assert found.device.type == "cpu"
    assert found.equal(expected)
