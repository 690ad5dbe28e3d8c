"""Changes to attention after the softmax, and their gradients, against the model's own eager attention."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from recompute import region, scaled
from test_engine import CLOSE, any_trace, study_like_traces, with_memory_for
from tiny import ARCHITECTURES, tiny_model
from torch.testing import assert_close

from anchorprobe.engine.core import Engine
from anchorprobe.engine.flows import Replay
from anchorprobe.engine.literal import literal_scaled
from anchorprobe.engine.trace import Flow, Trace


def answer_flows(count=4):
    """The last three tokens attend to two near ones, which a window of 4 still shows, and to a far one."""
    sequences = [trace.ids for trace in study_like_traces(count)[::3]]
    return [
        Flow(ids, len(ids) - 1, [6, len(ids) - 5, len(ids) - 4], range(len(ids) - 3, len(ids))) for ids in sequences
    ]


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@torch.no_grad()
def test_the_cut_after_the_softmax_equals_a_pass_per_layer(architecture):
    model = tiny_model(architecture)
    before = [trace for trace in study_like_traces(2) if trace.cut]
    after = [Trace(trace.ids, trace.read, trace.cut, renormalise=False) for trace in before]
    found = Engine(model, batch_tokens=50).read(after + before, ["mlp"])["mlp"][:, :, -1]
    for row, trace in enumerate(after):
        flow = Flow(trace.ids, trace.read[-1], trace.cut, range(len(trace.ids)))
        for layer in range(3):
            assert_close(found[layer, row], scaled(model, flow, "mlp", torch.zeros(layer + 1))[layer], **CLOSE)
    assert (found[-1, 0] - found[-1, len(after)]).abs().max() > 0.01  # it is not the other cut


@given(traces=st.lists(any_trace(), min_size=1, max_size=4), batch_tokens=st.integers(1, 64))
@torch.no_grad()
def test_any_batch_of_cuts_after_the_softmax(traces, batch_tokens):
    model = tiny_model("mistral")
    after = [Trace(trace.ids, trace.read, trace.cut, renormalise=False) for trace in traces]
    found = Engine(model, batch_tokens).read(after, ["resid"])["resid"]
    for row, trace in enumerate(after):
        flow = Flow(trace.ids, trace.read[0], trace.cut, range(len(trace.ids)))
        assert_close(found[:, row, 0], scaled(model, flow, "resid", torch.zeros(3)), **CLOSE)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_reweighting_and_its_gradients_equal_the_literal_ones(architecture):
    model, flows = tiny_model(architecture), answer_flows()
    scales, readouts = 2 * torch.rand(len(flows), 2), torch.randn(2, len(flows), 32)
    replay = Replay(Engine(model, batch_tokens=28), flows, "mlp", 1)
    hidden, slopes = replay.gradients(scales, readouts)
    assert_close(replay.read(scales), hidden, **CLOSE)
    for row, flow in enumerate(flows):
        own = scales[row].clone().requires_grad_()
        expected = scaled(model, flow, "mlp", own)[1]
        assert_close(hidden[row], expected.detach(), **CLOSE)
        assert_close(slopes[1, row], torch.autograd.grad(expected @ readouts[1, row], own)[0], atol=2e-3, rtol=1e-3)
    assert slopes[..., 0].abs().min() > 0

    plain = Engine(model).read([Trace(flow.ids, [flow.read]) for flow in flows], ["mlp"])["mlp"][1, :, 0]
    assert_close(replay.read(torch.ones_like(scales)), plain, **CLOSE)
    assert (hidden - plain).abs().max() > 0.01


@pytest.mark.parametrize("architecture", ["llama", "gemma2"])
def test_saliency_equals_finite_differences_of_the_loss(architecture):
    """Each weight of each head and layer is nudged on its own, in float64."""
    model, readout = tiny_model(architecture), 0.1 * torch.randn(32)
    flows = [Flow(ids, 6, [2, 3], range(3, 7)) for ids in ([1, 9, 8, 7, 30, 31, 32], [1, 9, 8, 7, 40, 41, 42])]
    found = Replay(Engine(model), flows, "resid", 1).saliency(readout)[0]
    model.double()

    @torch.no_grad()
    def loss(place=None, nudge=0.0):
        def factor(layer, weights):
            ones = torch.ones(weights.shape, dtype=torch.float64)
            if place and place[0] == layer:
                ones[0, *place[1:]] += nudge
            return ones

        logit = literal_scaled(model, flows[0].ids, 6, "resid", factor)[1] @ readout.double()
        return torch.nn.functional.softplus(-logit), logit.sigmoid()  # the label is "wrong"

    expected = torch.zeros(4, dtype=torch.float64)
    for query, key in region(flows[0]).nonzero().tolist():
        for place in ((layer, head, query, key) for layer in range(2) for head in range(4)):
            expected[query - 3] += (loss(place, 0.02)[0] - loss(place, -0.02)[0]).abs() / 0.04
    assert_close((1 - loss()[1]) * found.double(), expected, rtol=0.01, atol=1e-4)
    assert expected.min() > 1e-3


def test_a_flow_that_starts_after_the_read_position_changes_nothing():
    model, flow = tiny_model().requires_grad_(False), Flow([1, 5, 6, 7, 8], 2, [1], [3, 4])
    replay = Replay(Engine(model), [flow], "attn", 2)
    hidden, slopes = replay.gradients(torch.zeros(1, 3), torch.ones(1, 1, 32))
    assert_close(hidden[0], Engine(model).read([Trace(flow.ids, [2])], ["attn"])["attn"][2, 0, 0], **CLOSE)
    assert not slopes.any() and not replay.saliency(torch.ones(32))[0].any()


def test_gradients_survive_running_out_of_memory():
    flows, readout = answer_flows(8), torch.randn(32)
    tight = Replay(Engine.of_checked(with_memory_for(10), 4096), flows, "mlp", 2).saliency(readout)
    assert_close(tight, Replay(Engine(tiny_model()), flows, "mlp", 2).saliency(readout), **CLOSE)


@torch.no_grad()
def test_ratings_equal_the_models_own_distribution():
    model, traces = tiny_model("gemma2"), study_like_traces(3)[::3]
    guesses = [[(len(trace.ids) - 2, 7), (len(trace.ids) - 1, 9), (len(trace.ids) - 1, 11)] for trace in traces]
    guesses[1] = []
    ratings = Engine(model, batch_tokens=20).read_and_rate(traces, ["mlp"], guesses)[1]
    model.set_attn_implementation("eager")
    for trace, asked, rating in zip(traces, guesses, ratings, strict=True):
        log_p = model(torch.tensor([trace.ids])).logits[0].log_softmax(-1)
        expected = [
            [log_p[at, token], -(log_p[at].exp() * log_p[at]).sum(), log_p[at].sort().values.diff()[-1]]
            for at, token in asked
        ]
        assert_close(rating, torch.tensor(expected).reshape(-1, 3), **CLOSE)
