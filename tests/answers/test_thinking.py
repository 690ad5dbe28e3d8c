"""A budget for the thought, the tokens of the reasoning, and templates that cannot think."""

import pandas as pd
import pytest
import torch
from tiny import CHAT, byte_tokenizer, fallback_tokenizer, tiny_model

from anchorprobe.answers.prompts import special_ids, tokenize_prompts
from anchorprobe.answers.responses import ResponseFormat
from anchorprobe.answers.thinking import thinking_problem
from anchorprobe.config.prompt import PromptOptions
from anchorprobe.engine.activation_cache import ActivationCache
from anchorprobe.engine.core import Engine
from anchorprobe.engine.forcing import with_forced
from anchorprobe.engine.trace import Trace
from anchorprobe.errors import AnchorprobeError
from anchorprobe.labels.gaps import cut_off_after_thought
from anchorprobe.spans.reasoning import reasoning_tokens

SWITCH = CHAT + "{% if not enable_thinking or '/no_think' in messages[0].content %}<think>\n\n</think>\n{% endif %}"
ALWAYS = CHAT + "<think>\n"
BYTES = byte_tokenizer()
PROMPTS = [[1, 9, 8, 7], [1, 9, 8, 7], [1, 9, 30], [1, 40, 41, 42, 43]]


def encoded(text, tokenizer=BYTES):
    return tokenizer(text, add_special_tokens=False).input_ids


def form_of(template, **options):
    tokenizer = byte_tokenizer(chat_template=template)
    prompts = tokenize_prompts(pd.DataFrame({"question": ["Why?"]}), tokenizer, PromptOptions(**options), None)
    return ResponseFormat.of(prompts, tokenizer, frozenset(special_ids(tokenizer)))


@torch.no_grad()
def literal(model, prompt, budget, count):
    """Greedy decoding by whole passes, with the tags written into the sequence."""
    said = encoded("<think>\n")
    end = len(said) + budget
    while len(said) < count:
        if len(said) == end and encoded("</think>")[0] not in said:
            said += encoded("\n</think>")
        said.append(int(model(torch.tensor([prompt + said])).logits[0, -1].argmax()))
    return said


@pytest.mark.parametrize("backend", ["tree", "plain", "plain without a cache"])
def test_every_way_of_generating_opens_and_closes_the_thought(backend):
    model = tiny_model(vocab_size=len(BYTES))
    engine, form = Engine(model), ResponseFormat(BYTES, frozenset(), True, thinking_budget=5)
    if backend != "tree":
        model.model.layers[0].register_forward_hook(lambda *_: None)
    assert backend.startswith(engine.backend)
    expected = [literal(model, prompt, 5, 12) for prompt in PROMPTS]
    assert all(said[7:9] == encoded("\n</think>") for said in expected)
    if backend == "plain without a cache":
        traces = [Trace(one, [0], cut=[0], layers=[]) for one in PROMPTS]  # a cut that holds nowhere
        assert engine.generate(traces, 12, form.finished) == expected
        return
    recorded = ActivationCache(["resid"], lambda _: False)
    assert engine.generate_with_cache(PROMPTS, 12, form.finished, recorded) == expected
    log_p = model(torch.tensor([PROMPTS[2] + expected[2]])).logits[0, 2:-1].log_softmax(-1)[range(12), expected[2]]
    torch.testing.assert_close(recorded.ratings([(2, step) for step in range(12)])[:, 0], log_p, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("template", "wanted", "said", "truncated"),
    [
        (SWITCH, "abcdefgh", "<think>\nabcd\n</think>efgh", True),
        (ALWAYS, "abcdefgh", "abcd\n</think>efgh", True),
        (SWITCH, "bcd</think>efgh", "<think>\nbcd</think>efgh", False),
        (SWITCH, "b</think>efgh", "<think>\nb</think>efgh", False),
    ],
)
def test_only_a_thought_that_is_open_at_its_budget_is_closed(template, wanted, said, truncated):
    form, ids = form_of(template + "{{ '' }}", thinking=True, thinking_budget=4), []
    for token in (one for part in wanted.replace("</think>", "\0") for one in encoded(part.replace("\0", "</think>"))):
        while (forced := with_forced(form.finished, [ids], [-1])[0]) >= 0:
            ids.append(forced)
        ids.append(token)
    response = form.parse(ids)
    assert (BYTES.decode(ids), response.text, response.reasoning_truncated) == (said, "efgh", truncated)


def test_a_budget_changes_only_runs_that_have_one():
    assert "thinking_budget" not in PromptOptions(thinking=True).model_dump()
    assert form_of(SWITCH, thinking=True).identity == form_of(SWITCH, thinking_budget=4).identity == [True, False]
    assert form_of(SWITCH, thinking=True, thinking_budget=4).identity != form_of(SWITCH, thinking=True).identity


@pytest.mark.parametrize("tokenizer", [BYTES, fallback_tokenizer()], ids=["tags are tokens", "tags are text"])
@pytest.mark.parametrize("thought", ["lima or\n\ncusco", "秘鲁 é", ""])
def test_the_reasonings_tokens_spell_it_without_its_tags(tokenizer, thought):
    form, text = ResponseFormat(tokenizer, frozenset([2]), True), f"<think>\n{thought}\n</think>\n\nlima"
    for one in (form.parse(encoded(text, tokenizer)), form.given(text)):
        found = reasoning_tokens(one.reasoning, one.offsets, 100)
        assert tokenizer.decode([one.ids[at - 100] for at in found]) == thought


@pytest.mark.parametrize(
    ("template", "options", "message"),
    [
        (CHAT, {}, "has no <think> block"),
        (None, {}, "needs the chat style"),
        (SWITCH, {"system": "/no_think"}, "still closes the thought"),
        (SWITCH, {"thinking_budget": 20, "max_new_tokens": 25}, "leaves none for the answer"),
    ],
)
def test_thinking_that_cannot_work_is_refused(template, options, message):
    with pytest.raises(AnchorprobeError, match=message):
        thinking_problem(byte_tokenizer(chat_template=template), PromptOptions(thinking=True, **options), "m", False)


@pytest.mark.parametrize("template", [SWITCH, ALWAYS])
def test_a_model_that_thinks_is_accepted_and_only_its_detectors_are_warned_of(template):
    tokenizer = byte_tokenizer(chat_template=template)
    options = PromptOptions(thinking=True, thinking_budget=20, max_new_tokens=26)
    assert thinking_problem(tokenizer, options, "m", detectors=False) is None
    assert "probabilities of tokens" in thinking_problem(tokenizer, options, "m", detectors=True)


def test_wrong_answers_that_had_no_room_after_the_thought_are_warned_of():
    samples = pd.DataFrame({"correct": [True, False, False], "excluded": None, "reasoning_truncated": True})
    assert "1 of the 2 wrong" in cut_off_after_thought(samples.assign(truncated=[True, True, False]))
    assert cut_off_after_thought(samples.assign(truncated=[True, False, False])) is None
