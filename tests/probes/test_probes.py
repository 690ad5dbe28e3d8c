"""The probes against scikit-learn, and the choice of their penalty."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from studies import ROOT

from anchorprobe.activations.store import Activations
from anchorprobe.config.probe import Fitting
from anchorprobe.probes.logistic import fit_logistic
from anchorprobe.probes.train import score_probes, train_probes
from anchorprobe.runtime.storage import read_csv, write_json
from anchorprobe.runtime.tensors import save_tensors
from anchorprobe.tables.describe import describe


def activations(rows, width, signal=0.5):
    """Three layers of correlated features on very different scales. One row in five is right."""
    draw = torch.Generator().manual_seed(0)
    wrong = torch.rand(rows, generator=draw) < 0.8
    features = torch.randn(3, rows, width, generator=draw)
    features += torch.randn(3, rows, 3, generator=draw) @ torch.randn(3, 3, width, generator=draw)
    features += signal * wrong[:, None] * torch.randn(3, 1, width, generator=draw)
    return (features + 3) * torch.logspace(-1, 1, width), wrong


@pytest.mark.parametrize(
    ("rows", "width", "signal", "balanced", "standardize"),
    [(300, 20, 0.5, True, True), (60, 200, 0.5, True, True), (200, 30, 9, True, True), (300, 20, 0.5, False, False)],
)
def test_probes_equal_scikit_learns(rows, width, signal, balanced, standardize):
    features, wrong = activations(rows + 100, width, signal)
    features[:, :, 0] = 7.3  # a dead feature
    cs = [1e-4, 0.01, 1.0]
    weight, bias = fit_logistic(features[:, :rows], wrong[:rows], cs, balanced, standardize)
    for layer, values in enumerate(features.double().numpy()):
        for slot, c in enumerate(cs):
            probe = LogisticRegression(
                C=c, class_weight="balanced" if balanced else None, solver="newton-cholesky", tol=1e-10
            )
            reference = make_pipeline(StandardScaler(with_std=standardize), probe).fit(values[:rows], wrong[:rows])
            ours = torch.sigmoid(features[layer, rows:] @ weight[layer, slot] + bias[layer, slot])
            np.testing.assert_allclose(ours, reference.predict_proba(values[rows:])[:, 1], atol=2e-3)


def test_a_layer_without_variance_gives_an_undecided_probe():
    features, wrong = activations(50, 8)
    features[1] = 0.1
    weight, bias = fit_logistic(features, wrong, [0.01])
    assert weight[1].abs().max() == 0 and abs(bias[1].item()) < 1e-4
    assert weight[0].abs().max() > 0


def stored_run(folder, features, wrong):
    samples = pd.DataFrame({"correct": ~wrong.numpy(), "split": ["train", "validation", "test"] * (len(wrong) // 3)})
    ids = list(map(str, samples.index))
    for name, block in zip("ab", features.chunk(2, dim=1), strict=True):
        save_tensors(folder / name, {"clean.mlp.final": block.contiguous()})
    shape = {"layers": len(features), "width": features.shape[2]}
    write_json(folder / "index.json", {**shape, "ids": ids, "shards": ["a", "b"], "conditions": ["clean"]})
    return Activations(folder / "index.json", "mlp", "final", ids), samples


def test_the_penalty_follows_the_validation_loss(tmp_path):
    chosen = {
        signal: train_probes(*stored_run(tmp_path, *activations(300, 40, signal)), Fitting(c=[1e-4, 1.0])).c
        for signal in (0, 3)
    }
    assert chosen == {0: 1e-4, 3: 1.0}


def test_validation_rows_of_one_kind_choose_nothing(tmp_path):
    features, wrong = activations(300, 40)
    wrong[1::3] = True
    stored, samples = stored_run(tmp_path, features, wrong)
    probes = train_probes(stored, samples, Fitting(c=[1e-4, 0.01, 1.0]))
    scores = score_probes(probes, stored, samples)
    assert probes.c == 0.01 and list(scores.best) == [False, True, False]

    run = {"model": "m", "dataset": "d"}
    summary = read_csv(ROOT / "tests/stored/format-1/tables/summary.csv").assign(**run)
    exclusions = pd.DataFrame([run | {"stage": "sample", "reason": "refusal", "n": 3}])
    printed = describe(summary, exclusions, scores.assign(**run))
    assert "m/d: the validation rows lack" in printed and "m/d: excluded: 3 refusal" in printed


def test_test_rows_shape_no_choice(tmp_path):
    features, wrong = activations(300, 40)
    found = []
    for _ in range(2):
        stored, samples = stored_run(tmp_path, features, wrong)
        probes = train_probes(stored, samples, Fitting(c=[1e-3, 0.01, 0.1]))
        found.append((probes, score_probes(probes, stored, samples)))
        wrong[2::3] = ~wrong[2::3]
        features[:, 2::3] *= 1.01
    (first, first_scores), (second, second_scores) = found
    assert torch.equal(first.weight, second.weight) and first_scores.best.equals(second_scores.best)
    assert first_scores.test_auroc.min() > 80 and second_scores.test_auroc.max() < 20


def test_layers_fitted_apart_equal_layers_fitted_together(tmp_path, monkeypatch):
    stored, samples = stored_run(tmp_path, *activations(300, 40))
    together = train_probes(stored, samples, Fitting(c=[1e-3, 0.1]))
    monkeypatch.setattr("anchorprobe.runtime.fitting.CPU_CHUNK_BYTES", 1)
    apart = train_probes(stored, samples, Fitting(c=[1e-3, 0.1]))
    torch.testing.assert_close(apart.p_wrong(stored, "clean"), together.p_wrong(stored, "clean"), atol=2e-3, rtol=0)
