"""The experiments of a real run, recomputed by the literal procedure from the model and the samples."""

import numpy as np
import pandas as pd
import pytest
import torch
from recompute import scaled
from studies import Project, rules_of, tiny_study
from tiny import save_model
from transformers import AutoModelForCausalLM, AutoTokenizer

from anchorprobe import Probes, Trace
from anchorprobe.config.paths import RunPaths
from anchorprobe.config.probe import Fitting, MainProbe
from anchorprobe.config.prompt import PromptOptions
from anchorprobe.engine.literal import literal_read, literal_scaled
from anchorprobe.engine.trace import Flow
from anchorprobe.experiments.knowledge_boundary import allowing_refusal
from anchorprobe.probes.crossfit import FOLDS, apply, folds, unseen_readouts
from anchorprobe.study.registry import load_registry


@pytest.fixture(scope="module")
def study(tmp_path_factory, warm):
    folder = tmp_path_factory.mktemp("experiments")
    project = Project(folder, tiny_study(folder, samples=240), warm)
    project.config["models"]["one"]["id"] = save_model(folder / "chat", "qwen3", chat=True)
    project.config |= {
        "probe": {"sites": ["mlp", "resid"], "c": [0.1]},
        "prompt": {"max_new_tokens": 3},
        "experiments": {"free_form": {"max_new_tokens": 8}},
    }
    project.run(draw=True)
    return project


class Stored:
    def __init__(self, project, dataset="mine"):
        self.run = project.results / "runs/one" / dataset
        self.model = AutoModelForCausalLM.from_pretrained(project.config["models"]["one"]["id"])
        self.tokenizer = AutoTokenizer.from_pretrained(project.config["models"]["one"]["id"])
        self.samples = pd.read_parquet(self.run / "samples.parquet").set_index("id")
        self.probes = Probes.load(self.run / "mlp.answer_last/probes.safetensors")

    def some(self, experiment, condition):
        table = pd.read_parquet(self.run / f"experiments/{experiment}.parquet").query(f"condition == '{condition}'")
        assert len(table)
        return [(self.samples.loc[name], table[table.id == name]) for name in table.id.unique()[:4]]

    def p(self, ids, read, cut=()):
        hidden = literal_read(self.model, Trace(list(ids), [int(read)], list(cut)), ["mlp"])["mlp"]
        return self.probes.logits(hidden)[:, 0].sigmoid()


def test_the_cut_of_the_subject_alone(study):
    stored = Stored(study)
    for sample, rows in stored.some("knockouts", "subject"):
        read = sample.answer_tokens[-1]
        np.testing.assert_allclose(rows.p_before, stored.p(sample.input_ids, read), atol=1e-4)
        np.testing.assert_allclose(rows.p_after, stored.p(sample.input_ids, read, sample.subject_tokens), atol=1e-4)


@torch.no_grad()
def test_the_cut_after_the_softmax(study):
    stored = Stored(study)
    for sample, rows in stored.some("knockouts", "after_softmax"):
        flow = Flow(sample.input_ids, int(sample.answer_tokens[-1]), sample.question_tokens, range(999))
        hidden = scaled(stored.model, flow, "mlp", torch.zeros(3))
        np.testing.assert_allclose(rows.p_after, stored.probes.logits(hidden[:, None])[:, 0].sigmoid(), atol=1e-4)


def test_echoes_are_cut_in_a_run_with_free_form_answers(study):
    stored = Stored(study, "mine+free")
    assert (
        stored.samples.attrs["prompt"].count("user") == 1 and stored.samples.response.str.split().str.len().max() == 8
    )
    for sample, rows in stored.some("echo", "question_and_echo"):
        cut = [*sample.question_tokens, *sample.echo_tokens]
        np.testing.assert_allclose(rows.p_after, stored.p(sample.input_ids, sample.answer_tokens[-1], cut), atol=1e-4)
    assert set(pd.read_csv(study.results / "tables/echo.csv").answers) == {"study", "free_form"}
    assert len(pd.read_csv(study.results / "tables/summary.csv")) == 2  # the main tables leave that run out


def test_the_answer_is_run_in_the_prompt_without_its_question(study):
    stored = Stored(study)
    empty = stored.tokenizer(
        stored.samples.attrs["prompt"].replace("{question}", ""), add_special_tokens=False
    ).input_ids
    for sample, rows in stored.some("answer_only", "answer_only"):
        ids = [*empty, *sample.input_ids[sample.prompt_length : sample.answer_tokens[-1] + 1]]
        np.testing.assert_allclose(rows.p_after, stored.p(ids, len(ids) - 1), atol=1e-4)


def test_patching_swaps_only_what_it_says(study):
    from anchorprobe.experiments.patching import Donors

    stored = Stored(study)
    train = stored.samples.query("split == 'train' and excluded.isna() and not correct")
    donors = Donors(train, 0)
    lent = {tuple(donor.input_ids[donor.question_tokens]) for donor in train.itertuples()}
    for (sample, exact), (_, control) in zip(
        *(stored.some("patching", c) for c in ("question", "random")), strict=True
    ):
        swap = donors.exact_swap(sample)
        other = donors.control_swap(sample, len(swap))
        assert sample.correct and len(swap) == len(other) > 0
        assert set(swap) <= set(sample.question_tokens) and set(other) <= set(sample.control_tokens)
        assert tuple(swap.get(at, sample.input_ids[at]) for at in sample.question_tokens) in lent
        for changes, rows in [(swap, exact), (other, control)]:
            assert all(sample.input_ids[at] != token for at, token in changes.items())
            ids = [changes.get(at, token) for at, token in enumerate(sample.input_ids)]
            np.testing.assert_allclose(rows.p_after, stored.p(ids, sample.answer_tokens[-1]), atol=1e-4)


def test_saliency_is_that_of_the_probes_loss(study):
    stored = Stored(study)
    table = pd.read_parquet(stored.run / "experiments/saliency.parquet").set_index(["id", "target"])
    layer = table.layer.iloc[0]
    for name in table.index.levels[0][:4]:
        sample, weights = stored.samples.loc[name], []
        hidden = literal_scaled(
            stored.model, sample.input_ids, sample.answer_tokens[-1], "mlp", lambda _, a, w=weights: w.append(a) or 1
        )
        logit = stored.probes.logits(hidden[:, None])[layer, 0]
        loss = torch.nn.functional.binary_cross_entropy_with_logits(logit, torch.tensor(float(not sample.correct)))
        slopes = torch.autograd.grad(loss, weights[: layer + 1])
        scores = sum((a * slope).abs().sum((0, 1)) for a, slope in zip(weights, slopes, strict=False)).detach()
        to_question = scores[:, sample.question_tokens.tolist()].sum(1).numpy()
        expected = [to_question[sample.answer_tokens].sum(), np.delete(to_question, sample.question_tokens).sum()]
        np.testing.assert_allclose(table.saliency[name][["answer", "later"]], expected, rtol=2e-3)


def test_the_training_rows_knockouts_line_up_with_their_samples(study):
    from anchorprobe.knockout.run import ExperimentRun as Run

    stored = Stored(study)
    run = Run(RunPaths(stored.run), MainProbe(site="mlp", token="answer_last"), None)
    found = stored.probes.logits(run.knocked_out(slice(None))).sigmoid()
    for sample in run.samples.groupby("split").tail(2).itertuples():
        expected = stored.p(sample.input_ids, sample.answer_tokens[-1], sample.question_tokens)
        np.testing.assert_allclose(found[:, sample.Index], expected, atol=1e-4)


def test_no_row_is_judged_by_a_probe_that_saw_it():
    torch.manual_seed(0)
    samples = pd.DataFrame(
        {"question": list(map(str, range(200))), "subject": "", "split": ["train"] * 160 + ["test"] * 40}
    )
    features, labels, fold = torch.randn(200, 400), torch.rand(200) < 0.5, folds(samples, 0)
    assert set(fold[:160].tolist()) == set(range(FOLDS)) and set(fold[160:].tolist()) == {-1}
    readouts = unseen_readouts(features, labels, fold, 1, Fitting())
    assert ((apply(readouts, features) > 0) == labels).float().mean() < 0.62
    assert ((apply(readouts[-1], features) > 0) == labels)[:160].all()  # a probe that saw them knows them all


def test_the_prompt_that_allows_refusals():
    base = allowing_refusal(PromptOptions(), False, "May refuse.", ["Who?", "When?"])
    assert base.system == "May refuse." and [e.answer == "I don't know" for e in base.examples] == [0, 1, 0, 1, 0]
    chat = allowing_refusal(PromptOptions(examples=[]), True, "May refuse.", ["Who?"])
    assert (chat.instruction, chat.system, chat.examples) == ("Answer in a few words. May refuse.", None, [])


@pytest.mark.parametrize(
    "name",
    [name for name in load_registry().experiments if load_registry().experiments[name].default and name != "passages"],
)
def test_each_has_a_table_with_counts_and_intervals_and_a_figure_of_it(study, name):
    table, shown = (pd.read_csv(study.results / f"{folder}/{name}.csv") for folder in ("tables", "figures/experiments"))
    known = table.dropna(subset="ci_low")
    assert len(known) and (known.n > 0).all() and (known.ci_low <= known.ci_high).all()
    assert table.too_few[table.n < 20].all() or name == "shuffled"  # whose n counts shuffles
    assert len(shown) and len(shown.merge(table)) == len(shown)
    assert all((study.results / f"figures/experiments/{name}.{kind}").stat().st_size > 5000 for kind in ("pdf", "png"))
    assert load_registry().experiments[name].figure.heading in (study.results / "report.html").read_text()


@pytest.mark.slow
def test_a_target_builds_only_what_it_lacks_and_a_switch_reruns_only_the_report(project):
    jobs = project.run("answer_only")
    assert {job for job in jobs if job.startswith(("intervene", "refit", "evidence", "training"))} == {
        "intervene/one/mine/answer_only",
        "evidence/answer_only",
    }
    project.config["experiments"] = {name: name == "answer_only" for name in load_registry().experiments}
    assert rules_of(project.run()).isdisjoint({"intervene", "evidence"})
    claims = pd.read_csv(project.results / "tables/claims.csv").query("test == 'paper'").set_index("claim").verdict
    assert claims.patching == "not run" != claims.answer_only

    project.config["experiments"]["verdicts"] = True
    assert project.run() == {"evidence/verdicts", "report"}  # no claim rests on it
    project.config["probe"] = {"c": [0.5]}
    jobs = project.run()
    assert "intervene/one/mine/answer_only" in jobs and not project.loaded_a_model(jobs)
    project.config["experiments"]["answer_only_keeps_prompt"] = False
    assert project.run() == {"intervene/one/mine/answer_only", "evidence/answer_only", "claims", "report"}
    stored = Stored(project)
    for sample, rows in stored.some("answer_only", "answer_only"):
        ids = [stored.tokenizer.bos_token_id, *sample.input_ids[sample.prompt_length : sample.answer_tokens[-1] + 1]]
        np.testing.assert_allclose(rows.p_after, stored.p(ids, len(ids) - 1), atol=1e-4)


def test_the_main_knockout_can_come_after_the_softmax(project):
    def both(condition):
        project.run("knockouts")
        main = pd.read_parquet(project.results / "runs/one/mine/mlp.answer_last/knockout.parquet")
        other = pd.read_parquet(project.results / "runs/one/mine/experiments/knockouts.parquet")
        return main.p_after[main.condition == "question"], other.p_after[other.condition == condition]

    before, after = both("after_softmax")
    project.config["knockout"] = {"softmax": "after"}
    np.testing.assert_allclose(both("before_softmax"), (after, before), atol=1e-4)
    assert not np.allclose(before, after, atol=1e-4)
