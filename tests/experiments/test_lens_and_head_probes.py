"""The site heads in a whole study, and the experiments `lens` and `head_probes`, against literal versions."""

import numpy as np
import pandas as pd
import pytest
import torch
from families import LINEAR
from planted import planted_questions, save_planted
from studies import Project, tiny_study
from tiny import NAMES, WORDS, save_model, write_jsonl

from anchorprobe import Run, Trace
from anchorprobe.activations.by_head import ByHead
from anchorprobe.engine.literal import literal_read
from anchorprobe.experiments import lens


@pytest.fixture(scope="module")
def study(tmp_path_factory, warm):
    """A model whose heads are together twice as wide as it is."""
    folder = tmp_path_factory.mktemp("wide")
    config = tiny_study(folder) | {"probe": {"sites": ["heads", "mlp"], "c": [0.1]}, "knockout": {"softmax": "after"}}
    config |= {"models": {"one": {"id": save_model(folder / "wide", "qwen3")}}, "experiments": ["lens", "head_probes"]}
    project = Project(folder, config, warm)
    project.run()
    project.loaded = Run.load(project.results / "runs/one/mine")
    project.model = project.loaded.engine("cpu").model
    return project


def test_the_site_heads_is_probed_and_knocked_out_beside_a_narrower_one(study):
    run, sample = study.loaded, study.loaded.test.iloc[0]
    assert run.activations().shape[2] == 64 and Run.load(run.folder, site="mlp").activations().shape[2] == 32
    own = run.knockouts[(run.knockouts.id == sample.id) & (run.knockouts.condition == "question")]
    for cut, column in [((), "logit_before"), (sample.question_tokens, "logit_after")]:
        hidden = literal_read(study.model, run.trace(sample.id, cut), ["heads"])["heads"]
        np.testing.assert_allclose(own[column], run.probes.logits(hidden)[:, 0], atol=1e-3)


def test_any_range_of_heads_is_their_part_of_the_site(study):
    run = study.loaded
    stored, whole = ByHead(run.folder / "activations/index.json", run.token, list(run.samples.id), 4), run.activations()
    assert (stored.layers, stored.width) == (12, 16)
    for part in (slice(None), slice(3, 9), slice(5, 6), slice(8, 20)):
        expected = [whole[at // 4, :, 16 * (at % 4) :][:, :16] for at in range(12)[part]]
        assert stored.read("clean", part).equal(torch.stack(expected))


@torch.no_grad()
def test_the_lens_is_the_literal_one_and_stands_beside_the_probes_own_change(study):
    run, measured = study.loaded, pd.read_parquet(study.loaded.folder / "experiments/lens.parquet")
    sample = next(one for one in run.test.itertuples() if len(one.answer_tokens) == 2)
    for condition, cut in [("untouched", ()), ("question", sample.question_tokens), ("random", sample.control_tokens)]:
        trace = Trace(sample.input_ids, sample.answer_tokens - 1, cut, renormalise=False)
        logits = study.model.lm_head(study.model.model.norm(literal_read(study.model, trace, ["resid"])["resid"]))
        expected = logits.log_softmax(-1)[:, [0, 1], sample.input_ids[sample.answer_tokens]].sum(1)
        own = measured[(measured.id == sample.id) & (measured.condition == condition)]
        np.testing.assert_allclose(own.log_p, expected, atol=1e-3)
    table = pd.read_csv(study.results / "tables/lens.csv").query("subset == 'all' and condition == 'question'")
    probe = run.knockouts.query("condition == 'question'").groupby("layer").delta_p.mean()
    means = measured.groupby(["condition", "layer"]).log_p.mean()
    np.testing.assert_allclose(table.query("measure == 'delta_p'").value, probe, atol=1e-3)
    np.testing.assert_allclose(
        table.query("measure == 'log_p_change'").value, means.question - means.untouched, atol=1e-3
    )


def test_onsets_agree_differ_or_are_missing():
    noise = np.random.default_rng(0).normal(0, 0.1, (100, 60, 6))
    late, early = map(pd.DataFrame, noise[:2] - [[[0, 2, 0, 0, 8, 9]], [[0, 1, 8, 9, 3, 0]]])
    found = lens.onsets(late, early)
    assert [found[name][2:] for name in found] == [(4, 4, 4), (2, 2, 2), (-2, -2, -2)]
    assert lens.onsets(late, late / 3)["probe_minus_model"][2:] == (0, 0, 0)
    assert np.isnan([lens.onsets(late, pd.DataFrame(one))["probe_minus_model"].value for one in noise]).mean() > 0.9


def test_the_planted_head_is_found_and_none_where_there_is_none(tmp_path, warm):
    config = tiny_study(tmp_path) | {"samples": 500, "prompt": {"max_new_tokens": 1}, "experiments": ["head_probes"]}
    config["models"] = {wiring: {"id": save_planted(tmp_path / wiring, wiring)} for wiring in ("question", "noise")}
    config["models"]["hybrid"] = {"id": save_model(tmp_path / "hybrid", "qwen3_5_text", **LINEAR)}
    questions = [one | {"answers": one["answers"] + WORDS[3:] + NAMES[::2]} for one in planted_questions(700)]
    config["datasets"] = {"mine": {"path": write_jsonl(tmp_path / "planted.jsonl", questions)}}
    project = Project(tmp_path, config, warm)
    project.run("head_probes")
    table = pd.read_csv(project.results / "tables/head_probes.csv")
    first = table.query("measure == 'auroc' and condition == 'test' and rank == 1").set_index("model")
    assert first.loc["question", ["name", "value"]].tolist() == ["0/0", 100]
    assert first.ci_low.noise < 50 < first.ci_high.noise
    assert "hybrid" not in set(table.model) and "head_probes leaves out hybrid" in project.output
    for _, own in table.groupby("model"):
        chosen = own.query("measure == 'auroc_above_chance' and condition == 'validation'").value.nlargest(8) + 50
        np.testing.assert_allclose(
            own.query("measure == 'auroc' and condition == 'validation'").value, chosen, atol=0.01
        )
