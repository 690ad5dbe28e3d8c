"""Exact tokens, the control, and the echo."""

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tiny import CHAT, byte_tokenizer, save_reader

from anchorprobe.answers.prompts import tokenize_prompts
from anchorprobe.answers.responses import ResponseFormat
from anchorprobe.config.options import LabelOptions, SpanOptions
from anchorprobe.config.prompt import PromptOptions
from anchorprobe.labels.samples import label_samples
from anchorprobe.models.checkpoints import resolve
from anchorprobe.spans.answer import Reader
from anchorprobe.spans.exact_tokens import find_exact_tokens, overlapping
from anchorprobe.spans.positions import probed_position
from anchorprobe.spans.question import from_fields, from_key_words
from anchorprobe.text import words

PLAIN, CHATTY = byte_tokenizer(), byte_tokenizer(chat_template=CHAT + "<think>\n\n</think>\n\n")


def sample(question, response=" Lima.", subject="", asked="", gold="Lima", tokenizer=PLAIN, seed=0, refusals="exclude"):
    questions = pd.DataFrame([{"id": "1", "question": question, "gold": [gold], "subject": subject, "property": asked}])
    prompts = tokenize_prompts(questions, tokenizer, PromptOptions(), None)
    said = ResponseFormat(tokenizer, frozenset(), False).parse(tokenizer(response, add_special_tokens=False).input_ids)
    answers = prompts.assign(answer_ids=[said.ids], response=said.text, answer_offsets=[said.offsets], truncated=False)
    spans = find_exact_tokens(answers, SpanOptions(answer="whole"), None, seed, None)
    return next(label_samples(questions, spans, LabelOptions(refusals=refusals)).itertuples())


def text(row, positions):
    return PLAIN.decode([row.input_ids[position] for position in positions])


@pytest.mark.parametrize(
    ("question", "subject", "asked", "expected"),
    [
        ("What is the capital of Peru?", "Peru", "capital", ["Peru", "capital"]),
        ("In what city was Ada Byron born?", "Ada Byron", "place of birth", ["Ada Byron", "city", "born"]),
        ("What is Lima the capital of?", "Lima", "capital of", ["Lima", "capital"]),
        ("Who was the director of The Director?", "The Director", "director", ["The Director", "director"]),
        ("what genre is (500) days?", "(500) Days", "genre", ["(500) days", "genre"]),
    ],
)
def test_fields_give_the_exact_words(question, subject, asked, expected):
    found = from_fields(question, subject, asked)
    assert [question[start:end] for start, end in found.subject + found.property] == expected


def test_a_subject_is_found_as_a_whole_word_and_after_the_template():
    assert from_fields("Who directed Who?", "Who", "").subject == [(13, 16)]
    assert from_fields("Is Niger next to Nigeria?", "Niger", "").subject == [(3, 8)]
    assert from_fields("Where is Nigeria?", "Niger", "") is None


@pytest.mark.parametrize(
    ("question", "room", "expected"),
    [
        ("What type of animal is a Garron?", 4, "animal Garron"),
        ("In which country would you find the old town of Timbuktu?", 6, "country Timbuktu"),
        ("who wrote the opera rigoletto", 2, "wrote rigoletto"),
        ("Which river runs through Buenos Aires?", 2, "Buenos Aires"),
    ],
)
def test_key_words_are_names_rare_words_and_the_property(question, room, expected):
    found = from_key_words(question, lambda spans: len(spans) <= room)
    assert " ".join(question[start:end] for start, end in sorted(found.subject + found.property)) == expected


@pytest.mark.parametrize("tokenizer", [PLAIN, CHATTY])
def test_tokens_land_on_the_spans_inside_multi_byte_characters(tokenizer):
    row = sample("What is the capital of 日本?", " «東京».", "日本", "capital", tokenizer=tokenizer)
    assert text(row, row.question_tokens) == " capital日本"
    assert text(row, row.answer_tokens) == "東京"
    assert text(row, range(row.prompt_length, probed_position(row, "answer_before") + 1)) == " «"
    assert text(row, [probed_position(row, "final")]) == "."
    assert probed_position(row, "answer_last") == row.answer_tokens[-1]


@pytest.mark.parametrize("tokenizer", [PLAIN, CHATTY])
@given(
    parts=st.lists(
        st.sampled_from(["What", "is", "the", "Peru", "Lima", "é北", "1984", "city"]), min_size=1, max_size=9
    )
)
def test_key_words_and_control_stay_in_the_question(tokenizer, parts):
    question = " ".join(parts) + "?"
    row = sample(question, tokenizer=tokenizer)
    inside = [p for p in range(row.prompt_length) if question in text(row, range(p, row.prompt_length))][-1]
    end = next(p for p in range(inside, row.prompt_length + 1) if question in text(row, range(inside, p)))
    exact, control = set(row.question_tokens), set(row.control_tokens)
    assert exact | control <= set(range(inside, end)) and not exact & control
    assert len(control) == len(exact) <= (end - inside) / 2
    assert (row.excluded == "no_key_words") == (not exact)


def test_the_control_draws_what_there_is():
    row = sample("Who wrote 日本語?", subject="日本語", asked="wrote")
    assert len(row.question_tokens) == 10 and text(row, row.control_tokens) == "Who ?"


def test_the_control_follows_the_seed():
    draws = [
        tuple(sample("What is the capital of Peru?", subject="Peru", seed=seed).control_tokens) for seed in range(6)
    ]
    assert len(set(draws)) > 1 and draws[0] == tuple(
        sample("What is the capital of Peru?", subject="Peru").control_tokens
    )


def test_spans_do_not_depend_on_the_gold_answer():
    right, wrong = (sample("What is the capital of Peru?", " Lima in Peru", gold=gold) for gold in ("Lima", "Quito"))
    assert right.correct and not wrong.correct
    assert (right.question_tokens, right.answer_tokens) == (wrong.question_tokens, wrong.answer_tokens)


@pytest.mark.parametrize(
    ("response", "echo"), [(" Peru has Lima", True), (" It is Lima", False), (" Lima in Peru", False)]
)
def test_an_echo_counts_before_the_probed_token(response, echo):
    assert sample("What is the capital of Peru?", response, "Peru", "capital").echo == echo


def test_refusals_are_marked_apart():
    assert sample("Who is Ada?", " I don't know", "Ada").excluded == "refusal"
    kept = sample("Who is Ada?", " I don't know", "Ada", refusals="wrong")
    assert kept.refused and not kept.correct and pd.isna(kept.excluded)
    assert sample("Which song is by Ada?", " I Don't Know", "Ada", gold="I Don't Know").refused


def test_the_reader_picks_whole_words_of_the_response_in_any_batch(tmp_path):
    reader = Reader(resolve(save_reader(tmp_path), None))
    pairs = [("What is badan?" * n, "the kefer of Lopimia in sotux"[: 8 + 3 * n]) for n in range(1, 8)]
    pairs += [("What?", "badan."), ("What?", "…"), ("What is " * 600, "badan kefer")]
    spans = reader.spans(pairs)
    assert spans == [reader.spans([pair])[0] for pair in pairs]
    assert spans[-3:-1] == [(0, 5), (0, 1)]
    for (_, response), (start, end) in zip(pairs[:-3], spans, strict=False):
        assert start in [word.start for word in words(response)] and end in [word.end for word in words(response)]


PAIRS = st.lists(st.tuples(st.integers(-3, 12), st.integers(-3, 12)).map(lambda pair: tuple(sorted(pair))))


@given(offsets=PAIRS, spans=PAIRS)
def test_overlapping_equals_comparing_every_pair(offsets, spans):
    touching = [at for at, (a, b) in enumerate(offsets, 5) if any(a < end and b > start for start, end in spans)]
    assert overlapping(offsets, spans, 5) == touching
