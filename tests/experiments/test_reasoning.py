"""The workflow tells evidence that was planted in a model's thought from evidence that passes it by."""

from types import SimpleNamespace

import pandas as pd
import pytest
from planted import NEUTRAL_ANSWER, THOUGHT, planted_questions, save_thinker
from studies import Project, tiny_study
from tiny import save_model, write_jsonl
from transformers import AutoTokenizer

from anchorprobe import Run
from anchorprobe.cli.check import check_study
from anchorprobe.experiments.reasoning import cuts
from anchorprobe.runtime.storage import read_table
from anchorprobe.spans.reasoning import with_reasoning
from anchorprobe.study.reading import parse_study

WIRINGS = ("direct", "thought", "either", "shifted")
YES, NO, SHIFT = "supported", "not supported", "supported, but its control failed"


@pytest.fixture(scope="module")
def planted(tmp_path_factory, warm):
    folder = tmp_path_factory.mktemp("thinkers")
    project = Project(folder, tiny_study(folder), warm)
    models = {wiring: {"id": save_thinker(folder / wiring, wiring)} for wiring in WIRINGS}
    project.config |= {
        "samples": 250,
        "models": models | {"silent": models["direct"] | {"prompt": {"thinking": False}}},
        "datasets": {"mine": {"path": write_jsonl(folder / "planted.jsonl", planted_questions(300))}},
        "prompt": {"thinking": True, "thinking_budget": 4},
        "probe": {"c": [10]},
        "experiments": ["reasoning"],
    }
    project.run("claims", "reasoning")
    return project


def table(project, name, model):
    return pd.read_csv(project.results / f"tables/{name}.csv").query(f"model == '{model}'")


@pytest.mark.parametrize(
    ("model", "through", "past"),
    [("direct", NO, YES), ("thought", YES, NO), ("either", NO, NO), ("shifted", SHIFT, YES)],
)
def test_the_claims_come_out_as_planted(planted, model, through, past):
    found = table(planted, "claims", model).groupby("claim").conclusion.first()
    assert (found["probe"], found["through_reasoning"], found["past_reasoning"]) == (YES, through, past)


def test_only_both_cuts_take_evidence_that_has_either_way(planted):
    rows = table(planted, "reasoning", "either").query("best").set_index(["measure", "group", "condition"]).sort_index()
    assert rows.ci_low["excess", "all", "both"] > 10 and rows.ci_high["auroc_minus_control", "all", "both"] < -20
    assert rows.value["auroc", "control"].eq(100).all()


def test_the_thought_is_closed_at_its_budget_and_its_tokens_are_known(planted):
    run = Run.load(planted.results / "runs/thought/mine")
    tokenizer = AutoTokenizer.from_pretrained(planted.config["models"]["thought"]["id"])
    for sample in run.samples.itertuples():
        said = tokenizer.convert_ids_to_tokens(list(map(int, sample.input_ids[sample.prompt_length :])))
        assert said == ["<think>", *[THOUGHT] * 4, "</think>", NEUTRAL_ANSWER]
        assert list(sample.reasoning_tokens - sample.prompt_length) == [1, 2, 3, 4]
    assert table(planted, "reasoning", "thought").set_index("measure").value["truncated_share"] == 100


@pytest.mark.parametrize("model", ["thought", "silent"])
def test_samples_that_were_stored_without_the_column_get_it(planted, model):
    folder = planted.results / "runs" / model / "mine"
    samples = read_table(folder / "samples.parquet")[::-3]
    found = with_reasoning(samples.drop(columns="reasoning_tokens"), folder.joinpath)
    assert list(found.reasoning_tokens) == list(map(list, samples.reasoning_tokens))


def test_a_run_without_reasoning_is_named_and_decides_nothing(planted):
    assert "no test answer of silent/mine has reasoning" in planted.output
    assert "thinking_budget is not used for silent" in planted.output
    assert table(planted, "reasoning", "silent").set_index("measure").value.to_dict() == {"reasoning_share": 0}
    assert set(table(planted, "claims", "silent").query("claim == 'through_reasoning'").verdict) == {"too few samples"}


def test_a_control_has_the_size_of_its_cut_or_is_left_out():
    offsets = [(at - 8, at - 7) for at in range(12)]  # the question begins at position 8
    ids, known = [7, 7, 7, 7, 1, 7, *[7] * 12], {"question_tokens": [9], "control_tokens": [10], "context_tokens": [6]}
    found = cuts(SimpleNamespace(input_ids=ids, reasoning_tokens=[13, 14, 15], **known), offsets, {1})
    assert found["reasoning_control"] == [2, 3, 5] and found["both_control"] == [2, 3, 5, 10]
    longer = cuts(SimpleNamespace(input_ids=ids, reasoning_tokens=range(12, 17), **known), offsets, {1})
    assert set(longer) == {"question", "reasoning", "both", "question_control"}


def test_check_and_the_run_refuse_thinking_for_a_template_that_has_none(project):
    project.config["models"]["one"]["id"] = save_model(project.folder / "chat", chat=True)
    project.config["prompt"] = {"thinking": True}
    project.run(succeeds=False)
    assert "has no <think> block" in project.output
    errors = [one for one in check_study(parse_study(project.config)) if isinstance(one, Exception)]
    assert len(errors) == 1 and "has no <think> block" in str(errors[0])
