"""The engine against the literal procedure, on every architecture."""

import logging
import random
import warnings

import pytest
import torch
from accelerate import dispatch_model
from hypothesis import given
from hypothesis import strategies as st
from tiny import ARCHITECTURES, any_layout, tiny_model
from torch.testing import assert_close

from anchorprobe.engine import attention
from anchorprobe.engine.core import Engine
from anchorprobe.engine.literal import literal_read
from anchorprobe.engine.model.cpu import pack_linear_layers
from anchorprobe.engine.model.isolation import using_attention
from anchorprobe.engine.model.sites import decoder_layers
from anchorprobe.engine.selfcheck import check_engine
from anchorprobe.engine.trace import Trace
from anchorprobe.engine.tree import TokenTree
from anchorprobe.errors import AnchorprobeError

SITES = ["attn", "mlp", "resid"]
CLOSE = {"atol": 3e-4, "rtol": 1e-4}


def study_like_traces(count=5):
    """Sequences of 16 to 24 tokens with a shared prefix, each untouched and under two knockouts."""
    draw = random.Random(0)
    traces = []
    for _ in range(count):
        ids = [1, 9, 8, 7, 6] + [draw.randrange(3, 80) for _ in range(draw.randint(11, 19))]
        end = len(ids)
        for cut in ([], [6, 7, end - 4], draw.sample(range(5, end - 2), 4)):
            traces.append(Trace(ids, [end - 2, end - 1], cut))
    return traces


def greedy(model, prompt, count):
    ids = list(prompt)
    with torch.no_grad(), using_attention(model, "eager"):
        for _ in range(count):
            ids.append(int(model(torch.tensor([ids]), use_cache=False).logits[0, -1].argmax()))
    return ids[len(prompt) :]


@pytest.fixture(scope="module")
def windowed():
    return tiny_model("mistral")


@pytest.mark.parametrize("batch_tokens", [4, 30, 1000])
def test_reduced_and_unequal_reads_are_the_literal_ones(windowed, batch_tokens):
    engine, traces = Engine(windowed, batch_tokens), study_like_traces()
    expected = torch.stack([literal_read(windowed, trace, ["mlp"])["mlp"] for trace in traces], dim=1)
    reduced = engine.read_reduced(traces, SITES, lambda hidden: {"some": hidden["mlp"][..., :2]})
    assert_close(reduced, {"some": expected[..., :2]}, **CLOSE)
    unequal = [Trace(trace.ids, trace.read[row % 2 :], trace.cut) for row, trace in enumerate(traces)]
    found = engine.read_unequal(unequal, SITES, [[] for _ in traces])[0]["mlp"]
    assert_close(found, torch.cat([expected[:, row, row % 2 :] for row in range(len(traces))], dim=1), **CLOSE)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_one_pass_equals_a_pass_per_layer(architecture):
    model, traces = tiny_model(architecture), study_like_traces()
    fast = Engine(model, batch_tokens=60).read(traces, SITES)
    for row, trace in enumerate(traces):
        for site, expected in literal_read(model, trace, SITES).items():
            assert_close(fast[site][:, row], expected, **CLOSE)
    # The comparison can fail: a knockout moves every layer by far more than the tolerance.
    assert (fast["resid"][:, 0] - fast["resid"][:, 1]).abs().amax((1, 2)).min() > 0.03
    Engine(model)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_generation_equals_one_sample_at_a_time(architecture):
    model = tiny_model(architecture)
    prompts = [trace.ids for trace in study_like_traces()[::3]]
    prompts += [prompts[0], prompts[1][:-3]]  # a repeat, and a prefix of another prompt

    def finished(new):
        return new[-1] % 4 == 0

    for prompt, answer in zip(prompts, Engine(model, batch_tokens=5).generate(prompts, 6, finished), strict=True):
        full = greedy(model, prompt, 6)
        assert answer == full[: next((n for n in range(1, 6) if finished(full[:n])), 6)]


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_transformers_has_nothing_to_warn_of(architecture, caplog, monkeypatch):
    engine = Engine(tiny_model(architecture))
    monkeypatch.setattr(logging.getLogger("transformers"), "propagate", True)
    logging.Logger.warning_once.cache_clear()
    with warnings.catch_warnings(action="error"):
        check_engine(engine)
        engine.generate([[1, 5, 6]], 2, lambda _: False)
    assert caplog.messages == []


@st.composite
def any_trace(draw):
    ids = draw(st.lists(st.integers(3, 5), min_size=1, max_size=20))  # few tokens, so that prefixes collide
    positions = st.integers(0, len(ids) - 1)
    return Trace(ids, [draw(positions), draw(positions)], draw(st.lists(positions, max_size=5, unique=True)))


@given(traces=st.lists(any_trace(), min_size=1, max_size=6), batch_tokens=st.integers(1, 64))
def test_any_batch_gives_what_each_sample_gives_alone(windowed, traces, batch_tokens):
    fast = Engine(windowed, batch_tokens).read(traces, ["resid"])["resid"]
    for row, trace in enumerate(traces):
        assert_close(fast[:, row], literal_read(windowed, trace, ["resid"])["resid"], **CLOSE)


@pytest.mark.parametrize("implementation", ["eager", "sdpa"])
def test_the_cut_equals_an_ordinary_attention_mask(windowed, implementation):
    ids, cut = list(range(10, 30)), [14, 17]
    mask = torch.tensor([[position not in cut for position in range(20)]])
    with torch.no_grad(), using_attention(windowed, implementation):
        states = windowed(
            torch.tensor([ids]), attention_mask=mask, position_ids=torch.arange(20)[None], output_hidden_states=True
        ).hidden_states
        resid = Engine(windowed).read([Trace(ids, [19], cut)], ["resid"])["resid"][:, 0, 0]
        expected = torch.stack(states[1:])[:, 0, 19]
        assert_close(resid[:-1], expected[:-1], **CLOSE)
        # The last of transformers' hidden states is after the final norm, and ours is not.
        assert_close(windowed.model.norm(resid[-1]), expected[-1], **CLOSE)
    assert not torch.allclose(resid[-1], expected[-1], atol=0.1)


def test_sites_add_up_to_the_residual_stream():
    found = Engine(tiny_model()).read(study_like_traces(2), SITES)
    assert_close(found["resid"][1:], found["resid"][:-1] + found["attn"][1:] + found["mlp"][1:], **CLOSE)


def test_only_the_necessary_tokens_are_computed():
    model, seen = tiny_model(), []
    engine = Engine(model, batch_tokens=1)
    model.model.embed_tokens.register_forward_hook(any_layout(lambda _, inputs, __: seen.extend(inputs[0][0].tolist())))
    model.lm_head.register_forward_hook(any_layout(lambda *_: pytest.fail("the LM head ran")))
    first, second = [1, 3, 10, 11, 12, 13, 14], [1, 3, 20, 21, 22]
    engine.read([Trace(first, [5]), Trace(first, [5], [3]), Trace(second, [4])], ["mlp"])
    assert sorted(seen) == [1, 3, 10, 11, 12, 12, 13, 13, 20, 21, 22]


def test_the_model_is_handed_back_as_it_was():
    model = tiny_model()
    Engine(model).read(study_like_traces(1), SITES)
    assert model.config._attn_implementation == "sdpa"
    assert not any(module._forward_hooks for module in model.modules())


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_packed_linear_layers_change_nothing(architecture):
    model, traces = tiny_model(architecture), study_like_traces(2)
    plain = Engine(model).read(traces, ["resid"])["resid"]
    answers = Engine(model).generate([traces[0].ids], 3, lambda _: False)
    pack_linear_layers(model)
    assert_close(Engine(model).read(traces, ["resid"])["resid"], plain, **CLOSE)
    assert Engine(model).generate([traces[0].ids], 3, lambda _: False) == answers


def test_a_model_that_accelerate_has_spread_gives_the_same(tmp_path):
    """One layer lives on disk, which puts accelerate's hooks on the model as several GPUs would."""
    model, traces = tiny_model(), study_like_traces(2)
    whole = Engine(model).read(traces, SITES), Engine(model).generate([traces[0].ids], 3, lambda _: False)
    places = dict.fromkeys(["model.embed_tokens", "model.layers.0", "model.layers.2", "model.norm", "lm_head"], "cpu")
    spread = Engine(dispatch_model(model, places | {"model.layers.1": "disk"}, "cpu", offload_dir=tmp_path))
    assert_close((spread.read(traces, SITES), spread.generate([traces[0].ids], 3, lambda _: False)), whole)


def test_masks_and_keys_follow_each_layers_device():
    tree = TokenTree()
    tree.add(Trace(list(range(10)), [9]))
    with attention.running(attention.ForwardContext(tree, torch.arange(10).numpy(), 4, attention.KeyValues(), None)):
        for device in ("cpu", "meta", "cpu"):
            query, key = torch.ones(1, 4, 10, 8, device=device), torch.ones(1, 2, 10, 8, device=device)
            # Soft-capping adds the mask by hand, which fails if it is on another device.
            mixed, _ = attention.tree_attention(torch.nn.Identity(), query, key, key, None, softcap=5.0)
            assert (mixed.device.type, mixed.shape) == (device, (1, 10, 4, 8))


def with_memory_for(tokens):
    def allocate(_, inputs):
        if inputs[0].shape[1] > tokens:
            raise torch.OutOfMemoryError("CUDA out of memory")

    model = tiny_model()
    decoder_layers(model)[1].register_forward_pre_hook(any_layout(allocate))
    return model


def test_running_out_of_memory_shrinks_the_batch():
    traces = study_like_traces(8)
    prompts = [trace.ids for trace in traces]
    roomy = Engine(tiny_model())
    reader, writer = Engine(with_memory_for(70), 4096), Engine(with_memory_for(70), 4096)
    assert_close(reader.read(traces, ["mlp"]), roomy.read(traces, ["mlp"]), **CLOSE)
    assert writer.generate(prompts, 3, lambda _: False) == roomy.generate(prompts, 3, lambda _: False)
    assert reader.batch_tokens <= 70 and writer.batch_tokens <= 70
    with pytest.raises(AnchorprobeError, match="too little free memory"):
        Engine(with_memory_for(0)).read(traces, ["mlp"])


def test_a_non_finite_activation_stops_the_job():
    model = tiny_model("gemma2").half()
    model.model.layers[1].mlp.down_proj.weight.data.fill_(6e4)
    with pytest.raises(AnchorprobeError, match=r"not finite in torch.float16.*bfloat16"):
        Engine(model).read(study_like_traces(1), ["mlp"])
    with pytest.raises(AnchorprobeError, match="not finite"):
        Engine(model).generate([[1, 5, 6]], 2, lambda _: False)


@pytest.mark.parametrize(("architecture", "cause"), [("mamba", "nothing to cut"), ("bloom", "tokens' positions")])
def test_a_model_in_which_a_cut_has_no_meaning_is_refused(architecture, cause):
    with pytest.raises(AnchorprobeError, match=cause):
        Engine(tiny_model(architecture))


def test_the_self_check_notices_a_leak_in_half_precision():
    model = tiny_model().bfloat16()
    Engine(model)
    decoder_layers(model)[0].mlp.register_forward_hook(lambda _, __, output: output + output.roll(1, dims=1))
    with pytest.raises(AnchorprobeError, match="fails the knockout check"):
        Engine(model)
