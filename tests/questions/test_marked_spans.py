"""Files with marked spans and with conversations, as they are published and as users save them."""

import json

import pandas as pd
import pytest
from tiny import write_jsonl

from anchorprobe import AnchorprobeError
from anchorprobe.config.paths import Wildcards
from anchorprobe.steps.sources import DrawQuestions
from anchorprobe.study.reading import parse_study

TEXT, CLEAN = "It opened in 1901.\nOle built it.", "It is old."
SPANS = [[13, 17], [19, 22]]
LABELS = [
    {"start": start, "end": end, "text": TEXT[start:end], "label_type": "Evident Conflict"} for start, end in SPANS
]


def read(path, **columns):
    config = {"results_dir": str(path.parent / "results"), "models": {"m": {"id": "a/b"}}}
    study = parse_study(config | {"datasets": {"d": {"path": str(path), "columns": columns}}})
    return DrawQuestions.of(study, Wildcards(dataset="d")).draw(path)


def marked(path, **columns):
    rows = read(path, **columns)
    assert list(rows.given_label) == [not len(spans) for spans in rows.spans]
    return {row.given: [row.given[start:end] for start, end in row.spans] for row in rows.itertuples()}


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "xlsx", "parquet"])
@pytest.mark.parametrize(
    ("names", "spans", "none"),
    [
        (["question", "response", "spans"], SPANS, []),
        (["Question", "Answer", "Spans"], "19-22; 13-15; 14-17", ""),
        (["model_input", "model_output_text", "hard_labels"], SPANS, []),
        (["query", "output", "hallucination_labels"], json.dumps(LABELS), "[]"),
    ],
)
def test_every_layout_gives_the_same_spans(tmp_path, suffix, names, spans, none):
    table, path = (
        pd.DataFrame([["When?", TEXT, spans], ["When?", CLEAN, none]], columns=names),
        tmp_path / f"a.{suffix}",
    )
    if suffix == "jsonl":
        write_jsonl(path, table.to_dict("records"))
    else:
        getattr(table, "to_excel" if suffix == "xlsx" else f"to_{suffix}")(path, index=False)
    assert marked(path) == {TEXT: ["1901", "Ole"], CLEAN: []}


def test_ragtruths_two_files_are_joined(tmp_path):
    infos = {"QA": {"question": "When?", "passages": "passage 1: Old."}, "Summary": "Old.", "Data2txt": {"open": None}}
    sources = [
        {"source_id": task, "task_type": task, "source_info": info, "prompt": "Do."} for task, info in infos.items()
    ]
    rows = [{"id": task, "source_id": task, "model": "m", "labels": LABELS, "response": TEXT} for task in infos]
    write_jsonl(path := tmp_path / "response.jsonl", rows)
    with pytest.raises(AnchorprobeError, match=r"source_info\.jsonl beside it"):
        read(path, spans="labels")
    write_jsonl(tmp_path / "source_info.jsonl", sources)
    write_jsonl(path, rows)
    found = read(path).set_index("task")
    assert found.context.to_dict() == {"QA": "passage 1: Old.", "Summary": "Old.", "Data2txt": '{"open": null}'}
    assert found.question.QA == "When?" and list(found.spans) == [SPANS] * 3


def test_spans_follow_their_text_when_the_space_before_it_goes(tmp_path):
    write_jsonl(path := tmp_path / "a.jsonl", [{"question": "When?", "response": f"\n {TEXT} ", "spans": [[15, 19]]}])
    assert marked(path) == {TEXT: ["1901"]}


def test_a_row_that_nobody_marked_is_not_taken_for_a_clean_one(tmp_path):
    rows = [{"response": TEXT, "spans": SPANS}, {"response": CLEAN, "spans": []}, {"response": "New."}]
    rows += [{"response": "Red.", "spans": [], "hallucinated": True}]
    write_jsonl(path := tmp_path / "a.jsonl", [{"question": "When?"} | row for row in rows])
    assert set(marked(path)) == {TEXT, CLEAN}
    assert {name for name, count in read(path).attrs["dropped"].items() if count} == {
        "not_marked",
        "conflicting_labels",
    }
    assert "spans" not in read(path, spans=False)


@pytest.mark.parametrize(
    ("spans", "cause"),
    [
        ([[13, 99]], "does not lie in the response"),
        ([[17, 13]], "does not lie in the response"),
        (["1901"], "no list of character ranges"),
        ([13, 17], "no list of character ranges"),
        ([{"start": 12, "end": 16, "text": "1901"}], "its `text` says '1901'"),
    ],
)
def test_spans_that_cannot_be_right_are_refused(tmp_path, spans, cause):
    write_jsonl(path := tmp_path / "a.jsonl", [{"question": "When?", "response": TEXT, "spans": spans}])
    with pytest.raises(AnchorprobeError, match=f"record 1: .*{cause}"):
        read(path)


def test_a_chat_logs_earlier_turns_are_kept_and_tell_rows_apart(tmp_path):
    def log(city):
        turns = [("system", "Be brief."), ("user", f"Know {city}?"), ("assistant", "Yes."), ("user", "Where is it?")]
        return {"messages": [{"role": role, "content": text} for role, text in turns], "gold": city}

    write_jsonl(path := tmp_path / "a.jsonl", [log("Oslo"), log("Lima")])
    for row in read(path).itertuples():
        assert json.loads(row.history) == [
            ["system", "Be brief."],
            ["user", f"Know {row.gold[0]}?"],
            ["assistant", "Yes."],
        ]
    assert len(read(path)) == 2
