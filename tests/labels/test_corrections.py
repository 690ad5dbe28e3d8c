"""A user's corrections win, supplied responses are cut to their answer, and earlier labels are checked again."""

import pandas as pd
import pytest
from studies import rules_of
from tiny import byte_tokenizer, save_entailment

from anchorprobe import cli
from anchorprobe.answers.responses import ResponseFormat
from anchorprobe.labels.corrections import correction_key
from anchorprobe.labels.entailed import with_entailment
from anchorprobe.labels.samples import labelled_by_rule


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
    assert "3 of 3 corrections applied." in shown and "Kind of answer, inferred: text (80)" in shown

    pd.concat([fixed, fixed[:1].assign(response="Atlantis")])[["question", "response", "correct"]].to_csv(
        done.folder / "fixes.csv"
    )
    done.run()
    assert "3 of 4 corrections applied. The first that was not, 'Atlantis' for" in done.output

    pd.concat([fixed, before[:1]])[["question", "response", "correct"]].to_csv(done.folder / "fixes.csv")
    done.run(succeeds=False)
    assert "both right and wrong" in done.output and pd.read_parquet(file).correct.equals(after.correct)


def test_entailment_overrules_only_a_missing_match_and_only_if_it_is_sure():
    answers = ["The Tin Man", "The lion", "Not the Woodman", "I don't know", "Woodman", ""]
    rows = pd.DataFrame({"question": "Who wants a heart?", "response": answers, "gold": [["Woodman"]] * 6}, range(3, 9))
    asked = []
    found = with_entailment(labelled_by_rule(rows, True, None), lambda pairs: asked.extend(pairs) or [0.95, 0.85])
    assert list(found.label_rule) == ["entailed", "no_match", "denied", "no_match", "exact", "no_match"]
    assert list(found.index[found.correct]) == [3, 7]
    assert asked[0] == ("Who wants a heart? The answer is: The Tin Man", "Who wants a heart? The answer is: Woodman")


def test_a_study_takes_a_second_look_if_asked(done):
    target = "my results/runs/one/mine/samples.parquet"
    before = pd.read_parquet(target).query("excluded.isna()")
    done.config["labels"] = {"entailment": save_entailment(done.folder / "nli", always=True)}
    assert rules_of(done.run(target)) == {"resolve_model", "download_weights", "label"}
    after = pd.read_parquet(target).loc[before.index]
    assert after.correct.all() and list(after.label_rule == "entailed") == list(~before.correct)


def test_a_correction_survives_a_spreadsheets_autocorrect():
    key = correction_key('What\'s "Tosca"?', "1900-01")
    assert key == correction_key("What’s “Tosca”?", "1900–01") != correction_key('What\'s "Tosca"?', "1900/01")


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


@pytest.mark.parametrize("chat", [False, True])
@pytest.mark.parametrize(
    "given", ["<think>Danube?</think> The Rhine", "Danube?</think>\nThe Rhine", "The Rhine\n\nQ: Which?\nA: Danube"]
)
def test_the_probed_tokens_of_a_supplied_response_are_its_answers(given, chat):
    assert ResponseFormat(byte_tokenizer(), frozenset(), chat).given(given).text == "The Rhine"
