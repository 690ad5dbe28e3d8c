"""Every token of long answers, against transformers' own eager pass."""

import pytest
import torch
from tiny import tiny_model
from torch.testing import assert_close

from anchorprobe import Engine
from anchorprobe.engine.every_token import Answer, read_every_token
from anchorprobe.engine.runner import Runner

PROMPT = [1, *range(5, 25)]
ANSWERS = [Answer([*PROMPT, *range(30, 30 + size)], len(PROMPT)) for size in (1, 4, 30)]
ANSWERS += [Answer([*PROMPT[:15], 9, 3, 4], 16), ANSWERS[1]._replace(cut=list(range(3, 12)))]
ANSWERS += [ANSWERS[2]._replace(prompt_length=len(PROMPT) + 2)]  # the same tokens, of which more are the prompt


@pytest.mark.parametrize(
    ("architecture", "hooked"), [("llama", False), ("llama", True), ("gemma2", False), ("gpt2", False)]
)
@pytest.mark.parametrize("batch_tokens", [16, 2048])
def test_readings_are_those_of_one_eager_pass_each(architecture, hooked, batch_tokens):
    model = tiny_model(architecture)
    if hooked:
        model.model.layers[0].register_forward_hook(lambda *_: None)
    found = read_every_token(engine := Engine(model, batch_tokens), ANSWERS, [0, 1], attention=True)
    assert engine.is_plain == hooked
    model.set_attn_implementation("eager")
    for (ids, length, cut), reading in zip(ANSWERS, found, strict=True):
        mask, places = torch.ones(1, len(ids), dtype=torch.long), torch.arange(len(ids))[None]
        mask[0, list(cut)] = 0
        with torch.no_grad():
            output = model(
                torch.tensor([ids]),
                attention_mask=mask,
                position_ids=places,
                output_hidden_states=True,
                output_attentions=True,
            )
        weights = torch.cat(output.attentions, dim=1)[0, :, length:, 1:length].transpose(0, 1)
        log_p = output.logits[0, length - 1 : -1].log_softmax(-1)[range(len(ids) - length), ids[length:]]
        close = {"atol": 2e-4, "rtol": 1e-4}
        assert_close(reading.hidden, torch.cat(output.hidden_states[1:3])[:, length:].transpose(0, 1), **close)
        assert_close(reading.attention, torch.stack([weights.sum(-1), weights.amax(-1)], dim=-1), **close)
        assert_close(reading.ratings[:, 0], log_p, **close)


@pytest.fixture
def sizes(monkeypatch):
    """Of the passes so far."""
    found, forward = [], Runner.forward

    def counted(runner, tree, memory, start, stop, **more):
        found.append(stop - start)
        return forward(runner, tree, memory, start, stop, **more)

    monkeypatch.setattr(Runner, "forward", counted)
    return found


def test_answers_to_short_prompts_that_all_differ_share_a_pass(sizes):
    engine = Engine(tiny_model())
    sizes.clear()
    read_every_token(engine, [Answer([1, 5, first, 7, 8, 9], 4) for first in range(10, 70)], [0], attention=False)
    assert sizes == [2 + 60 * 4]


def test_a_passage_is_computed_once_and_no_pass_grows_with_the_answer(sizes):
    engine = Engine(tiny_model(), 32)
    sizes.clear()
    read_every_token(engine, ANSWERS[:4], [0], attention=False)
    assert sum(sizes) <= len(PROMPT) + (1 + 4 + 30) + 3 + 1 and max(sizes) < 32
