"""A supplied response gets the tokens that the model would have written, and none of it is dropped unnoticed."""

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tiny import CHAT, byte_tokenizer, fallback_tokenizer

from anchorprobe.answers.generate import with_answers
from anchorprobe.answers.prompts import special_ids, tokenize_prompts
from anchorprobe.answers.responses import ResponseFormat
from anchorprobe.config.options import SpanOptions
from anchorprobe.config.prompt import PromptOptions
from anchorprobe.spans.exact_tokens import find_exact_tokens
from anchorprobe.spans.positions import echoes

BYTES, FALLBACK = byte_tokenizer(), fallback_tokenizer()


def instructed(space):
    return (
        "{{ bos_token }}{% for m in messages %}{% if m.role == 'user' %}[inst] {{ m.content }} [/inst]"
        "{% else %}{{ '" + space + "' + m.content + eos_token }}{% endif %}{% endfor %}"
    )


def form_of(make, template, **options):
    tokenizer = make()
    tokenizer.chat_template = template
    prompts = tokenize_prompts(pd.DataFrame({"question": ["who?"]}), tokenizer, PromptOptions(**options), None)
    return ResponseFormat.of(prompts, tokenizer, frozenset(special_ids(tokenizer))), prompts


@pytest.mark.parametrize("answer", ["lima", "1989", "zoë 北京", '"a b"'])
@pytest.mark.parametrize(
    ("make", "template", "space"),
    [
        (fallback_tokenizer, instructed(" "), " "),
        (fallback_tokenizer, instructed(""), " "),
        (fallback_tokenizer, CHAT, ""),
        (fallback_tokenizer, None, " "),
        (byte_tokenizer, instructed(" "), " "),
        (byte_tokenizer, instructed(""), ""),
        (byte_tokenizer, CHAT, ""),
        (byte_tokenizer, None, " "),
    ],
    ids=["mistral", "early mistral", "zephyr", "mistral base", "spaced bytes", "tekken", "llama 3 or qwen", "base"],
)
def test_a_supplied_answer_is_the_generated_one(make, template, space, answer):
    form, prompts = form_of(make, template)
    text = prompts.attrs["prompt"].replace("{question}", "who?")
    before, whole = (form.tokenizer(one, add_special_tokens=False).input_ids for one in (text, text + space + answer))
    generated, supplied = form.parse([*whole[len(before) :], 2]), form.given(answer)
    assert (supplied.ids, supplied.text) == (generated.ids, generated.text) and supplied.text == answer


@pytest.mark.parametrize("opened", ["", "<think>\n"])
def test_supplied_reasoning_keeps_its_lines(opened):
    form, _ = form_of(byte_tokenizer, CHAT.replace("assistant\n{% endif", f"assistant\n{opened}{{% endif"))
    written = "<think>\nLima?\n\nNo.\n</think>\n\nCusco"
    ids = form.tokenizer(written.removeprefix(opened), add_special_tokens=False).input_ids
    assert form.given(written).ids == form.given(written.removeprefix(opened)).ids == ids


@pytest.mark.parametrize(
    ("response", "partial"),
    [
        ("Lima", False),
        ("Lima.\n\nIt lies on the coast.", False),
        (" <think>Cusco?</think>\nLima", False),
        ("Lima\nQuestion: and Chile?\nQuito", True),
        ("Lima\n- Passage: Quito", True),
        ("Lima <think>or not</think>", True),
        ("Lima <think> Quito", True),
        ("Quito <think>no</think> Lima", True),
        ("Quito </think> Lima", True),
        ("<think>a</think> Quito <think>b</think> Lima", True),
    ],
)
def test_text_that_is_left_out_is_noticed(response, partial):
    assert ResponseFormat(BYTES, frozenset([2]), chat=False).leaves_out(response) == partial


@pytest.mark.parametrize(
    ("generated", "goes_on"),
    [(" Lima", False), (" Lima\n\n</s></s><unk>", False), (" Lima\nor Quito", True), (" Lima</s> or Quito", True)],
)
def test_generated_text_after_the_answer_is_noticed(generated, goes_on):
    ids = BYTES(generated, add_special_tokens=False).input_ids
    assert ResponseFormat(BYTES, frozenset([2]), chat=False).goes_on(ids) == goes_on


@pytest.mark.parametrize("tokenizer", [BYTES, FALLBACK], ids=["bytes", "sentencepiece"])
@given(st.text("ab  é北🐎\n", min_size=1, max_size=30))
def test_offsets_equal_those_from_decoding_every_prefix(tokenizer, written):
    form, ids = ResponseFormat(tokenizer, frozenset(), False), tokenizer(written, add_special_tokens=False).input_ids
    text, literal, settled = form._decode(ids), [], 0
    for prefix in (form._decode(ids[:count]) for count in range(1, len(ids) + 1)):
        start, settled = settled, max(settled, *(n for n in range(len(prefix) + 1) if prefix[:n] == text[:n]))
        literal.append((start, settled + (not text.startswith(prefix))))
    assert form._offsets(ids, text) == literal


def test_each_token_is_decoded_a_few_times_however_long_the_answer(monkeypatch):
    form, decode, counts = ResponseFormat(BYTES, frozenset(), False), ResponseFormat._decode, []
    monkeypatch.setattr(ResponseFormat, "_decode", lambda self, ids: counts.append(len(ids)) or decode(self, ids))
    ids = BYTES("Lima, 北京 and zoë " * 200, add_special_tokens=False).input_ids
    assert len(form.parse(ids).ids) > 2000 and sum(counts) < 10 * len(ids)


@pytest.mark.parametrize("template", [None, CHAT], ids=["base", "chat"])
@pytest.mark.parametrize("tags", ["<think>{}</think>", "<thinking>{}</thinking>", "[THINK]{}[/THINK]"])
def test_any_model_reads_supplied_reasoning_and_its_echo_counts(template, tags):
    form, prompts = form_of(byte_tokenizer, template)
    asked = pd.DataFrame({"question": "What is the capital of Peru?", "subject": "Peru", "property": "", "id": [0, 1]})
    asked["given"] = [tags.format(thought) + "\nLima" for thought in ("So, Peru.", "Let me see.")]
    prompts = tokenize_prompts(asked, form.tokenizer, PromptOptions(), None)
    samples = find_exact_tokens(with_answers(prompts, form, lambda _: []), SpanOptions(answer="whole"), None, 0, None)
    said = [form.tokenizer.decode(row.input_ids[row.prompt_length :]).strip() for row in samples.itertuples()]
    assert said == list(asked.given) and list(samples.response) == ["Lima"] * 2
    assert [echoes(row, "answer_before") for row in samples.itertuples()] == [True, False]
    assert form.tokenizer.decode([samples.input_ids[0][at] for at in samples.echo_tokens[0]]).strip() == "Peru"
    assert form.parse(samples.input_ids[0][samples.prompt_length[0] :]).reasoning == (
        "<think>So, Peru.</think>\n" if template and tags.startswith("<think>") else ""
    )


@pytest.mark.parametrize(
    "rule",
    [
        "{% if m.role == 'system' %}{{ raise_exception('No system role') }}{% endif %}",
        "{% if m.role == 'system' %}{% continue %}{% endif %}",
    ],
)
def test_only_the_conversation_that_a_template_rejects_or_shortens_is_excluded(rule):
    tokenizer = byte_tokenizer(chat_template=CHAT.replace("<|start|>{{ m.role", rule + "<|start|>{{ m.role"))
    logs = ['[["user", "Good day"], ["assistant", "Hello"]]', '[["system", "Be brief."]]', ""]
    prompts = tokenize_prompts(pd.DataFrame({"question": "who?", "history": logs}), tokenizer, PromptOptions(), None)
    assert list(prompts.excluded.fillna("")) == ["", "conversation_refused", ""]
