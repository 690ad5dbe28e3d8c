"""The plain backend against the token tree, the choice between them, and the faults that the self-check must find."""

from dataclasses import replace

import pytest
import torch
from families import family_model
from hypothesis import given
from hypothesis import strategies as st
from recompute import scaled
from test_any_cut import traces as any_cut
from test_engine import CLOSE, SITES, study_like_traces
from test_flows import answer_flows
from tiny import tiny_model
from torch.testing import assert_close

from anchorprobe.engine import selfcheck
from anchorprobe.engine.attention_sums import attention_sums
from anchorprobe.engine.core import Engine
from anchorprobe.engine.flows import Replay
from anchorprobe.engine.model import sites
from anchorprobe.engine.trace import Trace
from anchorprobe.errors import AnchorprobeError


def on_plain(model, batch_tokens=None):
    engine = Engine(model, batch_tokens)
    engine.architecture = replace(engine.architecture, why_plain="a test asks for it")
    return engine


@pytest.fixture(scope="module")
def both():
    model = tiny_model("mistral", num_hidden_layers=4)
    return Engine(model), on_plain(model)


@given(st.lists(any_cut(), min_size=1, max_size=8), st.sampled_from([1, 30, 500]))
def test_any_mixture_of_cuts_gives_the_same_on_both(both, mixture, batch_tokens):
    both[1].batch_tokens = batch_tokens
    assert_close(*(engine.read(mixture, SITES) for engine in both), **CLOSE)


def test_everything_else_gives_the_same_on_both(both):
    traces, flows = study_like_traces(3), answer_flows()
    prompts, uniforms = [trace.ids for trace in traces[::3]], torch.rand(3, 6)
    scales, readouts = 2 * torch.rand(len(flows), 3), torch.randn(2, len(flows), 32)

    def everything(engine):
        replay = Replay(engine, flows, "mlp", 2)
        return (
            engine.read_and_rate(traces, ["mlp"], [[(trace.read[0], 7), (trace.read[1], 9)] for trace in traces]),
            engine.generate_with_cache(prompts, 5, lambda new: new[-1] % 4 == 0, None, uniforms),
            [vars(sums) for sums in attention_sums(engine, prompts, [9, 10, 11])],
            replay.read(scales),
            replay.gradients(scales, readouts),
            replay.saliency(readouts[0, 0]),
        )

    assert [engine.backend for engine in both] == ["tree", "plain"]
    assert_close(*map(everything, both), atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize("name", ["gpt-oss", "Llama 4"])
def test_reweighting_on_the_plain_backend_equals_the_literal_one(name):
    model, flows = family_model(name), answer_flows()
    scales, readouts = 2 * torch.rand(len(flows), 2), torch.randn(1, len(flows), 32)
    hidden, slopes = Replay(Engine(model), flows, "resid", 1).gradients(scales, readouts)
    for row, flow in enumerate(flows):
        own = scales[row].clone().requires_grad_()
        expected = scaled(model, flow, "resid", own)[1]
        assert_close(hidden[row], expected.detach(), **CLOSE)
        assert_close(slopes[0, row], torch.autograd.grad(expected @ readouts[0, row], own)[0], atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize("name", ["LFM2", "Qwen3.5", "Granite 4", "DeepSeek V3.2"])
def test_a_cut_token_changes_nothing_after_it_and_other_cuts_are_refused(name):
    engine, ids = Engine(family_model(name)), list(range(10, 30))
    changed = [*ids[:17], 5, *ids[18:]]
    found = engine.read([Trace(one, [18, 19], cut) for cut in ([17], []) for one in (ids, changed)], ["resid"])["resid"]
    assert_close(found[:, 0], found[:, 1], **CLOSE)
    assert (found[:, 2] - found[:, 3]).abs().max() > 0.01
    for other in ({"renormalise": False}, {"layers": [1]}, {"heads": [0]}, {"queries": [19]}):
        with pytest.raises(AnchorprobeError, match=r"has no meaning in it. Use the default cut"):
            engine.read([Trace(ids, [19], [17], **other)], ["resid"])


@pytest.mark.parametrize("name", ["Phi-4-mini, with LongRoPE", "Llama 4", "DeepSeek V3.2", "gpt-oss"])
def test_the_self_check_alone_finds_that_the_tree_is_wrong(name, monkeypatch, caplog):
    """As it must for a family that does the same under other names."""
    known = selfcheck.inspect_model
    monkeypatch.setattr(selfcheck, "inspect_model", lambda model: replace(known(model), why_plain=""))
    assert Engine(family_model(name)).backend == "plain"
    assert "slower plain backend" in caplog.text


def test_the_self_check_finds_a_site_that_misses_part_of_a_block(monkeypatch):
    model, traces = family_model("Gemma 4 with experts"), study_like_traces(1)
    assert not Engine(model).architecture.missing_sites
    monkeypatch.setitem(sites._BLOCKS, "mlp", [["mlp"]])  # the dense branch alone
    with pytest.raises(AnchorprobeError, match=r"not all that its layers add.*resid instead"):
        Engine(model).read(traces, ["mlp"])


def test_large_keys_keep_their_precision_in_the_cut_after_the_softmax():
    """Qwen2's key biases reach the hundreds. A cut of a token that has no weight must then change nothing."""
    model = tiny_model("qwen2", use_sliding_window=True, sliding_window=4, layer_types=["sliding_attention"] * 3)
    for layer in model.model.layers:
        layer.self_attn.k_proj.bias.data[3::4] = 100  # in the dimensions that rotate least
    engine, ids = Engine.of_checked(model.bfloat16()), list(range(10, 30))
    clean, cut = (engine.read([Trace(ids, [19], cut, renormalise=False)], ["attn"])["attn"][0] for cut in ([], [2]))
    assert (cut - clean).norm() < 0.02 * clean.norm()
