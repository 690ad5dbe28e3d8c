"""All that a file holds is read, or is named as unread. The rows are made up, in the layouts of real tools."""

import copy
import json
import random

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny import write_jsonl

from anchorprobe import AnchorprobeError, cli
from anchorprobe.config.options import Columns, SplitOptions
from anchorprobe.questions.account import KEPT
from anchorprobe.questions.prepare import prepare_questions

ASKED, TEXT = "Where is the fort?", "The fort stands on a rock above the harbour of Oslo."
USER, GOLD = {"role": "user", "content": ASKED}, {"ground_truth": "Oslo"}
REPLY = {"role": "assistant", "content": "Rome"}
CALL = {"role": "assistant", "content": None, "tool_calls": [{"id": "c1", "function": {"name": "f", "arguments": "x"}}]}


def text(words, kind="text"):
    return {"type": kind, "text": words}


WITH_EVIDENCE = {
    "OpenAI's chat": [USER, CALL, {"role": "tool", "tool_call_id": "c1", "content": TEXT}, REPLY],
    "OpenAI's responses": [
        {"role": "user", "content": [text(ASKED, "input_text")]},
        {"type": "reasoning", "summary": [text("Maybe Oslo.", "summary_text")]},
        {"type": "function_call", "call_id": "c1", "name": "find", "arguments": "fort"},
        {"type": "function_call_output", "call_id": "c1", "output": TEXT},
        {"type": "message", "role": "assistant", "content": [text("Rome", "output_text")]},
    ],
    "Anthropic's tools": [
        USER,
        {"role": "assistant", "content": [text("Let me look."), {"type": "tool_use", "id": "t", "input": {"q": "f"}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t", "content": [text(TEXT)]}]},
        {"role": "assistant", "content": [{"type": "thinking", "thinking": "Maybe Oslo."}, text("Ro"), text("me")]},
    ],
    "Anthropic's documents": [
        {"role": "user", "content": [{"type": "document", "source": {"type": "text", "data": TEXT}}, text(ASKED)]},
        REPLY,
    ],
    "Gemini": [
        {"role": "user", "parts": [{"text": ASKED}]},
        {"role": "model", "parts": [{"functionCall": {"name": "find", "args": {"q": "fort"}}}]},
        {"role": "user", "parts": [{"functionResponse": {"name": "find", "response": {"result": TEXT}}}]},
        {"role": "model", "parts": [{"text": "Maybe Oslo.", "thought": True}, {"text": "Rome"}]},
    ],
    "parts of one reply": [
        {"role": "user", "parts": [text(ASKED)]},
        {
            "role": "assistant",
            "parts": [
                {"type": "step-start"},
                {"type": "tool-find", "output": TEXT},
                text("Oslo?", "reasoning"),
                text("Rome"),
            ],
        },
    ],
    "ShareGPT": [
        {"from": name, "value": said}
        for name, said in [("human", ASKED), ("function_call", "find"), ("observation", TEXT), ("gpt", "Rome")]
    ],
}
EARLIER = [
    {"role": "system", "content": "Be brief."},
    USER | {"content": "Hello", "name": "ann"},
    REPLY | {"content": "Hi"},
]
LAYOUTS = [
    *({"messages": log} | GOLD for log in WITH_EVIDENCE.values()),
    {"custom_id": "a", "body": {"model": "m", "system": "Be kind.", "messages": [*EARLIER, USER, REPLY]}} | GOLD,
    {"question": ASKED, "answer": {"value": "Oslo", "aliases": ["Christiania"], "kind": "city"}, "topic": "forts"},
    {"question": ASKED, "answers": ["Oslo"], "ctxs": [{"id": "d", "title": "Fort", "text": TEXT, "content": "More"}]},
    {
        "question": ASKED,
        "answer": "A",
        "choices": [{"label": "A", "text": "Oslo", "why": "x"}, {"label": "B", "text": "Rome"}],
    },
    {"question": ASKED, "response": [text("Ro"), text("me"), text("Oslo?", "reasoning")], "correct": "no"},
    {"question": ASKED, "response": "In Rome", "spans": [{"start": 3, "end": 7, "label": "wrong place", "by": "ann"}]},
    {
        "version": "one",
        "data": [
            {
                "title": "Forts",
                "paragraphs": [
                    {
                        "note": "n",
                        "context": TEXT,
                        "qas": [{"question": ASKED, "answers": [{"text": "Oslo", "by": "ann"}]}],
                    }
                ],
            }
        ],
    },
]


def read_file(path, rows, **columns):
    rows = [rows] if isinstance(rows, dict) else rows
    if path.suffix == ".csv":
        cells = [{name: one if isinstance(one, str) else json.dumps(one) for name, one in row.items()} for row in rows]
        pd.DataFrame(cells).to_csv(path, index=False)
    else:
        write_jsonl(path, rows)
    columns |= {"spans": "spans"} if "spans" in rows[0] else {}
    return prepare_questions(path, Columns(**columns), None, 10_000, SplitOptions(), 0)


@pytest.fixture(params=["jsonl", "csv"])
def read(request, tmp_path):
    return lambda rows, **columns: read_file(tmp_path / f"q.{request.param}", rows, **columns)


def places(value, keys=()):
    """Each object in the value, with the keys that lead to it."""
    if isinstance(value, dict):
        yield value, keys
    for name, item in value.items() if isinstance(value, dict) else ((None, one) for one in value):
        if isinstance(item, dict | list):
            yield from places(item, (*keys, name) if name else keys)


@settings(max_examples=400)
@given(st.sampled_from(LAYOUTS), st.randoms(), st.sampled_from(["Zanzibar", f"{TEXT} Ships sail to Zanzibar."]))
def test_a_word_in_any_field_is_read_or_its_field_is_named(tmp_path_factory, layout, draw, word):
    row = copy.deepcopy(layout)
    place, keys = draw.choice(list(places(row)))
    texts = [name for name, one in place.items() if isinstance(one, str) and name not in ("role", "from", "type")]
    field = draw.choice([*texts, "extra", "context", "text", "title"])
    if isinstance(place.get(field, ""), str):
        place[field] = f"{place.get(field, '')} {word}".strip()
    else:
        place[field := "extra"] = word
    suffix = "jsonl" if "data" in row else draw.choice(["jsonl", "csv"])
    try:
        found = read_file(tmp_path_factory.mktemp("word") / f"q.{suffix}", row)
    except AnchorprobeError as error:
        assert field in str(error) or any(name in str(error) for name in keys), error
        return
    reaches = found.filter(["question", "context", "history", "given", "gold"]).astype(str).to_string()
    unread = [name for name, fate in found.attrs["fields"].items() if "not read" in fate or fate == KEPT]
    wanted = [field, *(key for key in keys if found.attrs["fields"].get(key) == KEPT)]
    assert "Zanzibar" in reaches or any(name.split(".")[-1] in wanted for name in unread), found.attrs["fields"]


@pytest.mark.parametrize("layout", WITH_EVIDENCE)
def test_a_tools_result_or_a_document_is_the_passage_and_reasoning_is_not_the_reply(read, layout):
    row = {"messages": WITH_EVIDENCE[layout]} | GOLD
    (found,) = read(row).itertuples()
    assert (found.question, found.given) == (ASKED, "Rome") and TEXT in found.context and "Maybe" not in found.context
    assert "context" not in read(row, context=False)


def test_what_is_read_whole_is_not_called_unread(read):
    rows = [
        {"messages": [EARLIER[0], USER, REPLY]} | GOLD,
        {
            "question": ASKED,
            "answer": "Oslo",
            "context": json.dumps({"open": False, "reviews": [f"{TEXT}\n\u00e9t\u00e9"]}),
        },
        {"question": ASKED, "gold": "Oslo", "response": '[{"type": "city", "name": "Rome"}]'},
        {
            "question": ASKED,
            "answers": ["Oslo; Christiania"],
            "ctxs": [{"title": "Fort", "text": f"{TEXT}\r\n\xa0It is old."}],
        },
        {"question": ASKED, "response": "In Rome", "spans": [{"start": 3, "end": 7, "text": "Rome"}]},
    ]
    assert not [fate for row in rows for fate in read(row).attrs["fields"].values() if "not" in fate]


@pytest.mark.parametrize(
    "part",
    [
        {"type": "image_url", "image_url": {"url": "fort.png"}},
        {"inline_data": {"mime_type": "image/png", "data": "AAAA"}},
        {"type": "tool_result", "content": [{"type": "image", "source": {"data": "AAAA"}}]},
        {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": "AAAA"}},
        {"type": "widget", "body": TEXT},
    ],
)
def test_a_part_that_is_no_text_is_refused_by_name(read, part):
    with pytest.raises(AnchorprobeError, match=r"record 1: a part of the kind '(image|inline|application/pdf|widget)"):
        read({"messages": [{"role": "user", "content": [text(ASKED), part]}, REPLY]} | GOLD)


@pytest.mark.parametrize("columns", [{}, {"question": "body.messages"}])
def test_messages_under_a_route_are_read_with_their_system_message(read, columns):
    (found,) = read({"custom_id": "a", "body": {"messages": [*EARLIER, USER, REPLY]}} | GOLD, **columns).itertuples()
    assert (found.question, found.given) == (ASKED, "Rome")
    assert json.loads(found.history) == [["system", "Be brief."], ["user", "Hello"], ["assistant", "Hi"]]


@pytest.mark.parametrize(
    ("name", "value", "route"),
    [
        ("paragraphs", [{"idx": 0, "title": "Fort", "paragraph_text": TEXT}], "paragraphs"),
        ("Hintergrund", TEXT, "Hintergrund"),
        ("hits", [{"title": "Fort", "text": TEXT}], "hits"),
        ("meta", {"seen": {"body": TEXT}}, "meta.seen.body"),
    ],
)
def test_passages_under_any_name_are_refused_until_the_user_decides(read, name, value, route):
    row = {"question": ASKED, "answer": "Oslo", name: value}
    for beside in ({}, {"context": "Another passage, about something else."}):
        with pytest.raises(AnchorprobeError, match=f"may have passages in '{name}"):
            read(row | beside)
    assert TEXT in read(row, context=route).context[0]
    assert read(row, context=False).attrs["fields"][name] == KEPT


def test_what_may_be_the_reply_is_refused_until_the_user_decides(read):
    row = {"question": ASKED, "gold": "Oslo", "llm_reply": "Rome", "response_ms": "12"}
    with pytest.raises(AnchorprobeError, match="may have responses in 'llm_reply'"):
        read(row)
    assert read(row, response="llm_reply").given[0] == "Rome" and "given" not in read(row, response=False)


def test_a_reply_without_text_is_left_out_and_counted(read):
    logs = [[USER, REPLY], [USER, CALL], [USER, REPLY | {"content": None}], [USER, REPLY | {"content": " "}]]
    found = read([{"messages": log} | GOLD for log in logs])
    assert list(found.given) == ["Rome"]
    assert (found.attrs["dropped"]["tool_call"], found.attrs["dropped"]["no_response"]) == (1, 2)


def test_a_reply_after_a_call_whose_result_is_not_logged_is_read_and_a_text_beside_a_call_is_not(read):
    logs = [
        [USER, {"type": "web_search_call", "id": "w"}, REPLY | {"recall": "high"}],
        [USER, CALL | {"content": "Oslo?"}],
    ]
    found = read([{"messages": log} | GOLD for log in logs])
    assert list(found.given) == ["Rome"] and found.attrs["dropped"]["tool_call"] == 1


def marked(response, spans, **more):
    return {"question": ASKED, "response": response, "spans": spans} | more


def flagged(found):
    return [row.given[start:end] for row in found.itertuples() for start, end in row.spans]


@pytest.mark.parametrize(
    "spans",
    [
        [[11, 15]],
        [[11, 15, "HALLUCINATION"], [1, 3, "supported"]],
        [{"start_offset": 11, "end_offset": 15, "label": "date"}],
        [{"value": {"start": 11, "end": 15, "text": "1975", "labels": ["date"]}}],
    ],
)
def test_offsets_refer_to_the_response_as_it_was_given(read, spans):
    assert flagged(read(marked(" It was in 1975 or so", spans))) == ["1975"]


@pytest.mark.parametrize(
    ("before", "units", "cause"),
    [
        ("Sure 😀😀 it", lambda one: len(one.encode("utf-16-le")) // 2, "UTF-16"),
        ("Sure.\r\nIt", lambda one: len(one.replace("\r\n", "\n")), "CR and LF as one"),
        ("Ölkänn it", lambda one: len(one.encode()), "bytes of UTF-8"),
        ("Zoe\u0308 says it", lambda one: len(one) - 1, "its accent"),
        ("Sure it", lambda one: len(one) + 1, "from 1"),
    ],
)
@pytest.mark.parametrize("after", ["", " or thereabouts"])
def test_offsets_in_other_units_are_refused_with_the_cause(read, before, units, cause, after):
    def rows(count):
        leads = [f"{before} {'really ' * number}opened in " for number in range(6)]
        return [marked(f"{lead}1975{after}", [[count(lead), count(lead) + 4]]) for lead in leads]

    assert flagged(read(rows(len))) == ["1975"] * 6
    with pytest.raises(AnchorprobeError, match=cause):
        read(rows(units))


def test_a_space_after_every_separator_is_not_the_responses(tmp_path):
    (path := tmp_path / "q.csv").write_text('question, response, spans\nWhen?,  In 1975., 4-8\nWho?, "Al, Bo", 4-6\n')
    assert sorted(flagged(prepare_questions(path, Columns(spans="spans"), None, 9, SplitOptions(), 0))) == [
        "1975",
        "Bo",
    ]


def test_annotators_agree_by_half_in_any_order(read):
    said = "It opened in 1975 in Rome"
    votes = {"ann": [[13, 17]], "bo": [[13, 25]], "cy": [[13, 17], [21, 25]], "di": [], "ed": [[0, 2], [21, 25]]}
    rows, tables = [marked(said, spans, annotator=name, id=name) for name, spans in votes.items()], []
    for seed in range(3):
        random.Random(seed).shuffle(rows)
        tables.append(read(rows))
        pd.testing.assert_frame_equal(tables[-1], tables[0])
    assert flagged(tables[0]) == ["1975", "Rome"]


def test_what_an_annotator_has_rejected_is_not_trained_on(read):
    rows = [
        {"question": ASKED, "text": f"In {year}", "spans": [{"start": 3, "end": 7, "token_start": 1}], "answer": answer}
        for year, answer in [(1975, "accept"), (1976, "reject"), (1977, "ignore")]
    ]
    found = read(rows)
    assert flagged(found) == ["1975"] and found.gold[0] == [] and found.attrs["dropped"]["rejected"] == 2


def test_check_and_the_run_show_what_each_column_became(project, capsys, monkeypatch):
    path = project.folder / "my questions.jsonl"
    write_jsonl(path, [json.loads(line) | {"topic": "colours"} for line in path.read_text().splitlines()])
    project.run("my results/datasets/mine/questions.parquet")
    monkeypatch.chdir(project.folder)
    cli.main(["check", "--configfile", "study.yaml"])
    for shown in (project.output, capsys.readouterr().out):
        assert "'answers'   gold answer" in shown and f"'topic'     {KEPT}" in shown
