"""A study that a plugin's non-linear probe drives, against the literal procedure."""

import numpy as np
import pandas as pd
import pytest
import torch
from studies import ROOT, Project, blocks, only, rules_of, tiny_study

from anchorprobe import AnchorprobeError, Run
from anchorprobe.engine.literal import literal_read, literal_scaled

(EXAMPLE,) = blocks(ROOT / "docs/plugins.md", "python")
FOLDER = "results/runs/one/mine"


@pytest.fixture(scope="module")
def study(tmp_path_factory, warm):
    folder = tmp_path_factory.mktemp("family")
    (folder / "family.py").write_text(EXAMPLE)
    config = tiny_study(folder, samples=120) | {"results_dir": "results", "plugins": ["family.py"]}
    config |= {"probe": {"recipe": "distances", "sites": ["resid", "mlp"]}, "keep_activations": False}
    config["experiments"] = only("saliency", "heads") | {"heads_confirmed": 2, "head_samples": 6}
    project = Project(folder, config, warm)
    project.run()
    project.loaded = Run.load(folder / FOLDER, plugins=folder / "family.py")
    project.model = project.loaded.engine("cpu").model
    exec(EXAMPLE, names := {})
    project.logits = names["logits"]
    return project


def literal_logit(study, run, hidden):
    """From one sample's activations [layers, width]."""
    return study.logits({name: one[run.layer] for name, one in run.probes.weights.items()}, hidden[run.layer, None])[0]


def logit_of(study, run, trace):
    return float(literal_logit(study, run, literal_read(study.model, trace, [run.site])[run.site][:, 0]))


@pytest.mark.parametrize("site", ["resid", "mlp"])  # of the second, only logits were stored
def test_its_knockouts_are_the_literal_ones(study, site):
    run = Run.load(study.folder / FOLDER, site, plugins=[study.folder / "family.py"])
    found = run.knockouts.query(f"condition == 'question' and layer == {run.layer}").set_index("id")
    for sample in run.test[:3].itertuples():
        expected = [logit_of(study, run, run.trace(sample.id, cut)) for cut in ([], sample.question_tokens)]
        np.testing.assert_allclose(found.loc[sample.id, ["logit_before", "logit_after"]].tolist(), expected, atol=1e-3)
    with pytest.raises(AnchorprobeError, match="no plugin that was named"):
        _ = Run.load(study.folder / FOLDER, site).probes


def test_saliency_follows_each_samples_own_gradient(study):
    run = study.loaded
    table = pd.read_parquet(run.folder / "experiments/saliency.parquet").set_index(["id", "target"]).sensitivity
    for sample in run.test[::7].itertuples():
        scales = []

        def scale(_, weights, scales=scales):
            scales.append(torch.ones_like(weights, requires_grad=True))
            return scales[-1]

        hidden = literal_scaled(study.model, sample.input_ids, sample.answer_tokens[-1], run.site, scale)
        slopes = torch.autograd.grad(literal_logit(study, run, hidden), scales[: run.layer + 1])
        scores = sum(slope.abs().sum((0, 1)) for slope in slopes)
        expected = scores[sample.answer_tokens.tolist()][:, sample.question_tokens.tolist()].sum()
        assert table[sample.id, "answer"] == pytest.approx(float(expected), rel=2e-3) and expected > 1e-4


def test_a_sweeps_cuts_are_the_literal_ones(study):
    run = study.loaded
    cuts = pd.read_parquet(run.folder / "experiments/heads.parquet").query("kind == 'single'")
    for row in cuts[::5].itertuples():
        cut = run.test.set_index("id").question_tokens[row.id]
        trace = run.trace(row.id, cut, layers=[int(row.head_layer)], heads=[int(row.head)])
        assert row.logit_after == pytest.approx(logit_of(study, run, trace), abs=1e-3)


def test_an_edit_to_its_logits_alone_reaches_the_results_and_generates_nothing(study):
    def results():
        saliency = pd.read_parquet(study.folder / FOLDER / "experiments/saliency.parquet").sensitivity
        return pd.concat([saliency, Run.load(study.folder / FOLDER, "mlp").knockouts.logit_after])

    before = results()
    (study.folder / "family.py").write_text(EXAMPLE.replace("right - wrong", "2 * (right - wrong)"))
    jobs = rules_of(study.run("saliency"))
    assert "probes" in jobs and not jobs & {"generate", "label"}
    np.testing.assert_allclose(results(), 2 * before, rtol=1e-3, atol=1e-4)


def test_it_is_tried_on_another_model(tmp_path, warm):
    (tmp_path / "family.py").write_text(EXAMPLE)
    config = tiny_study(tmp_path, samples=120) | {"results_dir": "results", "plugins": ["family.py"]}
    config |= {"probe": {"recipe": "distances"}, "probe_transfer": True}
    config["models"] = {"one": config["models"]["one"], "twin": dict(config["models"]["one"])}
    Project(tmp_path, config, warm).run("results/tables/probe_transfer.csv", "results/tables/probes.csv")
    rows = pd.read_csv(tmp_path / "results/tables/probe_transfer.csv").query("measure == 'auroc'")
    own = pd.read_csv(tmp_path / "results/tables/probes.csv").query("best and model == 'one'").test_auroc.item()
    assert rows.value.tolist() == pytest.approx([own] * 4, abs=0.01)  # the two models are the same
