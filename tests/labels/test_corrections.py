"""A user's corrections win, supplied responses are cut to their answer, and earlier labels are checked again."""

import pandas as pd
import pytest
from studies import rules_of
from tiny import byte_tokenizer

from anchorprobe import cli
from anchorprobe.answers.responses import ResponseFormat
from anchorprobe.runtime.storage import read_table, write_table
from anchorprobe.steps.graph import Graph
from anchorprobe.steps.samples import Label
from anchorprobe.study.reading import parse_study


def test_a_correction_wins_and_needs_no_model(done, capsys):
    file = done.results / "runs/one/mine/samples.parquet"
    before = pd.read_parquet(file)
    fixed = before[:3].assign(correct=~before.correct[:3], question=before.question[:3].str.upper())
    fixed[["question", "response", "correct"]].to_csv(done.folder / "fixes.csv", sep=";", index=False)
    done.config["labels"] = {"corrections": "fixes.csv"}
    jobs = done.run()
    after = pd.read_parquet(file)
    assert (
        list(after.index[after.correct != before.correct])
        == list(after.index[after.label_rule == "correction"])
        == [0, 1, 2]
    )
    assert "generate" not in rules_of(jobs) and not done.loaded_a_model(jobs) and done.run() == set()
    cli.main(["check", "--configfile", "study.yaml"])
    shown = capsys.readouterr().out
    assert "Corrections: 3, of which 3 match" in shown and "Kind of answer, inferred: text (80)" in shown

    pd.concat([fixed, before[:1]])[["question", "response", "correct"]].to_csv(done.folder / "fixes.csv")
    done.run(succeeds=False)
    assert "both right and wrong" in done.output and pd.read_parquet(file).correct.equals(after.correct)


def test_check_shows_the_least_certain_labels_and_warns_of_an_unknown_language(project, capsys, monkeypatch):
    rows = [
        {"question": f"Wo liegt die Stadt Nummer {i} genau?", "answer": "Sudan", "response": "Chad"} for i in range(60)
    ]
    rows[7]["response"] = "Sudanese"
    pd.DataFrame(rows).to_csv(project.folder / "own.csv")
    project.config["datasets"]["mine"]["path"] = "own.csv"
    project.command()
    monkeypatch.chdir(project.folder)
    cli.main(["check", "--configfile", "study.yaml"])
    shown = capsys.readouterr().out
    assert "'Sudanese' is wrong by near_miss" in shown and "'Chad' is" not in shown and "will not work" in shown


@pytest.mark.parametrize("changed", [False, True])
def test_labels_of_earlier_rules_stand_only_if_todays_agree(done, changed):
    graph = Graph(parse_study(done.config))
    task = Label.task(graph.root, model="one", dataset="mine")
    samples = read_table(task.at.run.samples).drop(columns="label_rule")
    samples.loc[0, "correct"] ^= changed
    write_table(task.at.run.samples, samples, rules=None)
    assert graph.step(task).changed_outside(task.at) == changed


@pytest.mark.parametrize("chat", [False, True])
@pytest.mark.parametrize(
    "given", ["<think>Danube?</think> The Rhine", "Danube?</think>\nThe Rhine", "The Rhine\n\nQ: Which?\nA: Danube"]
)
def test_the_probed_tokens_of_a_supplied_response_are_its_answers(given, chat):
    assert ResponseFormat(byte_tokenizer(), frozenset(), chat).given(given).text == "The Rhine"
