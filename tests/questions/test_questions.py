"""Reading, sampling and splitting questions."""

import csv
import datetime
import io
import json
import tracemalloc
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import datasets
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tiny import benchmark_rows, made_up_questions, write_jsonl

from anchorprobe.config.catalog import BENCHMARKS
from anchorprobe.config.options import Columns, DatasetOptions, HubOptions, SplitOptions
from anchorprobe.detectors.scoring.score_file import questions_file
from anchorprobe.errors import AnchorprobeError
from anchorprobe.labels.rules.grading import is_correct
from anchorprobe.questions import hub
from anchorprobe.questions.embedded import EMBEDDED
from anchorprobe.questions.formats import limits, text_files
from anchorprobe.questions.formats.files import stream_records
from anchorprobe.questions.prepare import prepare_questions
from anchorprobe.spans.question import from_fields

AS_TYPED = ["NA", "None", "007", "1984", "1.50", "null", "[REC]", 'say "hi", twice; or not', "Zoë"]
ROWS = [(f"Who is café owner {i}, really?", AS_TYPED[i % len(AS_TYPED)]) for i in range(40)]


def prepare(source, samples=10_000, separator=None, seed=0, **columns):
    return prepare_questions(source, Columns(**columns), separator, samples, SplitOptions(), seed)


def read_records(path, is_question_column):
    return list(stream_records(path, is_question_column))


def as_csv(header=("question", "answer"), **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([header, *ROWS])
    return text.getvalue()


def as_xlsx(*sheets):
    book = openpyxl.Workbook()
    for rows in sheets:
        sheet = book.create_sheet()
        for number, row in enumerate(rows, 1):
            for column, value in enumerate(row, 1):
                value, shape = {"007": (7, "000"), "1984": (1984, "General"), "1.50": (1.5, "0.00")}.get(
                    value, (value, None)
                )
                cell = sheet.cell(number, column, value)
                cell.number_format = shape or cell.number_format
    book.save(file := io.BytesIO())
    return file.getvalue()


RECORDS = [{"question": question, "answer": answer} for question, answer in ROWS]
SAVED_AS = {
    "plain.csv": as_csv(lineterminator="\n").encode(),
    "bom.csv": as_csv().encode("utf-8-sig"),
    "semicolons.csv": as_csv(delimiter=";").encode("cp1252"),
    "utf16.tsv": as_csv(delimiter="\t").encode("utf-16"),
    "titled.CSV": ("My quiz,\n\n" + as_csv((" Question", "ANSWER ")) + ",\n\n").encode(),
    "table.parquet": pd.DataFrame(RECORDS).to_parquet(),
    "book.xlsx": as_xlsx(
        [["Notes"]], [["Questions"], [], [None, "Question", "Answer"], *([None, *row] for row in ROWS)]
    ),
    "wrapped.json": json.dumps({"version": 2, "data": RECORDS}).encode(),
    "array.json": json.dumps(RECORDS, indent=2).encode(),
    "lines.jsonl": "\r\n\r\n".join(json.dumps(record, ensure_ascii=False) for record in RECORDS).encode("utf-8-sig"),
    "numbers.jsonl": "\n".join(map(json.dumps, RECORDS)).replace('"1984"', "1984").replace('"1.50"', "1.50").encode(),
}


@pytest.mark.parametrize("name", SAVED_AS)
def test_a_file_as_people_save_it_gives_the_answers_as_typed(tmp_path, name):
    (tmp_path / name).write_bytes(SAVED_AS[name])
    found = prepare(tmp_path / name)
    assert dict(zip(found.question, found.gold, strict=True)) == {question: [answer] for question, answer in ROWS}


@pytest.mark.parametrize("answer", [["a", "b c"], '["a", "b c"]', "['a', 'b c']", "a | b c", {"text": ["a", "b c"]}])
def test_aliases(tmp_path, answer):
    write_jsonl(tmp_path / "q.jsonl", [{"info": {"text": question}, "answer": answer} for question, _ in ROWS])
    assert prepare(tmp_path / "q.jsonl", separator="|", question="info.text").gold[0] == ["a", "b c"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("q.csv", b"", "holds no questions"),
        ("q.csv", b"question,answer\n", "holds no questions"),
        ("q.csv", b"qestion,answer\na,b\n", "no column 'question'.*Did you mean 'qestion'"),
        ("q.csv", b"question,answer\nWho, me?,b\n", "line 2, has 3 cells"),
        ("q.csv", b'question,answer\na,b\n"Who,b\nc,d\n', "line 3, has unbalanced quotes"),
        ("q.csv", b"question,answer,answer\na,b,c\n", "two columns called 'answer'"),
        ("q.csv", "question,answer\nWho owns the café?,a\n".encode() + b"Who else?,Zo\xeb", "is not valid utf-8"),
        ("q.csv", bytes(range(256)) * 9, "does not seem to be text"),
        ("q.csv", "question,answer\na,b".encode("utf-16")[:-1], "Save the file as UTF-8"),
        ("q.json", b" \n", "holds no questions"),
        ("q.json", b'[{"question": "a"},\n{"question": "b"}', "line 2, is not valid JSON"),
        ("q.jsonl", b'{"question": "a"}\n"cut off 1', "line 2, is not valid JSON"),
        ("q.jsonl", b'{"question": "a"}\n{"question": "b\n1"}\n', "line 2, is not valid JSON"),
        ("q.jsonl", b'{"question": "a", "answer": 007}', "line 1, is not valid JSON"),
        ("q.jsonl", rb'{"question": "a\ud83d", "answer": "b"}', "half of a .u surrogate pair"),
        ("q.csv", b"question,answer\na,\n", "No row .* has both"),
        ("q.csv", b"question;answer;popularity\na;b;1,5\nc;d;12.000\n", "record 2: .*'12.000' can be read in two ways"),
        ("q.csv", b"question,answer,popularity\na,b,high\n", "record 1: the popularity 'high'"),
        ("q.jsonl", b'{"question": "a", "answer": "b"}\n{"question": oops}', "line 2, is not valid JSON"),
        ("q.jsonl", b'{"question": ["a"], "answer": "b"}', "record 1: the question is a list"),
        ("q.json", b"[1]", "record 1, is no object"),
        ("q.json", b"[" * 100_000, "nested too deeply"),
        ("q.json", b'{"a":' * 101 + b"1" + b"}" * 101, "more than 100 levels"),
        ("q.json", b'[{"question": "a"}\n{"question": "b"}]', "line 2, is not valid JSON"),
        ("q.csv", b"question,answer\n" + b"x" * 100_001 + b",b", "more than 100,000 characters"),
        ("q.csv", b"question,response,correct\na,b,maybe\n", "neither true nor false"),
        ("q.csv", b"question,response\na,b\n", "no column 'answer'"),
        ("q.xlsx", b"question,answer", "not a readable .xlsx"),
        ("q.xlsx", as_xlsx([["question", "answer"]], [["question", "answer"]]), "sheets Sheet1, Sheet2"),
        ("q.parquet", b"PAR1", "not a readable .parquet"),
        ("q.doc", b"question", "Cannot tell the format"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(AnchorprobeError, match=message):
        prepare(tmp_path / name)


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be", "cp1252"]
)
def test_an_encoding_is_found_wherever_its_letters_come(tmp_path, caplog, encoding):
    mark, answer = "\ufeff" * encoding.endswith("e"), "½±¼ Zoë’s" if encoding == "cp1252" else "東京😊é😊"
    for padding in range(4):
        question = "Who is the owner of the place" + "?" * padding
        (path := tmp_path / f"{padding}.csv").write_bytes(
            f"{mark}question,answer\n{question},{answer}".encode(encoding)
        )
        assert read_records(path, bool) == [{"question": question, "answer": answer}]
    assert caplog.text.count("read as Windows-1252") == (4 if encoding == "cp1252" else 0)


@pytest.mark.parametrize(
    ("encoding", "question", "answer"),
    [
        ("cp1250", "Która rzeka płynie przez Kraków i Łódź?", "Wisła, największa z polskich rzek"),
        ("cp1250", "Kdo napsal příběh o dobrém vojáku Švejkovi?", "Český spisovatel Jaroslav Hašek"),
        ("cp1251", "Кто это?", "Пушкин"),
        ("shift_jis", "日本の首都はどこですか", "東京"),
        ("utf-16-le", "Who owns the café?", "Zoë"),
    ],
)
def test_other_encodings_are_read_as_what_they_are(tmp_path, encoding, question, answer):
    (tmp_path / "q.tsv").write_bytes(f"question\tanswer\n{question}\t{answer}\n".encode(encoding))
    assert read_records(tmp_path / "q.tsv", bool) == [{"question": question, "answer": answer}]


def test_a_stated_encoding_decides(tmp_path, caplog):
    (tmp_path / "q.csv").write_bytes(b"question,answer\nWho wrote it?,\xc8apek\n")
    for encoding, answer in [("windows-1250", "Čapek"), ("cp1252", "Èapek")]:
        assert next(stream_records(tmp_path / "q.csv", bool, encoding))["answer"] == answer and not caplog.text
    with pytest.raises(AnchorprobeError, match="is not valid utf-8"):
        list(stream_records(tmp_path / "q.csv", bool, "utf8"))
    for name in ("klingon", "zip"):
        with pytest.raises(ValueError, match="is no encoding of text"):
            DatasetOptions(encoding=name)


def test_json_values_stay_as_typed(tmp_path):
    numbers = ["1.50", "-0", "1e5", "0.0000001", "9" * 5000]
    strings = ["\ud800", "\udc00a\ud83d", "😊", r"\ud800", "\0d800", 'NaN "1.0" \\']
    text = f'{{"a": [{", ".join(numbers)}, NaN, Infinity, -Infinity, true], "\\udfff": {json.dumps(strings)}}}'
    (tmp_path / "q.json").write_bytes(f"{text}\n".encode("utf-8-sig") + f"[{text}]".encode("utf-8-sig") * 2)
    expected = {"a": [*numbers, None, None, None, True], "\udfff": strings}
    assert read_records(tmp_path / "q.json", bool) == [expected] * 3


@pytest.mark.parametrize("indent", [None, 1])
def test_the_limit_is_on_a_json_object_and_not_on_lines_of_them(tmp_path, monkeypatch, indent):
    monkeypatch.setattr(text_files, "MAX_RECORD_CHARACTERS", 500)
    assert read_records(Path(write_jsonl(tmp_path / "q.jsonl", RECORDS)), bool) == RECORDS
    (tmp_path / "q.json").write_text(json.dumps({"data": RECORDS}, indent=indent))
    with pytest.raises(AnchorprobeError, match="more than 64 million characters"):
        read_records(tmp_path / "q.json", bool)
    (tmp_path / "q.jsonl").write_text("{}\n" * 900 + "{oops}\n" + "{}\n" * 900)
    with pytest.raises(AnchorprobeError, match="line 901, is not valid JSON"):
        read_records(tmp_path / "q.jsonl", bool)


def test_an_array_too_large_for_memory_keeps_its_numbers_and_must_be_strict(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_BYTES", 0)
    (tmp_path / "q.json").write_text('[{"a": [1.50, 7, true]}]')
    assert list(stream_records(tmp_path / "q.json", bool)) == [{"a": ["1.50", "7", True]}]
    (tmp_path / "q.json").write_text('[{"a": NaN}]')
    with pytest.raises(AnchorprobeError, match="not strict JSON"):
        list(stream_records(tmp_path / "q.json", bool))


@pytest.mark.parametrize("name", ["q.csv", "q.json"])
def test_a_file_past_the_size_limit_is_streamed(tmp_path, monkeypatch, name):
    monkeypatch.setattr(limits, "MAX_BYTES", 1000)
    monkeypatch.setattr(text_files, "CHUNK", 4096)
    table = pd.DataFrame({"question": ["é" + "x" * 2000] * 1000})
    (tmp_path / name).write_text(
        table.to_csv(index=False) if name == "q.csv" else table.to_json(orient="records"), "utf-8"
    )
    tracemalloc.start()
    try:
        count = sum(1 for _ in stream_records(tmp_path / name, bool))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert count == 1000 and peak < 1_000_000


def test_a_long_cell_is_read_and_the_limit_of_the_csv_module_is_left_alone(tmp_path):
    (tmp_path / "q.csv").write_text(f"question,context\na,{'x' * 200_000}\n")
    before = csv.field_size_limit(1000)
    try:
        seen = [(len(row["context"]), csv.field_size_limit()) for row in stream_records(tmp_path / "q.csv", bool)]
    finally:
        after = csv.field_size_limit(before)
    assert seen == [(200_000, 1000)] and after == 1000


def test_typed_values_become_the_text_that_was_meant(tmp_path):
    values = {"year": [1984.0, None], "day": [datetime.datetime(1914, 7, 28)] * 2, "aliases": [[7, 8], []]}
    pd.DataFrame(values).to_parquet(tmp_path / "q.parquet")
    first, second = read_records(tmp_path / "q.parquet", bool)
    assert first == {"year": "1984", "day": "1914-07-28", "aliases": ["7", "8"]} and second["year"] is None


@given(
    records=st.lists(st.dictionaries(st.text(), st.text() | st.none() | st.lists(st.booleans())), min_size=1),
    chunk=st.integers(1, 30),
    lines=st.booleans(),
)
def test_json_is_the_same_however_the_stream_is_cut(tmp_path_factory, records, chunk, lines):
    path = tmp_path_factory.mktemp("json") / "q.json"
    path.write_text("\n".join(map(json.dumps, records)) if lines else json.dumps(records, indent=1))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text_files, "CHUNK", chunk)
        patch.setattr(text_files, "MAX_RECORD_CHARACTERS", chunk + max(len(json.dumps(record)) for record in records))
        assert list(stream_records(path, bool)) == records
        patch.setattr(limits, "MAX_BYTES", 0)  # an array is then streamed
        assert list(stream_records(path, bool)) == records


@pytest.mark.parametrize("name", ["plain.csv", "book.xlsx", "table.parquet"])
def test_a_file_past_the_size_limit_is_refused(tmp_path, monkeypatch, name):
    """What counts is the size after unpacking."""
    padded = [(f"{question}{' x' * 3000}", answer) for question, answer in ROWS]
    table = pd.DataFrame(padded, columns=["question", "answer"])
    {".csv": table.to_csv, ".xlsx": table.to_excel, ".parquet": table.to_parquet}[(tmp_path / name).suffix](
        tmp_path / name
    )
    monkeypatch.setattr(limits, "MAX_BYTES", 100_000)
    with pytest.raises(AnchorprobeError, match="larger than 1 GiB"):
        prepare(tmp_path / name)


def test_own_responses_and_labels(tmp_path):
    rows = [{"Question": question, "Model answer": "a", "Is Correct": "YES"} for question, _ in ROWS]
    rows += [rows[0] | {"Model answer": "b", "Is Correct": 0}, rows[1] | {"Is Correct": False}, rows[2]]
    rows += [{"Question": "Why?", "Is Correct": True}, {"Question": "How?", "Model answer": "so"}]
    write_jsonl(tmp_path / "q.jsonl", rows)
    found = prepare(tmp_path / "q.jsonl")
    assert found.attrs["dropped"] == {
        "no_question": 0,
        "no_answer": 1,
        "duplicate": 2,
        "no_response": 1,
        "conflicting_labels": 1,
    }
    twice = found[found.question == ROWS[0][0]]
    assert dict(zip(twice.given, twice.given_label, strict=True)) == {"a": True, "b": False}
    assert twice.split.nunique() == 1 and found.id.is_unique and ROWS[1][0] not in set(found.question)

    write_jsonl(tmp_path / "q.jsonl", [record | {"response": "a", "correct": "maybe"} for record in RECORDS])
    assert "given" not in prepare(tmp_path / "q.jsonl", response=False)


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_any_hub_dataset(tmp_path, monkeypatch, kind):
    """`datasets` reads a folder here as it would a repository."""
    (tmp_path / "repository").mkdir()
    for split in ("train", "test"):
        table = pd.DataFrame(ROWS[: 40 if split == "test" else 5], columns=["Frage", "answer"]).assign(
            notes="long" * 99, topic="t"
        )
        getattr(table, f"to_{kind}")(tmp_path / "repository" / f"{split}.{kind}", index=False)
    load, asked = datasets.load_dataset, []

    def from_folder(name, config, revision, **options):
        asked.append((name, revision))
        return load(str(tmp_path / "repository"), config, **options)

    monkeypatch.setattr(datasets, "load_dataset", from_folder)
    monkeypatch.setattr(hub, "dataset_info", lambda *_, **__: SimpleNamespace(sha="abc123"))
    files = Columns(question="frage"), tmp_path / "rows.jsonl", tmp_path / "source.json"
    with pytest.raises(AnchorprobeError, match=r"Set hub\.split .*train, test"):
        hub.download_any(HubOptions(id="some/quiz"), None, *files)
    hub.download_any(HubOptions(id="some/quiz", split="test"), "main", *files)
    found = prepare(files[1], question="frage")
    assert dict(zip(found.question, found.gold, strict=True)) == {question: [answer] for question, answer in ROWS}
    assert set(found.topic) == {"t"}
    assert (
        set(asked) == {("some/quiz", "abc123")}
        and "abc123" in files[2].read_text()
        and "long" not in files[1].read_text()
    )
    with questions_file(Path("hub:some/quiz:test"), files[0]) as copy:  # as `anchorprobe score` names it
        assert copy.read_text() == files[1].read_text()


def test_duplicates_and_incomplete_rows_are_counted(tmp_path):
    extra = [{"question": ROWS[0][0].upper(), "answer": "too"}, {"question": "Why?", "answer": []}, {"answer": "x"}]
    write_jsonl(tmp_path / "q.jsonl", RECORDS + extra)
    found = prepare(tmp_path / "q.jsonl")
    assert found.attrs["available"] == 40 and found.attrs["dropped"] == {
        "duplicate": 1,
        "no_answer": 1,
        "no_question": 1,
    }
    assert found.gold[found.question == ROWS[0][0]].item() == ["NA", "too"]


def test_more_samples_or_another_file_order_move_no_row(tmp_path):
    write_jsonl(tmp_path / "a.jsonl", made_up_questions(600))
    write_jsonl(tmp_path / "b.jsonl", made_up_questions(600)[::-1])
    few, many = prepare(tmp_path / "a.jsonl", 100), prepare(tmp_path / "b.jsonl", 600)
    pd.testing.assert_frame_equal(few, many[:100])
    shares = many.split.value_counts(normalize=True).to_dict()
    assert shares == pytest.approx({"train": 0.5, "validation": 0.2, "test": 0.3}, abs=0.06)
    assert list(prepare(tmp_path / "a.jsonl", 100, seed=1).id) != list(few.id)


@pytest.mark.parametrize("name", EMBEDDED)
def test_embedded_sets_are_balanced_and_have_exact_subjects(name):
    found = prepare(name)
    assert len(found) > 500 and found.id.is_unique and (found.popularity > 0).all()
    assert max(Counter(gold[0] for gold in found.gold).values()) <= 0.02 * len(found)
    assert found.groupby("subject").split.nunique().max() == 1
    for row in found.itertuples():
        ((start, end),) = from_fields(row.question, row.subject, row.property).subject
        assert row.question[start:end] == row.subject and not is_correct(row.subject, row.gold)


def test_embedded_facts():
    facts = pd.concat(map(prepare, EMBEDDED)).set_index("question").gold
    assert facts["In which country is the city of Kumasi?"][0] == "Ghana"
    assert facts["What is the capital of the Netherlands?"] == ["Amsterdam"]


@pytest.mark.parametrize("name", BENCHMARKS)
def test_the_hub_and_a_local_copy_give_the_same_questions(tmp_path, monkeypatch, name):
    rows = benchmark_rows(name, 40)
    if name == "popqa":
        rows[0] |= {"subj": "None", "question": 'Who wrote "None"?'}
        rows[1] |= {"subj": "007", "s_pop": None}
    file = tmp_path / "snapshots" / "abc123" / BENCHMARKS[name].file
    file.parent.mkdir(parents=True)
    table = pd.DataFrame(rows).assign(context="not needed")
    table.to_csv(file, sep="\t", index=False) if name == "popqa" else table.to_parquet(file)
    monkeypatch.setattr(hub, "hf_hub_download", lambda *_, **__: str(file))

    hub.download_benchmark(name, None, tmp_path / "hub.jsonl", tmp_path / "source.json")
    write_jsonl(tmp_path / "local.jsonl", rows)
    pd.testing.assert_frame_equal(prepare(tmp_path / "hub.jsonl"), prepare(tmp_path / "local.jsonl"))
    assert json.loads((tmp_path / "source.json").read_text())["revision"] == "abc123"


@pytest.mark.parametrize(
    "file",
    [f"{name}.jsonl" for name in BENCHMARKS]
    + ["custom/TruthfulQA.csv", "custom/movie_qa_test.csv", "custom/webquestions_test.json"],
)
def test_real_files_load(shared_data, file):
    found = prepare(shared_data / file)
    assert len(found) > 290 and found.id.is_unique and found.gold.map(len).min() > 0
    assert (found.subject != "").all() == (file == "popqa.jsonl")
