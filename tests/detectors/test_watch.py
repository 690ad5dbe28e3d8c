"""Scoring during the user's own `generate`, a decision with a promise, and what else an engineer takes away."""

import re

import numpy as np
import pandas as pd
import pytest
import torch
from studies import Project, tiny_study
from tiny import made_up_questions, save_model, save_reader, write_jsonl
from transformers import AutoModelForCausalLM, AutoTokenizer

from anchorprobe import AnchorprobeError, Detector, cli
from anchorprobe.detectors.scoring import score_file
from anchorprobe.detectors.scoring.names import claim_spans
from anchorprobe.engine.runner import Runner
from anchorprobe.spans.answer import whole_answer

GREEDY = {"max_new_tokens": 4, "do_sample": False}
QUESTIONS = [row["question"] + " really?" * (number % 3) for number, row in enumerate(made_up_questions(40, seed=5))]
ODD = [f"{question} {'kefer ' * 40}" for question in QUESTIONS]


@pytest.fixture(scope="module", params=["llama", "gemma2"])
def study(request, tmp_path_factory, warm):
    folder = tmp_path_factory.mktemp("watch")
    project = Project(folder, tiny_study(folder, samples=200), warm)
    project.config["models"]["one"]["id"] = save_model(folder / "model", request.param, tie_word_embeddings=False)
    project.config |= {"prompt": {"max_new_tokens": 4}, "spans": {"reader": save_reader(folder / "reader")}}
    project.config |= {"probe": {"sites": ["mlp", "attn", "resid"], "c": [0.1]}}
    project.config["detectors"] = {"seeds": 1, "p_true": False, "attention": False}
    project.run("my results/detectors/one/mine/card.md")
    return project


@pytest.fixture
def model(study):
    return AutoModelForCausalLM.from_pretrained(study.config["models"]["one"]["id"])


@pytest.fixture
def detector(study, model):
    tokenizer = AutoTokenizer.from_pretrained(study.config["models"]["one"]["id"])
    detector = Detector.load(study.results / "detectors/one/mine", model=model, tokenizer=tokenizer)
    model.generation_config.eos_token_id = detector._about.end_ids  # a random model writes on after any of them
    # The labels are noise, so the fitted calibration is flat, and would hide any difference between two scores.
    detector._weights["combined.calibration"] = torch.tensor([0.2, 0.0], dtype=torch.float64)
    return detector


def hooks(model):
    return sum(len(module._forward_hooks) + len(module._forward_pre_hooks) for module in model.modules())


def assert_same(watched, scored):
    pd.testing.assert_frame_equal(watched, scored, atol=2e-3)
    assert scored.p_hallucination.notna().sum() > len(scored) / 2 and scored.p_hallucination.std() > 1e-3


@pytest.mark.parametrize(
    "more", [{}, {"return_dict_in_generate": True}, {"use_cache": False}, {"cache_implementation": "static"}]
)
def test_watching_gives_the_scores_of_a_second_pass_and_changes_nothing(detector, model, more, monkeypatch):
    inputs, expected, before = detector.inputs(QUESTIONS), detector.score(QUESTIONS), hooks(model)
    assert not inputs.attention_mask[:, 0].all() and inputs.attention_mask[:, -1].all()
    alone = model.generate(**inputs, **GREEDY, **more)
    if not {"use_cache", "cache_implementation"} & set(more):
        monkeypatch.setattr(Runner, "forward", None)  # no second pass
    with detector.watch() as watched:
        output = model.generate(**inputs, **GREEDY, **more)
        inside = watched.scores(output)
    assert_same(watched.scores(output), expected)
    assert_same(inside, expected)
    assert getattr(output, "sequences", output).equal(getattr(alone, "sequences", alone)) and hooks(model) == before
    if "return_dict_in_generate" in more:
        assert output.past_key_values.layers[-1].keys.equal(alone.past_key_values.layers[-1].keys)


def test_rows_that_end_early_and_sampled_rows_equal_their_responses_read_again(detector, model):
    torch.manual_seed(0)
    inputs, end = detector.inputs(QUESTIONS), detector._about.end_ids[0]
    with detector.watch() as watched:
        first = model.generate(
            **inputs,
            max_new_tokens=6,
            do_sample=True,
            num_return_sequences=2,
            sequence_bias=[[[end], 3.0]],
        )
        second = model.generate(**detector.inputs(QUESTIONS[:9]), **GREEDY)
    found = watched.scores(first)
    assert found.response.map(lambda text: len(text.split())).nunique() > 2 and len(found) == 2 * len(QUESTIONS)
    found = found[found.note.isin(["", "unfamiliar"])].reset_index(drop=True)
    assert_same(found, detector.score(found.question, found.response))
    assert_same(watched.scores(second, method="pr"), detector.score(QUESTIONS[:9], method="pr"))


def test_answering_reads_nothing_twice(detector, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(detector._engine, "read_and_rate", None)
        once = detector.score(QUESTIONS)
    once = once[once.note == ""].reset_index(drop=True)
    mixed = [response if number % 2 else None for number, response in enumerate(once.response)]
    assert_same(once, detector.score(once.question, mixed))


def test_what_cannot_be_watched_is_refused_by_name(detector, model):
    inputs, before = detector.inputs(QUESTIONS[:6]), hooks(model)
    for given, cause in [
        ({**inputs, "num_beams": 2}, "Beam search"),
        ({**inputs, "num_beams": 2, "num_return_sequences": 2}, "Beam search"),
        ({name: values.flip(1) for name, values in inputs.items()}, "on the right"),
        ({**inputs, "attention_mask": torch.ones_like(inputs.attention_mask)}, "attended to the padding"),
    ]:
        with detector.watch() as watched:
            output = model.generate(**given, **GREEDY)
        with pytest.raises(AnchorprobeError, match=cause):
            watched.scores(output)
    with pytest.raises(AnchorprobeError, match="Nothing was generated"), detector.watch() as watched:
        watched.scores(output)
    with pytest.raises(AnchorprobeError, match="index 1 cannot be asked: no_question"):
        detector.inputs(["Who?", ""])
    assert hooks(model) == before


def test_the_users_own_prompt_is_followed_and_named_if_it_differs(detector, model, caplog):
    inputs = detector.inputs(QUESTIONS[:6])
    with detector.watch() as watched:
        output = model.generate(**{name: values[:, :-1] for name, values in inputs.items()}, **GREEDY)
    found = watched.scores(output, risk=0.99).dropna(subset="p_hallucination")
    assert len(found) > 3 and set(found.note) == {"other_prompt"} and not found.accept.any()
    assert "6 of these prompts" in caplog.text and "Q: {question}" in caplog.text
    assert set(watched.scores(output, method="pr").note) <= {"no_key_words", "empty_answer"}


def test_a_conversation_is_read_whole(detector):
    def talk(system, earlier, question):
        turns = [("system", system), ("user", "What is badan?"), ("assistant", earlier), ("user", question)]
        return [{"role": role, "content": text} for role, text in [*turns, ("assistant", "kefer")]]

    talks = [
        talk("lodan", "sogol", QUESTIONS[0]),
        talk("rifer", "sogol", QUESTIONS[0]),
        talk("lodan", "mutux", QUESTIONS[0]),
    ]
    found = detector.score(messages=[*talks, talks[0][-2:]])
    assert found.p_hallucination.round(5).nunique() == 4 and set(found.response) == {"kefer"}
    assert found.p_hallucination[3] == pytest.approx(detector.score(QUESTIONS[0], "kefer").p_hallucination[0], abs=1e-5)
    for wrong, cause in [
        ({"messages": [["Who?"]]}, "index 0 is no list"),
        ({"questions": "Who?", "messages": talks}, "either"),
    ]:
        with pytest.raises(AnchorprobeError, match=cause):
            detector.score(**wrong)


def test_without_the_reader_the_whole_answer_is_scored(detector, model):
    with detector.watch(reader=False) as watched:
        output = model.generate(**detector.inputs(QUESTIONS), **GREEDY)
    found = watched.scores(output).query("note == ''")
    assert list(found.exact_answer) == [text[slice(*whole_answer(text))] for text in found.response]
    assert (detector.score(QUESTIONS).exact_answer[found.index] != found.exact_answer).any()


def test_a_threshold_rests_on_the_test_rows_and_the_card_says_so(study):
    detector = Detector.load(study.results / "detectors/one/mine")
    scores = pd.read_parquet(study.results / "runs/one/mine/detection.parquet").query(
        "split == 'test' and method == 'combined'"
    )
    with pytest.raises(AnchorprobeError, match=f"on {len(scores)} held-out answers") as refusal:
        detector.threshold(0.01)
    lowest = float(re.search(r"can be had is ([\d.]+)\.", str(refusal.value))[1])
    cutoff, accepted = detector.threshold(min(lowest, 0.999))
    kept = scores[scores.p_hallucination <= cutoff]
    assert len(kept) - 4 <= round(accepted * len(scores)) <= len(kept) and (~kept.correct).mean() < lowest
    found = detector.score([*QUESTIONS, *ODD, ""], risk=min(lowest, 0.999))
    low, familiar = found.p_hallucination <= cutoff, found.note != "unfamiliar"
    assert found.accept.equals(low & familiar) and found.accept.any() and (low & ~familiar).any()
    card = (study.results / "detectors/one/mine/card.md").read_text()
    assert f"{len(scores)} of the study's test rows, of which {(~scores.correct).sum()} are wrong" in card


def test_calibration_moves_probabilities_and_thresholds_and_can_be_saved(detector, model, tmp_path):
    before = detector.score([row["question"] for row in made_up_questions(300, seed=8)]).query("note == ''")
    wrong = before.p_hallucination > before.p_hallucination.quantile(0.8)
    assert detector.calibrate(before.question, before.response, ~wrong) is detector
    after = detector.score(before.question, before.response, risk=0.1)
    assert after.p_hallucination.mean() == pytest.approx(0.2, abs=0.06) and 0.7 < after.accept.mean() < 0.9
    assert np.corrcoef(after.p_hallucination.rank(), before.p_hallucination.rank())[0, 1] > 0.999
    detector.save(tmp_path / "new")
    assert Detector.load(tmp_path / "new", model=model).threshold() == detector.threshold()
    assert "the user's own labelled answers" in (tmp_path / "new/card.md").read_text()
    with pytest.raises(AnchorprobeError, match="holds a detector"):
        detector.save(tmp_path / "new")
    with pytest.raises(AnchorprobeError, match="too few to calibrate"):
        detector.calibrate(before.question[:20], before.response[:20], wrong[:20])


def test_rows_unlike_the_training_rows_keep_their_scores_until_calibration_moves_the_ground(detector):
    usual = detector.score([row["question"] for row in made_up_questions(240, seed=8)], risk=0.99)
    usual = usual.dropna(subset="p_hallucination")
    assert usual.note.eq("unfamiliar").mean() < 0.1 and usual.accept.any()

    def talks(beginning=(), question="{}", reply="{}"):
        turns = (
            [*beginning, ("user", question.format(row.question)), ("assistant", reply.format(row.response))]
            for row in usual.itertuples()
        )
        return [[{"role": role, "content": text} for role, text in own] for own in turns]

    for other in [talks(reply="it is in {} of the"), talks([("system", "lodan")]), talks([("user", "Who?")])]:
        found = detector.score(messages=other[:20], risk=0.99)
        assert set(found.note) == {"unfamiliar"} and found.p_hallucination.notna().all() and not found.accept.any()

    other = talks([("system", "lodan")])
    detector.calibrate(messages=other, correct=np.arange(len(other)) % 2 == 0)
    assert detector._about.trained_on["calibrated_on"] == len(other)
    assert detector.score(messages=other).note.eq("").mean() > 0.9
    assert set(detector.score(usual.question[:20], usual.response[:20]).note) == {"unfamiliar"}


def test_claims_are_the_new_names_and_numbers():
    text = "Marie Curie was born in Warsaw in 1867. She met Dr. J. R. Smith at the University of Paris. It rained."
    found = [text[start:end] for start, end in claim_spans("Who was Marie Curie?", text)]
    assert found == ["Warsaw", "1867", "Dr. J. R. Smith", "University of Paris", "It rained"]


@pytest.mark.parametrize(
    ("text", "claims"),
    [
        (
            "1. Paris\n2. London\n\n- **New York**\n\n| Oslo | 12 |\n|--|--|",
            ["Paris", "London", "New York", "Oslo", "12"],
        ),
        ("It has fruit, e.g. pears. It was born on Oct. 12, 1961.", ["It has fruit, e.g. pears", "Oct. 12, 1961"]),
        ("China is large. Many people agree.", ["China", "Many people agree"]),
        ("भारत बड़ा है। वहाँ 28 राज्य हैं।", ["भारत बड़ा है", "वहाँ 28 राज्य हैं"]),
        ("😀😀 It rains. It snows.", ["It rains", "It snows"]),
    ],
)
def test_claims_are_cut_as_a_reader_would(text, claims):
    assert [text[start:end] for start, end in claim_spans("", text)] == claims


def test_a_language_without_sentence_marks_is_refused(detector):
    with pytest.raises(AnchorprobeError, match="Thai"):
        detector.claims(QUESTIONS[0], "กรุงเทพเป็นเมืองหลวง มีประชากรมาก")


def test_each_claim_has_its_span_and_depends_only_on_what_came_before(detector):
    first, second = detector.score(QUESTIONS).query("note == ''").response[:2]
    response = f"  {first}?\n\n<b> {second}? "
    claims = detector.claims(QUESTIONS[0], response)
    assert [response[row.start : row.end] for row in claims.table.itertuples()] == list(claims.table.text)
    assert len(claims.table) == 2 and "<b>" not in claims._repr_html_() and claims._repr_html_().count("<mark") == 2
    assert list(claims.table.flagged) == list(claims.table.p_hallucination > 0.5)
    alone = detector.claims(QUESTIONS[0], f"{first}?").table
    assert claims.table.p_hallucination[0] == pytest.approx(alone.p_hallucination[0], abs=1e-4)


def test_an_interrupted_command_goes_on_where_it_stopped(study, tmp_path, monkeypatch):
    source = write_jsonl(tmp_path / "q.jsonl", [{"question": question} for question in QUESTIONS])
    command = ["score", str(study.results / "detectors/one/mine"), source, "--risk", "0.999", "-o"]
    score, calls = Detector.score, []

    def interrupted(self, **given):
        calls.append(len(given["messages"]))
        if len(calls) == 3:
            raise KeyboardInterrupt
        return score(self, **given)

    monkeypatch.setattr(score_file, "BLOCK_ROWS", 12)
    monkeypatch.setattr(Detector, "score", interrupted)
    with pytest.raises(SystemExit):
        cli.main([*command, str(tmp_path / "a.csv")])
    assert not (tmp_path / "a.csv").exists()
    cli.main([*command, str(tmp_path / "a.csv")])
    assert calls == [12, 12, 12, 12, 4] and not (tmp_path / "a.csv.unfinished").exists()
    cli.main([*command, str(tmp_path / "b.csv")])
    assert (tmp_path / "a.csv").read_text() == (tmp_path / "b.csv").read_text() and "accept" in pd.read_csv(
        tmp_path / "a.csv"
    )
