"""The probe families against scikit-learn and against literal loops, and what a study file may say of them."""

import numpy as np
import pandas as pd
import pytest
import torch
from engine.pretend_gpus import PretendGpus
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.neighbors import NearestCentroid
from sklearn.neural_network import MLPClassifier
from studies import ROOT, blocks
from torch.nn.functional import softplus

from anchorprobe import AnchorprobeError, Probes
from anchorprobe.activations.store import Activations
from anchorprobe.config.probe import Fitting, MainProbe
from anchorprobe.experiments import self_awareness, shuffled, stability
from anchorprobe.experiments.causal import steering
from anchorprobe.knockout.pathways import pathways
from anchorprobe.knockout.run import ExperimentRun
from anchorprobe.probes.crossfit import fit_one
from anchorprobe.probes.families import mlp
from anchorprobe.probes.family import built_in_families
from anchorprobe.probes.fit import fit_weights
from anchorprobe.probes.train import score_probes, train_and_score, train_many, train_probes
from anchorprobe.runtime import fitting
from anchorprobe.runtime.storage import write_json
from anchorprobe.runtime.tensors import save_tensors
from anchorprobe.study.reading import study_of, without_plugins

FAMILIES = built_in_families()
MINIMAL = {"models": {"m": {"id": "a/b"}}, "datasets": {"cities": {}}}
(EXAMPLE,) = blocks(ROOT / "docs/plugins.md", "python")
LINEAR = """
from anchorprobe.plugin import Family

def fit(examples):
    from sklearn.linear_model import LogisticRegression
    import torch

    found = LogisticRegression(C=examples.c, tol=1e-8).fit(examples.features, examples.labels, examples.row_weights)
    return {"weight": torch.tensor(found.coef_), "bias": torch.tensor(found.intercept_)}

FAMILY = Family(name="distances", fit=fit, options={"c": [1e-4, 0.1], "balanced": True})
"""


@pytest.fixture
def data(tmp_path):
    """Layer 0 holds the label along one direction, and layer 1 only in the product of two features."""
    draw = torch.Generator().manual_seed(0)
    features, wrong = torch.randn(2, 450, 6, generator=draw), torch.rand(450, generator=draw) < 0.7
    features[0] += wrong[:, None]
    features[1, :, 0] = features[1, :, 0].abs() * features[1, :, 1].sign() * (2 * wrong - 1)
    features = (features + 3) * torch.linspace(0.5, 2, 6)
    samples = pd.DataFrame({"correct": ~wrong.numpy(), "split": ["train", "validation", "test"] * 150})
    ids = list(map(str, samples.index))
    save_tensors(tmp_path / "a", {"clean.mlp.final": features})
    write_json(tmp_path / "index.json", {"layers": 2, "width": 6, "ids": ids, "shards": ["a"], "conditions": ["clean"]})
    return features, wrong, Activations(tmp_path / "index.json", "mlp", "final", ids), samples


def from_plugin(folder, source):
    (file := folder / "family.py").write_text(source)
    study = study_of(MINIMAL | {"plugins": [str(file)], "probe": {"recipe": "distances"}, "detectors": False})
    return study.probe.fitting.among(study.plugins)


@pytest.mark.parametrize("standardize", [False, True])
def test_class_means_is_the_nearer_mean_with_the_odds_of_a_discriminant_along_their_difference(data, standardize):
    features, wrong = data[0][0], data[1]
    scaled = (features / (features.std(0) if standardize else 1)).double().numpy()
    balanced, unbalanced = (
        features @ readout[:-1] + readout[-1]
        for on in (True, False)
        for readout in [
            fit_one(features, wrong, 1, FAMILIES["class_means"].fitting(balanced=on, standardize=standardize))
        ]
    )
    assert np.array_equal(balanced > 0, NearestCentroid().fit(scaled, wrong).predict(scaled))
    along = scaled @ (scaled[wrong].mean(0) - scaled[~wrong].mean(0))[:, None]
    expected = LinearDiscriminantAnalysis(solver="lsqr").fit(along, wrong).decision_function(along)
    np.testing.assert_allclose(unbalanced, expected, atol=1e-3)


@pytest.mark.parametrize("name", FAMILIES)
def test_no_spread_within_the_classes_or_none_at_all_gives_finite_probes(name):
    wrong = torch.arange(20) % 2 == 0
    features, how = torch.stack([wrong[:, None].float().expand(-1, 3), torch.ones(20, 3)]), FAMILIES[name].fitting()
    weights = {key: one[:, 0, -1] for key, one in fit_weights(features, wrong[None], how).items()}
    apart, alike = Probes.of(weights, 1, how).logits(features)
    assert (apart > 0).equal(wrong) and apart.isfinite().all() and alike.abs().max() < 0.05


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_mlp_reaches_scikit_learns_loss_and_reads_what_no_linear_probe_can(data):
    features, wrong, stored, samples = data
    aurocs = {
        name: train_and_score([stored], samples, one.fitting())[0][1].test_auroc for name, one in FAMILIES.items()
    }
    assert min(one[0] for one in aurocs.values()) > 85
    assert aurocs.pop("mlp")[1] > 95 and max(one[1] for one in aurocs.values()) < 70

    design = (features[1] - features[1].mean(0)) / features[1].std(0, correction=0)
    fitted = fit_weights(design[None], wrong[None], FAMILIES["mlp"].fitting(c=[0.3], balanced=False))
    own = {name: one[0, 0, 0] for name, one in fitted.items()}
    penalty = (own["hidden.weight"].square().sum() + own["output.weight"].square().sum()) / 0.6
    loss = softplus((1 - 2 * wrong) * mlp.logits(own, design)).sum() + penalty
    reference = MLPClassifier([mlp.UNITS], alpha=1 / 0.3, solver="lbfgs", random_state=0).fit(design, wrong)
    assert float(loss) == pytest.approx(len(wrong) * reference.loss_, rel=0.03)


@pytest.mark.parametrize("name", ["class_means", "mlp", "distances"])
def test_sets_of_labels_fitted_together_on_a_gpu_equal_each_layer_fitted_alone(data, name, tmp_path, monkeypatch):
    _, wrong, stored, samples = data
    monkeypatch.setattr(mlp, "STEPS", 5)
    how = FAMILIES[name].fitting() if name in FAMILIES else from_plugin(tmp_path, EXAMPLE)
    how, labels = how.but(c=how.c[::3]), torch.stack([wrong, wrong.roll(1)])
    with monkeypatch.context() as apart:
        apart.setattr(fitting, "CPU_CHUNK_BYTES", 1)
        alone = [train_probes(stored, samples, how, one) for one in labels]
        expected = [one.p_wrong(stored, "clean") for one in alone]
        pd.testing.assert_frame_equal(
            train_and_score([stored], samples, how)[0][1], score_probes(alone[0], stored, samples)
        )
    monkeypatch.setattr(fitting, "fitting_device", lambda: "cuda:0")
    monkeypatch.setattr("anchorprobe.probes.train.layer_chunks", lambda *_, **__: [slice(0, 2)])
    with PretendGpus():
        found = [one.p_wrong(stored, "clean") for one in train_many(stored, samples, how, labels)]
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=0)


def test_a_linear_plugin_gets_penalties_and_weights_and_its_file_needs_no_plugin(data, tmp_path):
    features, _, stored, samples = data
    train_probes(stored, samples, from_plugin(tmp_path, LINEAR)).save(tmp_path / "probes")
    (tmp_path / "family.py").unlink()
    found = Probes.load(tmp_path / "probes")
    expected = train_probes(stored, samples, Fitting(c=[1e-4, 0.1], standardize=False))
    assert (found.c, found.weight.shape, found.bias.shape) == (0.1, (2, 6), (2,))
    torch.testing.assert_close(found.logits(features), expected.logits(features), atol=0.02, rtol=0)


def test_a_linear_probe_written_as_a_nonlinear_family_gives_the_linear_ones_results(data, tmp_path):
    features, _, _, samples = data
    samples = samples.assign(id=list(map(str, samples.index)), subject="", question=list(map(str, samples.index)))
    cut = features.roll(1, 1)
    test = cut[:, 2::3].contiguous()
    tensors = {"clean.mlp.final": features, "question.mlp.final": test, "random.mlp.final": -test}
    save_tensors(tmp_path / "b", tensors)
    index = {
        "layers": 2,
        "width": 6,
        "ids": list(samples.id),
        "shards": ["b"],
        "conditions": ["clean", "question", "random"],
    }
    write_json(tmp_path / "b.json", index)
    stored, found = Activations(tmp_path / "b.json", "mlp", "final", list(samples.id)), []
    for logits in ("None", "lambda own, features: features @ own['weight'][0] + own['bias']"):
        how = from_plugin(tmp_path, LINEAR.replace("fit=fit", f"fit=fit, logits={logits}"))
        run = ExperimentRun(None, MainProbe(site="mlp", token="final", probe=how), None)
        vars(run).update(samples=samples, stored=stored, layer=0, probes=train_probes(stored, samples, how))
        vars(run).update(knocked_out=lambda layers: cut[layers])
        judged, direction = pathways(run, 0), steering.directions(run)["probe"]
        assert run.probes.linear == (logits == "None") and 0.1 < judged.q_anchored.float().mean() < 0.9
        tables = [one.measure(run) for one in (stability, shuffled, self_awareness)]
        found.append(([judged.logits, judged.q_anchored, direction], tables))
    torch.testing.assert_close(found[0][0], found[1][0], atol=1e-4, rtol=0)
    for linear, other in zip(found[0][1], found[1][1], strict=True):
        pd.testing.assert_frame_equal(linear, other, atol=1e-3)


def test_a_nonlinear_file_runs_its_plugin_only_when_asked_and_has_no_weight(data, tmp_path, caplog):
    features, _, stored, samples = data
    how, file = from_plugin(tmp_path, EXAMPLE), tmp_path / "family.py"
    (probes := train_probes(stored, samples, how)).save(path := tmp_path / "probes")
    assert Probes.load(path, file).logits(features).equal(probes.logits(features)) and not caplog.text
    assert probes.logits(features[:, :0]).shape == (2, 0)
    file.write_text(EXAMPLE + f"\nopen({str(tmp_path / 'ran')!r}, 'w').close()\n")
    with pytest.raises(AnchorprobeError, match=r"'distances' is not built in.*plugins=\[FILE\]"):
        Probes.load(path)
    assert not (tmp_path / "ran").exists()
    assert Probes.load(path, [file]).layers == 2 and "has changed since it fitted" in caplog.text
    with pytest.raises(AnchorprobeError, match="edited after this run had begun"):
        train_probes(stored, samples, how)
    with pytest.raises(AnchorprobeError, match="not linear, so they have no `weight`"):
        _ = probes.weight
    edited = train_probes(
        stored, samples, from_plugin(tmp_path, EXAMPLE.replace("right - wrong", "2 * (right - wrong)"))
    )
    assert edited.weights["right"].equal(probes.weights["right"]) and edited.identity(0) != probes.identity(0)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (", logits=logits", "", r"line 4: fit must return only `weight` \[6\] and one `bias`"),
        (".std(0) + 1e-6", ".numpy()", "fit must return a dict of tensors"),
        (".std(0) + 1e-6", ".std(0) / 0", "fit must return finite numbers"),
        (".std(0) + 1e-6", "[features[:, 0] > 2]", "same names and shapes"),
        ("right - wrong", "(right - wrong)[:, None]", r"logits must return a tensor \[rows\]"),
        ("right - wrong", "(right - wrong).detach()", "have no gradient.*switch off the experiments saliency"),
        ('name="distances"', 'name="mlp"', "'mlp', which is taken"),
        ("logits=logits", "options={'units': 3}", "unknown value 'units'"),
    ],
)
def test_a_faulty_family_is_refused_with_the_cause(data, tmp_path, old, new, message):
    features, _, stored, samples = data
    with pytest.raises(AnchorprobeError, match=message):
        train_probes(stored, samples, from_plugin(tmp_path, EXAMPLE.replace(old, new))).slopes(0, features[0])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"probe": {"recipe": "class_mean"}}, "unknown recipe 'class_mean'. Did you mean 'class_means'"),
        ({"probe": {"recipe": "class_means", "c": [0.1]}}, "class_means fixes `c`"),
        ({"probe": {"source": "x"}}, "unknown key 'source'"),
        ({"probe": {"recipe": "mlp"}}, "a linear probe, which mlp is not. Add `detectors: false`"),
        ({"setups": {"other": {"probe": {"recipe": ["mlp"]}}}}, "setups.other: probe: unknown recipe"),
    ],
)
def test_a_study_is_refused_with_the_cause(changes, message):
    with pytest.raises(AnchorprobeError, match=message):
        study_of(MINIMAL | changes)


def test_a_set_up_takes_its_familys_defaults_and_the_logistic_regressions_keep_their_stored_settings():
    study = study_of(
        MINIMAL | {"probe": {"c": [0.5]}, "setups": {name: {"probe": {"recipe": name}} for name in FAMILIES}}
    )
    found = {name: study.under(f"+{name}").probe.fitting.model_dump() for name in FAMILIES}
    assert found["tuned"] == {"recipe": "tuned", "c": [0.5], "balanced": True, "standardize": True}
    assert found["plain"] == {"recipe": "plain", "c": [1.0], "balanced": False, "standardize": False}
    assert found["mlp"]["c"] == FAMILIES["mlp"].options["c"]
    assert study.under("+class_means").chosen_methods and not study.under("+mlp").chosen_methods


def test_a_plugins_recipe_is_named_as_unchecked_where_plugins_are_not_run():
    setups = {"a": {"probe": {"c": [3]}}, "b": {"probe": {"recipe": "plain"}}, "c": {"probe": {"recipe": "theirs"}}}
    given = MINIMAL | {"plugins": ["gone.py"], "probe": {"recipe": "mine", "sites": ["attn"]}, "setups": setups}
    rest, left_out = without_plugins(given)
    assert left_out.keys == ["probe.recipe", "setups.a.probe.c", "setups.c.probe.recipe"]
    assert study_of(rest).probe.sites == ["attn"] and study_of(rest).under("+b").probe.recipe == "plain"
