"""Questions with passages, from the file to the report and the saved detector."""

import json
import random

import numpy as np
import pandas as pd
import pytest
from recompute import assert_knockout_is_literal
from studies import Project, only, tiny_study
from tiny import CHAT, WORDS, byte_tokenizer, made_up_questions, write_jsonl
from transformers import AutoModelForCausalLM

from anchorprobe import AnchorprobeError, Detector
from anchorprobe.answers.prompts import tokenize_prompts
from anchorprobe.cli import main
from anchorprobe.config.options import Columns, SpanOptions, SplitOptions
from anchorprobe.config.prompt import PromptOptions
from anchorprobe.engine.literal import literal_read
from anchorprobe.engine.trace import Trace
from anchorprobe.experiments.passages import wrong_passages
from anchorprobe.probes.probes import Probes
from anchorprobe.questions.prepare import prepare_questions
from anchorprobe.spans.exact_tokens import find_exact_tokens
from anchorprobe.study.reading import study_of

RUN = "runs/one/mine"


@pytest.fixture(scope="module")
def study(tmp_path_factory, warm):
    """Three questions to a passage, which names the subject too. One passage is too long, and one row has none."""
    folder, draw = tmp_path_factory.mktemp("passages"), random.Random(0)
    project, rows = Project(folder, tiny_study(folder, samples=150), warm), made_up_questions(150)
    for first in range(0, len(rows), 3):
        passage = [rows[first]["subject"], *draw.sample(WORDS[:4], 3) * (200 if first == 0 else 1)]
        for row in rows[first : first + 3]:
            row["passage"], row["answers"] = passage, sorted(set(row["answers"]) - {*WORDS[:4]})
    rows[-1]["passage"] = ""
    project.config["datasets"]["mine"]["path"] = write_jsonl(folder / "passages.jsonl", rows)
    project.config["experiments"] = only("passages", "bimodality", "knowledge_boundary", "saliency") | {"fewest": 5}
    project.config |= {"detectors": {"seeds": 1}, "figures": {"main": {"condition": "context"}}}
    project.run()
    project.samples = pd.read_parquet(project.results / RUN / "samples.parquet")
    project.model = AutoModelForCausalLM.from_pretrained(project.config["models"]["one"]["id"])
    return project


def test_the_passage_is_kept_apart_from_the_question_and_in_one_split(study):
    samples = study.samples
    assert (samples.excluded == "prompt_too_long").sum() == 3 and samples.groupby("context").split.nunique().max() == 1
    assert (samples.context != samples.context.shift()).sum() == samples.context.nunique()
    for sample in samples[samples.excluded.isna()].itertuples():
        assert len(sample.context_tokens) == len(sample.context.split())
        assert max(sample.context_tokens, default=0) < min([*sample.question_tokens, *sample.control_tokens])
    assert_knockout_is_literal(study.results / RUN, study.model, "mlp", "answer_last", rows=2)


def test_the_cut_of_the_passage_is_literal_and_decides_what_a_verdict_rests_on(study):
    knockout = pd.read_parquet(study.results / RUN / "mlp.answer_last/knockout.parquet")
    probes, samples = (
        Probes.load(study.results / RUN / "mlp.answer_last/probes.safetensors"),
        study.samples.set_index("id"),
    )
    for name, rows in list(knockout.query("condition == 'context'").groupby("id"))[:4]:
        sample = samples.loc[name]
        trace = Trace(sample.input_ids, sample.answer_tokens[-1:], sample.context_tokens)
        expected = probes.logits(literal_read(study.model, trace, ["mlp"])["mlp"]).sigmoid()[:, 0]
        np.testing.assert_allclose(rows.p_after, expected, atol=1e-4)
    assert set(pd.read_csv(study.results / "figures/main.csv").condition) == {"context"}

    table = pd.read_csv(study.results / "tables/passages.csv")
    here = knockout[(knockout.layer == table.layer[0]) & (knockout.id.map(samples.context) != "")]
    flips = here.pivot(index="id", columns="condition", values="anchor") == "Q"
    found = table.query("measure == 'rests_on' and subset == 'all'").set_index("condition").value
    assert found.passage == pytest.approx(
        100 * (flips.context & ~flips.question).mean()
    ) and found.sum() == pytest.approx(100)
    excess = pd.read_csv(study.results / "tables/excess.csv").set_index("layer").loc[table.layer[0]]
    matched = knockout.query(f"matched and layer == {table.layer[0]}").pivot(
        index="id", columns="condition", values="anchor"
    )
    assert excess.only_control == ((matched.random == "Q") & (matched.question == "A")).sum()
    page = (study.results / "report.html").read_text()
    assert "What the verdicts rest on" in page and 'name="rests"' in page


def test_the_same_questions_are_asked_with_a_wrong_passage_and_with_none(study):
    measured = pd.read_parquet(study.results / RUN / "experiments/passages.parquet")
    responses = measured.pivot(index="id", columns="condition", values="response")
    assert len(responses) > 10 and list(responses.right) == list(
        study.samples.set_index("id").response[responses.index]
    )
    assert (responses.right != responses.wrong).any() and (responses.right != responses.none).any()
    rows = pd.DataFrame({"context": ["Lima is it", "Oslo", "in LIMA"], "gold": [["Lima"], ["Oslo"], ["Lima", "Oslo"]]})
    assert wrong_passages(rows, 0)[::2] == ["Oslo", None]


def test_a_detector_scores_with_passages_as_it_was_trained(study, tmp_path):
    folder = study.results / "detectors/one/mine"
    detector, test = Detector.load(folder), study.samples.query("split == 'test' and excluded.isna()")
    stored = pd.read_parquet(study.results / RUN / "detection.parquet")
    for method in ("combined", "pr"):
        expected = stored[stored.method == method].set_index("id").p_hallucination[test.id]
        found = detector.score(test.question, contexts=test.context, subjects=test.subject, method=method)
        np.testing.assert_allclose(found.p_hallucination, expected, atol=2e-3)
    with pytest.raises(AnchorprobeError, match="trained on questions with passages"):
        detector.score(test.question)
    assert json.loads((folder / "detector.json").read_text())["passages"]

    test[["question", "context"]].to_csv(tmp_path / "in.csv", index=False)
    main(["score", str(folder), str(tmp_path / "in.csv"), "-o", str(tmp_path / "out.csv")])
    expected = detector.score(test.question, contexts=test.context.str.split("\n")).p_hallucination
    np.testing.assert_allclose(pd.read_csv(tmp_path / "out.csv").p_hallucination, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("prompt", "text"),
    [
        ({"examples": []}, "Passage: It is {question} in Peru.\nQ: What city?\nA:"),
        ({"examples": [], "template": "{question} See: {context}\n"}, "What city? See: It is {question} in Peru.\n"),
        ({"examples": [], "template": "{context}{question}"}, "It is {question} in Peru.What city?"),
        (
            {"examples": [], "style": "chat", "instruction": "Say."},
            "Say.\nPassage: It is {question} in Peru.\nWhat city?",
        ),
    ],
)
def test_the_passage_goes_where_the_template_says(prompt, text):
    tokenizer = byte_tokenizer(chat_template=CHAT if "style" in prompt else None)
    rows = pd.DataFrame({"id": ["a"], "question": "What city?", "context": "It is {question} in Peru."})
    found = tokenize_prompts(rows.assign(subject="city", property=""), tokenizer, PromptOptions(**prompt), None)
    assert text in tokenizer.decode(found.prompt_ids[0])
    assert tokenizer.decode([found.prompt_ids[0][at] for at in found.context_tokens[0]]).strip() == rows.context[0]
    answers = found.assign(response="", truncated=False, answer_ids=[[]], answer_offsets=[[]])
    sample = find_exact_tokens(answers, SpanOptions(answer="whole"), None, 0, None).iloc[0]
    assert sample.question_tokens and not {*sample.context_tokens} & {*sample.question_tokens, *sample.control_tokens}


@pytest.mark.parametrize(
    ("prompt", "excluded"), [({}, False), ({"max_prompt_tokens": 2048}, True), ({"max_prompt_tokens": 3000}, True)]
)
def test_a_passage_of_4000_tokens_is_excluded_only_by_a_stated_limit(prompt, excluded):
    options = study_of({"models": {"m": {"id": "a/b"}}, "datasets": {"nq": {}}, "prompt": prompt}).prompt_for("m")
    stored = PromptOptions.model_validate(options.model_dump())
    rows = pd.DataFrame({"question": ["Who?"], "context": "is " * 4000})
    assert tokenize_prompts(rows, byte_tokenizer(), stored, None).excluded.notna()[0] == excluded


@pytest.mark.parametrize(
    ("prompt", "message"),
    [
        ({"template": "{0} {question}"}, "nothing fills {0}"),
        ({"template": "{ context } {question}"}, "Did you mean '{context}'"),
        ({"template": "{passage} {question}"}, "nothing fills {passage}"),
        ({"system": "Read {context}"}, "prompt.system: nothing fills"),
        (
            {"template": "{context} {question}", "examples": [{"question": "a", "answer": "b"}]},
            "each example a `context`",
        ),
        ({"template": '{context} {question} \\boxed{answer} {"a": 1}'}, "mine has no passages to fill it"),
    ],
)
def test_a_placeholder_that_nothing_fills_is_an_error(project, prompt, message, monkeypatch):
    project.config["prompt"] |= prompt
    project.command()
    monkeypatch.chdir(project.folder)
    with pytest.raises(SystemExit) as stop:
        main(["check", "--configfile", "study.yaml"])
    assert message in str(stop.value)


def test_passages_are_read_in_any_usual_form_and_link_the_rows_that_share_one(tmp_path):
    def read(rows, name="q.jsonl", **columns):
        table = pd.DataFrame(rows).assign(answer="x")
        table.to_csv(tmp_path / name, index=False) if name == "q.csv" else write_jsonl(
            tmp_path / name, table.to_dict("records")
        )
        return prepare_questions(tmp_path / name, Columns(**columns), None, 999, SplitOptions(), 0)

    for name in ("q.jsonl", "q.csv"):
        assert read([{"question": "a?", "Passages": ["One.", "Two."]}], name).context[0] == "One.\nTwo."
    assert read([{"question": "a?", "context": "[1] A note."}]).context[0] == "[1] A note."
    assert "context" not in read([{"question": "a?", "context": "b"}], context=False)
    nested = [{"question": "a?", "context": {"sentences": [["One."], ["Two."]]}}]
    assert read(nested).context[0] == read(nested, context="context.sentences").context[0] == "One.\nTwo."

    chains = read(
        [{"question": f"{n}-{q}?", "context": f"{n}-{c}"} for n in range(30) for q, c in ["aa", "ba", "bb", "cb"]]
    )
    splits = chains.groupby(chains.context.str.split("-").str[0]).split
    assert len(chains) == 120 and splits.nunique().max() == 1 and chains.split.nunique() == 3
