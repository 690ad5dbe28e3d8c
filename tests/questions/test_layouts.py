"""Files as other programs write them give what a clean one gives, or a message that names the cause."""

import gzip
import json
import lzma
import subprocess
import sys

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from tiny import write_jsonl

from anchorprobe.config.options import Columns, SplitOptions
from anchorprobe.errors import AnchorprobeError
from anchorprobe.labels.rules.grading import is_correct
from anchorprobe.questions.cells import number
from anchorprobe.questions.formats import limits
from anchorprobe.questions.prepare import prepare_questions
from anchorprobe.spans.question import from_fields, from_key_words

TABLE = pd.DataFrame(
    {"question": [f'"Zoë {i}" is by whom?' for i in range(12)], "answer": [f"Ann {i}" for i in range(12)]}
)
RECORDS = TABLE.to_dict("records")
PAIRS = dict(zip(TABLE.question, TABLE.answer.map(lambda answer: [answer]), strict=True))


def prepare(source, **columns):
    return prepare_questions(source, Columns(**columns), None, 10_000, SplitOptions(), 0)


def pairs(source, **columns):
    found = prepare(source, **columns)
    return dict(zip(found.question, found.gold, strict=True))


def chat(number, row):
    system = [{"role": "system", "content": ""}] * (number % 2)
    return [*system, {"role": "user", "content": row["question"]}, {"role": "assistant", "content": row["answer"]}]


SQUAD = [{"question": row["question"], "answers": [{"text": row["answer"], "answer_start": 0}]} for row in RECORDS]
FILES = {
    **{f"{orient}.json": TABLE.to_json(orient=orient).encode() for orient in ("columns", "index", "split", "table")},
    "lists.json": json.dumps(TABLE.to_dict("list")).encode(),
    "q.csv.gz": gzip.compress(TABLE.to_csv().encode()),
    "q.JSONL.XZ": lzma.compress(TABLE.to_json(orient="records", lines=True).encode()),
    "excel.txt": TABLE.to_csv(sep="\t", index=False, lineterminator="\r\n").encode("utf-16"),
    "typed.tsv": ("question\tanswer\n" + "".join(f"{q}\t{a}\n" for q, a in TABLE.to_numpy())).encode(),
    "squad.json": json.dumps({"data": [{"paragraphs": [{"context": "P", "qas": [one]} for one in SQUAD]}]}).encode(),
    "chat.json": json.dumps([{"messages": chat(*one)} for one in enumerate(RECORDS)]).encode(),
    "chat.csv": pd.DataFrame({"messages": [chat(*one) for one in enumerate(RECORDS)]}).to_csv().encode(),
    "agreeing.csv": TABLE.assign(correct_answer=TABLE.answer.str.upper()).to_csv().encode(),
}


@pytest.mark.parametrize("name", FILES)
def test_each_layout_gives_the_same_questions(tmp_path, name):
    (tmp_path / name).write_bytes(FILES[name])
    assert pairs(tmp_path / name) == PAIRS
    assert ("context" in prepare(tmp_path / name)) == (name == "squad.json")


@pytest.mark.parametrize(
    "cell",
    [
        np.array(["Elm", "Old Water", "it's", "1914"]),
        np.array(["Elm", "Old Water", "it's", "1914"] * 9, dtype=object),  # printed on several lines
        {"text": ["Elm", "Old Water", "it's", 1914], "answer_start": [5]},
        {"text": np.array(["Elm", "Old Water", "it's", "1914"], dtype=object), "answer_start": np.array([5], np.int32)},
        list(np.array(["Elm", "Old Water", "it's", "1914"])),
        ("Elm", "Old Water", "it's", 1914),
    ],
)
def test_a_cell_as_pandas_writes_it(tmp_path, cell):
    pd.DataFrame({"question": ["Which?"], "answer": [cell]}).to_csv(tmp_path / "q.csv")
    assert pairs(tmp_path / "q.csv") == {"Which?": ["Elm", "Old Water", "it's", "1914"]}


def test_numbers_as_pandas_and_a_workbook_save_them_match(tmp_path):
    pd.DataFrame({"question": ["When?", "Why?"], "answer": [1914, None]}).to_csv(tmp_path / "q.csv")
    book = openpyxl.Workbook()
    for row in [("question", "answer"), ("How much?", 0.75)]:
        book.active.append(row)
    book.active["B2"].number_format = "# ?/?"
    book.save(tmp_path / "q.xlsx")
    assert is_correct("1914", pairs(tmp_path / "q.csv")["When?"]) and is_correct(
        "3/4", pairs(tmp_path / "q.xlsx")["How much?"]
    )
    assert [number(text) for text in ("1,200.5", "1.200,5", "1 200,5", "1200.5")] == [1200.5] * 4
    assert np.isnan([number(text) for text in ("#DIV/0!", "#N/A", "", None)]).all()


OPTIONS = ["jade", "onyx", "opal"]


@pytest.mark.parametrize(
    "fields",
    [
        lambda at: {"choices": OPTIONS, "answer": at, "subject": "geology"},
        lambda at: {"options": str(OPTIONS), "answer": at + 1},
        lambda at: {"choices": [f"{a}) {b}" for a, b in zip("ABC", OPTIONS, strict=True)], "answer": "abc"[at]},
        lambda at: {"choices": {"text": OPTIONS, "label": ["1", "2", "3"]}, "answerKey": str(at + 1)},
        lambda at: {**dict(zip("ABC", OPTIONS, strict=True)), "answer": OPTIONS[at].upper()},
    ],
)
def test_multiple_choice_shows_the_options_and_finds_the_right_one(tmp_path, fields):
    write_jsonl(tmp_path / "q.jsonl", [{"question": f"Gem {at}?", **fields(at)} for at in range(3)])
    expected = {f"Gem {at}?\nA. jade\nB. onyx\nC. opal": ["ABC"[at], OPTIONS[at]] for at in range(3)}
    assert pairs(tmp_path / "q.jsonl") == expected and set(prepare(tmp_path / "q.jsonl").subject) == {""}


@pytest.mark.parametrize(
    ("rows", "columns", "cause"),
    [
        ([{"question": "Q", "answer": "Rome", "correct_answer": "Oslo"}], {}, "'answer' and 'correct_answer' differ"),
        ([{"question": "Q", "choices": OPTIONS, "answer": "ruby"}], {}, "none of its 3 choices"),
        ([{"question": "Q", "choices": [3, 2, 1], "answer": 2}], {}, "texts or their indices"),
        (
            [{"messages": chat(*one)} for one in enumerate(RECORDS)],
            {"question": "messages.0.content", "answer": "messages.assistant"},
            "messages.user",
        ),
    ],
)
def test_what_is_ambiguous_is_named(tmp_path, rows, columns, cause):
    write_jsonl(tmp_path / "q.jsonl", rows)
    with pytest.raises(AnchorprobeError, match=cause):
        prepare(tmp_path / "q.jsonl", **columns)


def test_beside_a_gold_answer_a_chats_reply_is_the_response(tmp_path):
    write_jsonl(tmp_path / "q.jsonl", [{"messages": chat(*one), "gold": "Bo"} for one in enumerate(RECORDS)])
    assert set(prepare(tmp_path / "q.jsonl").given) == set(TABLE.answer)


def test_packed_files_past_the_limits_are_refused_by_their_own_name(tmp_path, monkeypatch):
    (tmp_path / "q.csv.gz").write_bytes(FILES["q.csv.gz"][:-9])
    with pytest.raises(AnchorprobeError, match="Cannot unpack"):
        prepare(tmp_path / "q.csv.gz")
    (tmp_path / "q.csv.gz").write_bytes(gzip.compress(b"question,answer\n" + b"a,b\n" * 5000))
    for limit, cause in [("MAX_ROWS", "has more than 4,000 rows"), ("MAX_BYTES", "is larger than 1 GiB")]:
        monkeypatch.setattr(limits, limit, 4000)
        with pytest.raises(AnchorprobeError, match=f"q.csv.gz {cause}"):
            prepare(tmp_path / "q.csv.gz")


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory in Linux's units")
@pytest.mark.parametrize("listed", [False, True])
def test_parquet_that_repeats_long_texts_is_refused_in_bounded_memory(tmp_path, listed):
    """6 GB as 1,000 rows, or inside the list of one."""
    texts = pa.DictionaryArray.from_arrays(pa.array([0] * 1000), ["x" * 6_000_000])
    context = pa.ListArray.from_arrays([0, 1000], texts) if listed else texts
    table = pa.table({"question": ["Q"] * len(context), "answer": ["A"] * len(context), "context": context})
    pq.write_table(
        table, tmp_path / "q.parquet", store_schema=False, dictionary_pagesize_limit=2**24, write_statistics=False
    )
    program = f"""
import pathlib
from anchorprobe.config.options import Columns
from anchorprobe.questions.records import standard_records
try:
    standard_records(pathlib.Path({str(tmp_path / "q.parquet")!r}), Columns(), None)
except Exception as error:
    print(error, next(line.split()[1] for line in open("/proc/self/status") if "VmHWM" in line))
"""
    message, peak_kb = subprocess.check_output([sys.executable, "-c", program], text=True).rsplit(maxsplit=1)
    assert ("more than 64 MiB" if listed else "larger than 1 GiB") in message and int(peak_kb) < 1_000_000


def test_xquad_is_read_with_its_passages(shared_data):
    for language in ("en", "zh"):
        found = prepare(shared_data / f"custom/xquad.{language}.json")
        assert len(found) > 260 and all(row.gold[0] in row.context for row in found.itertuples())


def test_chinese_key_words_are_whole_words():
    question = "印度尼西亚的首都是哪里？"
    found = from_key_words(question, lambda spans: len(spans) <= 2)
    assert [question[slice(*span)] for span in found.subject + found.property] == ["印度尼西亚", "首都"]
    assert from_fields(question, "印度", "").subject == [(0, 2)]


def test_the_embedded_sets_know_other_names_and_leave_out_what_has_changed():
    gold = pairs("countries")
    assert all(
        is_correct(said, gold[f"What is the capital of {of}?"])
        for said, of in [("Kiev", "Ukraine"), ("Astana", "Kazakhstan")]
    )
    assert "What is the currency code of Zimbabwe?" not in gold and "What is the capital of Zimbabwe?" in gold
