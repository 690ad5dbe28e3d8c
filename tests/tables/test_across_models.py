"""Probes on other models, trends, and subject against property: a study of models whose wiring is known."""

import pandas as pd
import pytest
from planted import planted_questions, save_planted
from sklearn.metrics import roc_auc_score
from studies import Project, rules_of, tiny_study
from tiny import save_model, write_jsonl
from transformers import AutoModelForCausalLM

from anchorprobe.activations.store import CLEAN, Activations
from anchorprobe.errors import AnchorprobeError
from anchorprobe.experiments.subject_property import control
from anchorprobe.probes.probes import Probes
from anchorprobe.study.reading import parse_study


@pytest.fixture(scope="module")
def study(tmp_path_factory, warm):
    """The first two models keep the truth in one place. The third knows none, and the last has another shape."""
    folder = tmp_path_factory.mktemp("across")
    project = Project(folder, tiny_study(folder), warm)
    models = {name: save_planted(folder / name, name) for name in ("question", "answer", "noise")}
    deeper = models["deeper"] = save_planted(folder / "deeper", "question")
    AutoModelForCausalLM.from_pretrained(models["question"], num_hidden_layers=3).save_pretrained(deeper)
    project.config |= {
        "samples": 300,
        "models": {name: {"id": path} for name, path in models.items()},
        "datasets": {"mine": {"path": write_jsonl(folder / "planted.jsonl", planted_questions(400))}},
        "prompt": {"max_new_tokens": 1},
        "probe": {"c": [10], "sites": ["mlp"], "tokens": ["answer_last"]},
        "experiments": ["subject_property"],
        "probe_transfer": True,
        "trends": {"step": {"label": "<b>$tep$", "models": {"answer": 2000, "noise": 0, "deeper": 1000}}},
    }
    project.run()
    project.first_output = project.output
    return project


def table(study, name):
    return pd.read_csv(study.results / f"{name}.csv")


def test_a_transfer_is_the_sources_best_probe_on_rows_that_it_never_met(study):
    transfer, runs = table(study, "tables/probe_transfer").query("measure == 'auroc'"), study.results / "runs"
    best = table(study, "tables/probes").query("best").set_index("model").layer
    for row in transfer.itertuples():
        own, source = (pd.read_parquet(runs / name / "mine/samples.parquet") for name in (row.model, row.trained_on))
        own, source = own[own.excluded.isna()], source[source.split != "test"]
        test = (own.split == "test").to_numpy()
        stored = Activations(runs / row.model / "mine/features/index.json", "mlp", "answer_last", list(own.id))
        probes = Probes.load(runs / row.trained_on / "mine/mlp.answer_last/probes.safetensors")
        logits = probes.logits(stored.read(CLEAN))[best[row.trained_on]].numpy()[test]
        assert row.value == pytest.approx(100 * roc_auc_score(~own.correct[test], logits), abs=0.1)
        assert row.layer == best[row.trained_on] and row.n == test.sum() and not {*own.group[test]} & {*source.group}
    assert len(transfer) == 3 * 3 + 1 and "deeper/mine is tried on no other model" in study.first_output


def test_a_probe_transfers_only_where_the_truth_lies_in_the_same_place(study):
    rows = table(study, "tables/probe_transfer").query("trained_on == 'answer'").set_index(["measure", "model"])
    assert rows.ci_low["auroc", "question"] > 90 and rows.ci_low["auroc", "noise"] < 50 < rows.ci_high["auroc", "noise"]


def test_the_subject_is_found_only_where_it_was_planted(study):
    verdicts = table(study, "tables/claims").set_index(["model", "claim"]).verdict
    claims = ["subject_cut", "property_cut", "subject_over_property"]
    assert list(verdicts["question"][claims]) == ["supported", "not supported", "supported"]
    assert set(verdicts["answer"][claims]) == {"not supported"}


def test_a_parts_control_is_an_even_draw_of_its_own_size():
    others = [3, 5, 8, 9]
    drawn = [[control(others, size, f"question {number}", 0) for size in (1, 3)] for number in range(800)]
    assert all({*one} < {*three} < {*others} and (len(one), len({*three})) == (1, 3) for one, three in drawn)
    assert pd.Series([one[0] for one, _ in drawn]).value_counts()[others].between(160, 240).all()


def test_a_trend_has_the_main_measures_by_rising_number(study):
    trend = table(study, "figures/trends/step").query("measure == 'auroc'")
    assert list(zip(trend.model, trend.x, strict=True)) == [("noise", 0), ("deeper", 1000), ("answer", 2000)]
    assert list(trend.value) == pytest.approx(
        list(table(study, "tables/summary").set_index("model").test_auroc[trend.model])
    )
    page = (study.results / "report.html").read_text()
    assert "The models by &lt;b&gt;$tep$" in page and "Points over the model&#39;s own probe" in page


def test_neither_a_new_number_nor_a_new_model_needs_freed_activations(study):
    before, project = table(study, "tables/probe_transfer"), Project(study.folder, dict(study.config), study.warm)
    project.config["keep_activations"] = False
    project.run()
    assert not list(study.results.glob("runs/*/mine/features"))
    project.config["trends"] = {"size": {"log": True, "models": {"answer": "1e9", "noise": 7e9}}}
    assert rules_of(project.run()) == {"trend", "report"}
    project.config["models"] = study.config["models"] | {"new": {"id": save_model(study.folder / "new")}}
    assert not any(f"/{name}/" in job for job in project.run() for name in study.config["models"])
    after = table(study, "tables/probe_transfer")
    assert set(after.model[after.trained_on == "new"]) == {"new", "deeper"}
    assert list(after.query("model != 'new' and trained_on != 'new'").value) == list(before.value)


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"trends": {"size": {"models": {"small": 1, "larg": 2}}}}, "Did you mean 'large'"),
        ({"trends": {"size": {"models": {"small": 0, "large": 2}, "log": True}}}, "number of small"),
        ({"trends": {"size": {"models": {"small": "7B", "large": True}}}}, "small: .*number(.|\n)*large: .*number"),
        ({"probe_transfer": True, "models": {"small": {"id": "a/b"}}}, "needs two models"),
    ],
)
def test_mistakes_are_named(given, said):
    with pytest.raises(AnchorprobeError, match=said):
        parse_study({"models": {"small": {"id": "a/b"}, "large": {"id": "a/c"}}, "datasets": {"cities": {}}} | given)
