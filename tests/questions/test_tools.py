"""Files as evaluation tools and retrieval pipelines write them. The rows are made up, in those tools' layouts."""

import pandas as pd
import pytest
import yaml
from studies import tiny_study
from tiny import write_jsonl

from anchorprobe import AnchorprobeError, cli
from anchorprobe.config.options import Columns, SplitOptions
from anchorprobe.labels.rules.grading import grade
from anchorprobe.questions.prepare import prepare_questions
from anchorprobe.study.reading import study_of

ASKED, TEXT = "Where is the fort?", "The fort stands on a rock above the harbour of Oslo."


@pytest.fixture(params=["jsonl", "csv"])
def read(request, tmp_path):
    def read(rows, samples=10_000, **columns):
        path, rows = tmp_path / f"q.{request.param}", [rows] if isinstance(rows, dict) else rows
        write_jsonl(path, rows) if request.param == "jsonl" else pd.DataFrame(rows).to_csv(path, index=False)
        return prepare_questions(path, Columns(**columns), None, samples, SplitOptions(), 0)

    return read


@pytest.mark.parametrize(
    "row",
    [
        {"question": ASKED, "contexts": [TEXT], "answer": "Rome", "ground_truth": "Oslo"},
        {"question": ASKED, "contexts": [TEXT], "answer": "Rome", "ground_truths": ["Oslo"]},
        {"user_input": ASKED, "retrieved_contexts": [TEXT], "response": "Rome", "reference": "Oslo"},
        {
            "query": ASKED,
            "retrieval_context": [TEXT],
            "context": None,
            "actual_output": "Rome",
            "expected_output": "Oslo",
        },
    ],
)
def test_answer_is_the_response_beside_a_reference(read, row):
    (found,) = read(row).itertuples()
    assert (found.question, found.given, found.gold, found.context) == (ASKED, "Rome", ["Oslo"], TEXT)
    unanswered = read(row, response=False)
    assert "given" not in unanswered and unanswered.gold[0] == ["Oslo"]


@pytest.mark.parametrize(
    ("name", "right", "wrong", "columns"),
    [
        ("label", "PASS", "FAIL", {}),
        ("label", "PASS", "FAIL", {"hallucinated": "label"}),
        ("label", 0, 1, {"hallucinated": "label"}),
        ("label", 1, 0, {"correct": "label"}),
        ("hallucination", "no", "yes", {}),
        ("Is Hallucinated", False, True, {}),
        ("is_correct", True, False, {}),
        ("no_hallucination", True, False, {"correct": "no_hallucination"}),
    ],
)
def test_labelled_answers_are_responses(read, name, right, wrong, columns):
    rows = [
        {"passage": TEXT, "question": ASKED, "answer": a, name: label}
        for a, label in [("Oslo", right), ("Rome", wrong)]
    ]
    found = read(rows, **columns)
    assert dict(zip(found.given, found.given_label, strict=True)) == {"Oslo": True, "Rome": False}
    assert list(found.gold) == [[], []]


LABELLED = {"question": ASKED, "response": "Rome"}
TURNS = [{"role": "user", "content": ASKED}, {"role": "assistant", "content": "Oslo"}]


@pytest.mark.parametrize(
    ("row", "columns", "cause"),
    [
        (LABELLED | {"hallucination": "yes"}, {"correct": "hallucination"}, "'hallucination'.*columns.hallucinated"),
        (LABELLED | {"is_incorrect": 1}, {"correct": "is_incorrect"}, "'is_incorrect'.*opposite"),
        (LABELLED | {"faithful": 1}, {"hallucinated": "faithful"}, "'faithful'.*columns.correct"),
        (LABELLED | {"correct": 1, "hallucinated": 1}, {}, "'correct' and 'hallucinated' contradict"),
        (LABELLED | {"gold": "Oslo", "label": 1}, {}, "'label'.*whether 1 means right or wrong"),
        ({"question": ASKED, "answer": "Rome", "label": 0}, {}, "'label'.*whether 0 means"),
        ({"question": ASKED, "answer": "Rome", "label": "FAIL"}, {"response": False}, "no column 'answer'"),
        ({"question": ASKED, "answer": "Oslo", "documents": [TEXT]}, {}, "passages in 'documents'"),
        ({"question": ASKED, "answer": "Oslo", "Evidence": TEXT}, {}, "columns.context: Evidence"),
        ({"question": ASKED, "answer": "Oslo", "context": "A.", "ctxs": [TEXT]}, {}, "in 'context' and in 'ctxs'"),
        ({"question": ASKED, "answer": "Oslo", "ctxs": [{"body": TEXT}]}, {}, "has the fields body"),
        ({"messages": [TURNS[0], TURNS[1], TURNS[1]]}, {}, "messages of assistant, assistant"),
        ({"question": ASKED, "answer": "Oslo", "system_prompt": TEXT}, {}, "'system_prompt'"),
    ],
)
def test_what_could_be_misread_is_refused_with_its_column(read, row, columns, cause):
    with pytest.raises(AnchorprobeError, match=cause):
        read(row, **columns)


def test_the_user_can_settle_what_was_refused(read, caplog):
    row = {"question": ASKED, "answer": "Oslo", "documents": [TEXT], "doc_id": "a-1", "label": 0}
    assert read(row, context="documents", correct=False).context[0] == TEXT
    assert "context" not in read(row, context=False, correct=False)
    assert read({"messages": TURNS + TURNS}, question="messages.user", answer="messages.assistant").gold[0] == ["Oslo"]
    assert "earlier turns" in caplog.text


@pytest.mark.parametrize(
    ("name", "value", "text"),
    [
        ("ctxs", [{"id": 1, "title": "Fort", "text": TEXT}, {"title": "", "text": "More."}], f"Fort\n{TEXT}\nMore."),
        ("knowledge", TEXT, TEXT),
        ("passages", [{"is_selected": 1, "passage_text": TEXT}], TEXT),
        ("context", {"title": ["A", "B"], "sentences": [["One."], ["Two."]]}, "A\nOne.\nB\nTwo."),
    ],
)
def test_passages_are_read(read, name, value, text):
    assert read({"question": ASKED, "answers": ["Oslo"], name: value}).context[0] == text


@pytest.mark.parametrize("labelled", [False, True])
def test_an_instruction_is_split_by_passage_and_a_question_stays_whole(read, labelled):
    def rows(question, passages, gold):
        own = [{"response": word, "correct": 1} if labelled else {"answer": gold} for word in "ab"]
        return [{"question": question, "context": text} | one for text in passages for one in own]

    summaries = [row for n in range(200) for row in rows("Summarise this.", [f"Text {n}"], f"Summary {n}")]
    found = read(summaries + rows(ASKED, [f"Retrieved {n}" for n in range(8)], "Oslo"))
    instructed = found[found.question != ASKED]
    assert instructed.group.nunique() == 200 and instructed.split.nunique() == 3
    assert found[found.question == ASKED].group.nunique() == 1 == found.groupby("context").split.nunique().max()


def test_a_gold_of_parts_needs_every_part(read):
    (gold,) = read({"question": "Where and when?", "answers": [["Oslo", "Christiania"], ["1624"]]}).gold
    rules = {text: grade(text, gold) for text in ("Christiania, in 1624", "Oslo", "1624", "Oslo in 1625", "Rome")}
    assert list(rules.values()) == ["alias", "part_missing", "part_missing", "part_missing", "no_match"]
    assert read({"question": "Where?", "answers": [["Oslo", "Christiania"]]}).gold[0] == ["Oslo", "Christiania"]


def test_an_unanswerable_question_is_counted_as_that(read):
    rows = [{"query": f"Q{n}", "answers": one} for n, one in enumerate([["No Answer Present."], ["No Answer"], []])]
    found = read([*rows, {"query": "Q3", "answers": [], "is_impossible": True}])
    assert list(found.question) == ["Q1"]
    assert (found.attrs["dropped"]["unanswerable"], found.attrs["dropped"]["no_answer"]) == (2, 1)


def wordings(facts, **more):
    return [
        {"question": f"Wording {way} of {fact}?", "answer": "a", "fact": f"f{fact}", "lang": "007", "echo": [way]}
        | {name: value(fact) for name, value in more.items()}
        for fact in range(facts)
        for way in range(4)
    ]


def test_a_group_is_drawn_and_split_as_one_and_other_columns_stay(read):
    found = read(wordings(200), samples=400, group="fact")
    assert set(found.group.value_counts()) == {4} and found.groupby("group").split.nunique().max() == 1
    assert found.split.nunique() == 3 and set(found.lang) == {"007"} and found.own_echo[0].startswith("[")
    assert read(wordings(200)).groupby("fact").split.nunique().max() > 1


def test_an_official_split_is_kept(read):
    rows = wordings(100, part=lambda fact: "Test" if fact < 30 else "train")
    found = read(rows, group="fact", split="part")
    assert set(found.group[found.split == "test"]) == {f"f{fact}" for fact in range(30)}
    assert found.split.nunique() == 3 and found.groupby("group").split.nunique().max() == 1
    with_dev = read(wordings(9, part=lambda fact: ["train", "dev", "test"][fact % 3]), split="part")
    assert set(with_dev.split.value_counts()) == {12}
    for change, cause in [("train", "puts the group 'f0' into several splits"), ("holdout", "the split 'holdout'")]:
        with pytest.raises(AnchorprobeError, match=f"'part'.*{cause}"):
            read([rows[0] | {"part": change}, *rows[1:]], group="fact", split="part")


def test_check_passes_labelled_responses_without_gold(tmp_path, capsys):
    config = tiny_study(tmp_path)
    rows = [{"question": f"What is {n}?", "response": "badan", "hallucinated": n % 2} for n in range(60)]
    config["datasets"]["mine"]["path"] = write_jsonl(tmp_path / "own.jsonl", rows)
    (tmp_path / "s.yaml").write_text(yaml.safe_dump(config))
    cli.main(["check", "--configfile", str(tmp_path / "s.yaml")])
    assert "No problem found" in capsys.readouterr().out


@pytest.mark.parametrize("truth", [True, False])
def test_every_boolean_may_be_the_text_that_snakemakes_config_makes_of_it(truth):
    def study(value):
        judge = {"url": "http://localhost", "model": "m", "request": {"options": {"think": value}}}
        common = {
            "models": {"m": {"id": "a/b"}},
            "datasets": {"nq": {"columns": {"context": None if truth else value}}},
        }
        whole = dict.fromkeys(["experiments", "detectors", "robustness", "keep_activations"], value)
        parts = {
            "experiments": {"free_form": value, "echo": value},
            "detectors": {"pr": value},
            "labels": {"judge": judge},
        }
        return [study_of(common | one).model_dump() for one in (whole, parts)]

    assert study(str(truth).lower()) == study(str(truth)) == study(truth)


@pytest.mark.parametrize("columns", [{}, {"question": "conversation.user", "response": "conversation.assistant"}])
def test_a_conversation_that_is_one_object_keeps_its_reply(read, columns):
    (found,) = read({"conversation": {"user": ASKED, "assistant": "Rome"}, "gold": "Oslo"}, **columns).itertuples()
    assert (found.question, found.given, found.gold) == (ASKED, "Rome", ["Oslo"])
