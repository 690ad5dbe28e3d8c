"""From generated tokens to the graded answer."""

import json

import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tiny import byte_tokenizer, fallback_tokenizer, made_up_questions, save_model
from transformers import AutoModelForCausalLM

from anchorprobe.answers.generate import generate_answers
from anchorprobe.answers.prompts import load_tokenizer, special_ids, tokenize_prompts
from anchorprobe.answers.responses import ResponseFormat
from anchorprobe.config.options import ComputeOptions
from anchorprobe.config.prompt import PromptOptions
from anchorprobe.models.checkpoints import resolve
from anchorprobe.models.session import Session
from anchorprobe.runtime.shards import Shards
from anchorprobe.spans.exact_tokens import overlapping

BYTES, FALLBACK = byte_tokenizer(), fallback_tokenizer()


def respond(text, tokenizer=BYTES, chat=False, **options):
    """Feed the text's tokens one by one, as generation would, until the answer is finished."""
    form = ResponseFormat(tokenizer, frozenset(special_ids(tokenizer)), chat, **options)
    ids = tokenizer(text, add_special_tokens=False).input_ids
    return form.parse(ids[: next((n for n in range(1, len(ids)) if form.finished(ids[:n])), len(ids))])


@pytest.mark.parametrize(
    ("generated", "chat", "text", "excluded"),
    [
        (" Cusco\n\nQ: What is the capital of Peru?\nA: Lima", False, "Cusco", None),
        (" Lima</s> Cusco", False, "Lima", None),
        ("\nQ: Is it Lima?", False, "", "empty_answer"),
        ("</s>", False, "", "empty_answer"),
        ("\n\nLima<|end|>", True, "Lima", None),
        ("Cusco\nor Lima", True, "Cusco", None),
        ("<think>\n\n</think>\n\nLima<|end|>", True, "Lima", None),
        ("<think>\nLima?\nNo.\n</think>\n\nCusco<|end|>", True, "Cusco", None),
        ("<think>\nLima, I think", True, "", "unfinished_thinking"),
    ],
)
def test_only_the_first_answer_line_counts(generated, chat, text, excluded):
    response = respond(generated, chat=chat)
    assert (response.text, response.excluded) == (text, excluded)
    if text:
        positions = overlapping(response.offsets, [(0, len(text))])
        assert BYTES.decode([response.ids[p] for p in positions]).strip() == text
        assert positions[-1] == len(response.ids) - 1


def test_a_think_block_that_the_template_opened():
    assert respond("Lima?\n</think>\nCusco<|end|>", chat=True, starts_in_thought=True).text == "Cusco"


def test_truncation_is_recorded():
    assert respond(" Lima and").truncated and not respond(" Lima\n").truncated and not respond(" Lima</s>").truncated


def test_the_generated_ids_are_kept_where_encoding_would_differ():
    spelled = BYTES.convert_tokens_to_ids(list("Lima"))
    assert spelled != BYTES("Lima", add_special_tokens=False).input_ids
    response = ResponseFormat(BYTES, frozenset([2]), chat=False).parse([*spelled, 2])
    assert (response.ids, response.text) == (spelled, "Lima")


@pytest.mark.parametrize("tokenizer", [BYTES, FALLBACK])
@given(parts=st.lists(st.text("zé北京😀ж", min_size=1, max_size=3), min_size=3, max_size=3))
def test_characters_map_to_all_their_bytes(tokenizer, parts):
    before, middle, _ = parts
    response = respond("".join(parts) + "\n", tokenizer)
    positions = overlapping(response.offsets, [(len(before), len(before + middle))])
    assert len(positions) == len(middle.encode())
    assert tokenizer.decode([response.ids[p] for p in positions]) == middle


def test_greedy_whatever_the_checkpoint_says(tmp_path):
    folder = save_model(tmp_path / "model")
    model = AutoModelForCausalLM.from_pretrained(folder)
    sampling = {"do_sample": True, "temperature": 5.0, "repetition_penalty": 9.0, "eos_token_id": [2, *range(20, 35)]}
    (tmp_path / "model/generation_config.json").write_text(json.dumps(sampling))
    checkpoint = resolve(folder, None)
    tokenizer = load_tokenizer(checkpoint)
    questions = pd.DataFrame(made_up_questions(40)).rename(columns={"answers": "gold"})
    prompts = tokenize_prompts(questions, tokenizer, PromptOptions(), None)
    answers = generate_answers(prompts, Session(checkpoint, "auto", ComputeOptions(device="cpu")), 6, Shards(tmp_path))

    ends = [*special_ids(tokenizer), *range(20, 35)]
    for row in answers.itertuples():
        ids = torch.tensor([row.prompt_ids])
        expected = model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=6, eos_token_id=ends)
        assert row.answer_ids == [token for token in expected[0, ids.shape[1] :].tolist() if token not in ends]
    empty = answers.answer_ids.map(len) == 0
    assert 0 < empty.sum() < 40 and list(answers.excluded == "empty_answer") == list(empty)
