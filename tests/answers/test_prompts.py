import pandas as pd
import pytest
from tiny import CHAT, byte_tokenizer

from anchorprobe.answers.prompts import tokenize_prompts
from anchorprobe.config.prompt import PromptOptions
from anchorprobe.errors import AnchorprobeError

QUESTION = "What is the capital of Peru?"


def prompts(tokenizer, questions=(QUESTION,), max_positions=None, **options):
    table = pd.DataFrame({"question": list(questions), "gold": "Lima"})
    return tokenize_prompts(table, tokenizer, PromptOptions(**options), max_positions)


@pytest.mark.parametrize(
    ("adds_bos", "template", "count"),
    [
        (True, None, 1),
        (False, None, 0),
        (True, CHAT, 1),
        (False, CHAT, 1),
        (True, CHAT.removeprefix("{{ bos_token }}"), 1),
        (False, CHAT.removeprefix("{{ bos_token }}"), 0),
    ],
)
def test_exactly_one_bos_where_the_model_uses_one(adds_bos, template, count):
    ids = prompts(byte_tokenizer(bos=adds_bos, chat_template=template)).prompt_ids[0]
    assert ids.count(1) == ids[:1].count(1) == count


def test_a_chat_prompt_is_what_the_template_gives():
    tokenizer = byte_tokenizer(chat_template=CHAT)
    turns = [("system", "Be brief."), ("user", "Say:\nOne?"), ("assistant", "1"), ("user", f"Say:\n{QUESTION}")]
    expected = tokenizer.apply_chat_template(
        [{"role": role, "content": content} for role, content in turns], add_generation_prompt=True
    )
    found = prompts(tokenizer, system="Be brief.", instruction="Say:", examples=[{"question": "One?", "answer": "1"}])
    assert found.prompt_ids[0] == expected["input_ids"]
    assert "gold" not in found


def test_plain_prompts():
    example = [{"question": "One?", "answer": "1"}]
    assert prompts(byte_tokenizer(), examples=example).attrs["prompt"] == "Q: One?\nA: 1\n\nQ: {question}\nA:"
    assert prompts(byte_tokenizer(chat_template=CHAT), style="bare").attrs["prompt"] == "Q: {question}\nA:"


@pytest.mark.parametrize(
    "today",
    ["{{ strftime_now('%d %b %Y') }}", "{{ date_string if date_string is defined else strftime_now('%d %b %Y') }}"],
)
def test_the_date_in_a_template_is_fixed(today):
    assert prompts(byte_tokenizer(chat_template=today + CHAT), date="2001-02-03").attrs["prompt"][:11] == "03 Feb 2001"


def test_thinking_is_off_unless_asked_for():
    tokenizer = byte_tokenizer(chat_template=CHAT + "{% if enable_thinking is false %}<think></think>{% endif %}")
    assert prompts(tokenizer).attrs["prompt"].endswith("<think></think>")
    assert prompts(tokenizer, thinking=True).attrs["prompt"].endswith("assistant\n")


def test_unusable_questions_are_excluded_with_a_reason():
    questions = [QUESTION, "x" * 400, "What is <|end|> for?", "Who wrote the novel Frankenstein?", "{0} {{ 1 + 1 }}"]
    found = prompts(byte_tokenizer(), questions, max_positions=300).excluded.fillna("")
    assert list(found) == ["", "prompt_too_long", "special_token_in_question", "question_is_an_example", ""]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"style": "chat"}, "no chat template"),
        ({"thinking": True}, "needs the chat"),
    ],
)
def test_impossible_prompts_are_refused(options, message):
    with pytest.raises(AnchorprobeError, match=message):
        prompts(byte_tokenizer(), **options)


def test_prompts_that_are_all_too_long_are_excluded():
    assert set(prompts(byte_tokenizer(), max_prompt_tokens=5).excluded) == {"prompt_too_long"}
