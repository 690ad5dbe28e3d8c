"""Generation that takes in new prompts as answers end, against one prompt at a time."""

from dataclasses import replace
from functools import cache

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tiny import any_layout, tiny_model
from torch.testing import assert_close

from anchorprobe.engine.activation_cache import ActivationCache
from anchorprobe.engine.core import Engine
from anchorprobe.engine.edit import Edit
from anchorprobe.engine.literal import literal_read
from anchorprobe.engine.trace import Trace
from anchorprobe.models.checkpoints import Checkpoint
from anchorprobe.models.placement import recorded_rows
from benchmarks.offload.reads import OnTheCard

PROMPTS = st.lists(st.lists(st.integers(5, 7), min_size=2, max_size=5), min_size=1, max_size=10)


def finished(ids):
    return ids[-1] % 3 == 0


@cache
def engine_of(why_plain):
    engine = Engine(tiny_model("qwen2"))
    engine.architecture = replace(engine.architecture, why_plain=why_plain)
    return engine


@given(PROMPTS, st.integers(1, 5), st.sampled_from([1, 3, 64]), st.sampled_from(["", "", "a test asks for it"]))
def test_any_prompts_in_any_room_give_the_literal_answers_and_activations(prompts, most_rows, tokens, why_plain):
    engine, recorded, seen = engine_of(why_plain), ActivationCache(["mlp"], lambda _: True), []
    engine.batch_tokens = tokens

    def deliver(answers):
        for row, answer in answers.items():
            ids, first = prompts[row] + answer, len(prompts[row]) - 1
            assert engine.model(torch.tensor([ids])).logits[0, first:-1].argmax(-1).tolist() == answer
            assert (finished(answer) or len(answer) == 4) and not any(finished([token]) for token in answer[:-1])
            expected = literal_read(engine.model, Trace(ids, range(first, len(ids))), ["mlp"])
            found = recorded.hidden([(row, step) for step in range(len(answer) + 1)])
            assert_close(found, expected, atol=3e-4, rtol=1e-4)
            seen.append(row)

    engine.stream(prompts, 4, finished, deliver, most_rows, recorded)
    assert sorted(seen) == list(range(len(prompts))) and not recorded._passes


@given(PROMPTS, st.integers(1, 4))
def test_cuts_and_edits_outlast_a_refill(prompts, most_rows):
    edit = Edit("resid", 0, add=torch.linspace(-2, 2, 32))
    kinds = [{"cut": [0]}, {"cut": [0], "renormalise": False}, {"edits": [edit]}, {"cut": [0], "layers": [1]}]
    traces = [Trace(ids, [len(ids) - 1], **kinds[row % 4]) for row, ids in enumerate(prompts)]
    engine, found = engine_of(""), {}
    engine.batch_tokens = 64
    engine.stream(traces, 5, finished, found.update, most_rows)
    assert found == {row: engine.generate([trace], 5, finished)[0] for row, trace in enumerate(traces)}


def counting(model, fail_at=None):
    passes = []

    @any_layout
    def note(module, inputs, output):
        passes.append(output.shape[1])
        if len(passes) == fail_at:
            raise torch.OutOfMemoryError

    model.model.embed_tokens.register_forward_hook(note)
    return passes


MANY = [[1, 9, 8, 10 + row % 60, 10 + row // 60] for row in range(120)]


def test_long_answers_do_not_hold_up_the_next_prompts_and_the_first_are_delivered_early():
    engine, delivered = Engine(tiny_model()), []
    passes = counting(engine.model)
    for first in range(0, 120, 20):
        engine.generate(MANY[first : first + 20], 16, finished)
    in_blocks = len(passes)
    passes.clear()
    engine.stream(MANY, 16, finished, lambda _: delivered.append(len(passes)), 20)
    assert len(passes) < 0.75 * in_blocks and delivered[0] < len(passes) / 4


@pytest.mark.parametrize("fail_at", [1, 12])
def test_after_memory_runs_out_no_answer_is_lost_or_delivered_twice(fail_at):
    engine, found, recorded = Engine(tiny_model()), [], ActivationCache(["mlp"], lambda _: False)
    expected = engine.generate(MANY, 6, finished)
    counting(engine.model, fail_at)

    def deliver(answers):
        assert recorded.hidden([(row, len(answer) - 1) for row, answer in answers.items()])
        found.extend(answers.items())

    engine.stream(MANY, 6, finished, deliver, 20, recorded)
    assert sorted(found) == list(enumerate(expected)) and engine.batch_tokens == 1024


def test_a_large_model_on_one_card_is_read_seldom():
    """2,000 prompts with 20 tokens of their own, in the room that Llama-3-70B has on a 24 GB card."""
    session = OnTheCard(Checkpoint("a/b", "", False, 3, 32, 0, None), tiny_model(num_hidden_layers=1))
    prompts = [[1, 9, 8, *own] for own in torch.randint(3, 80, (2000, 20)).tolist()]
    passes, found = counting(session.engine.model), {}
    rows = recorded_rows(session.room, session.rows_at_once, 2000, 17 * 80 * 8192 * 2 / 1e9, 70.6)
    session.engine.stream(prompts, 16, lambda ids: ids[-1] % 4 == 0, found.update, rows)
    assert len(found) == 2000 and max(map(len, found.values())) == 16 and len(passes) < 36
