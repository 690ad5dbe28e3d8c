"""Cuts in some layers, heads and queries, against the literal procedure."""

import random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tiny import ARCHITECTURES, any_layout, tiny_model
from torch.testing import assert_close

from anchorprobe.activations.traces import trace_of, trace_rows
from anchorprobe.engine.core import Engine
from anchorprobe.engine.flows import Replay, in_replays
from anchorprobe.engine.literal import literal_read, literal_scaled
from anchorprobe.engine.model.sites import decoder_layers
from anchorprobe.engine.trace import Flow, Trace

SITES = ["attn", "mlp", "resid"]
CLOSE = {"atol": 3e-4, "rtol": 1e-4}
IDS = [1, 9, 8, 7, 6, 30, 31, 32, 33, 34, 35, 36]
NARROWINGS = [
    {"layers": [1]},
    {"layers": [1, 2]},
    {"layers": [2], "queries": [9]},
    {"layers": [0, 2], "heads": [1, 2]},
    {"heads": [3]},
    {"heads": {1: [0], 2: [1, 3]}},
    {"queries": [7, 8, 11]},
    {"layers": [1, 2], "heads": [2], "queries": [8, 9, 10]},
]


def assert_literal(model, traces, batch_tokens):
    found = Engine(model, batch_tokens).read(traces, SITES)
    for row, trace in enumerate(traces):
        assert_close(
            {site: values[:, row] for site, values in found.items()}, literal_read(model, trace, SITES), **CLOSE
        )
    return found["resid"][-1]


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_every_kind_of_cut_on_either_side_of_the_softmax(architecture):
    cuts = [Trace(IDS, [9, 11], [6, 7, 8], before, **where) for before in (True, False) for where in NARROWINGS]
    found = assert_literal(tiny_model(architecture), [*cuts, Trace(IDS, [9, 11])], 2048).flatten(1)
    assert torch.pdist(found).min() > 0.01  # no two are alike, so the comparison can fail


MODEL = tiny_model("mistral", sliding_window=6, num_hidden_layers=4)


def some(count):
    return st.none() | st.lists(st.integers(0, count - 1), max_size=3)


@st.composite
def traces(draw):
    ids = IDS[: draw(st.sampled_from([7, 12]))] + draw(st.sampled_from([[], [40, 41]]))
    positions = st.integers(0, len(ids) - 1)
    cut = draw(st.just([2, 4]) | st.lists(positions, max_size=3))
    heads = draw(some(4) | st.dictionaries(st.integers(0, 3), st.lists(st.integers(0, 3), max_size=2), max_size=2))
    read = draw(st.just(len(ids) - 1) | positions)
    return Trace(ids, [read], cut, draw(st.booleans()), draw(some(4)), heads, draw(some(len(ids))))


@given(st.lists(traces(), min_size=1, max_size=12), st.sampled_from([1, 3, 8, 20, 500]))
def test_any_mixture_of_traces_in_any_batches(mixture, batch_tokens):
    found = assert_literal(MODEL, mixture, batch_tokens)
    stored = Engine(MODEL).read(list(map(trace_of, trace_rows(mixture))), ["resid"])["resid"]
    assert_close(stored[-1], found, **CLOSE)
    assert_close(Engine(MODEL, batch_tokens).read(mixture, ["resid"], last_layer=1)["resid"], stored[:2], **CLOSE)


def tokens_by_layer(work):
    counts = {layer.mlp: [] for layer in decoder_layers(MODEL)}
    hooks = [
        mlp.register_forward_pre_hook(any_layout(lambda mlp, given: counts[mlp].append(given[0].shape[1])))
        for mlp in counts
    ]
    work()
    for hook in hooks:
        hook.remove()
    return list(counts.values())


def test_traces_share_the_layers_in_which_they_agree():
    windows = [[1], [2], [3], [1, 2], [1, 2, 3]]
    cuts = [Trace(IDS, [11]), *(Trace(IDS, [11], [5], layers=layers, queries=[9, 10, 11]) for layers in windows)]
    passes = tokens_by_layer(lambda: Engine.of_checked(MODEL).read(cuts, ["mlp"]))
    assert passes == [[12], [12 + 3], [12 + 9], [12 + 15]]


def test_a_long_passage_is_computed_once_and_in_batches():
    draw = random.Random(0)
    passages = [[1, *(draw.randrange(3, 80) for _ in range(200))] for _ in range(2)]
    rows = [[*passage, question, 5, 6] for question in range(10, 40) for passage in passages]
    cuts = [Trace(ids, [203], cut) for ids in rows for cut in ([], [202])]
    passes = tokens_by_layer(lambda: Engine.of_checked(MODEL, batch_tokens=16).read(cuts, ["mlp"]))[0]
    assert max(passes) <= 32 and sum(passes) <= 401 + 60 * 5
    assert_literal(MODEL, cuts[:3] + cuts[-3:], 16)


@pytest.mark.parametrize("where", [{"layers": [4]}, {"layers": [-1]}, {"heads": [4]}, {"heads": {9: [0]}}])
def test_a_layer_or_head_that_the_model_lacks_is_refused(where):
    with pytest.raises(ValueError, match=r"are 0\.\.3, and a trace names"):
        Engine(MODEL).read([Trace(IDS, [11], [5], **where)], ["mlp"])


@pytest.mark.parametrize("renormalise", [True, False])
def test_each_heads_slope_equals_that_of_the_literal_procedure(renormalise):
    flows = [Flow(IDS, 11, [6, 7], range(7, 12)), Flow(IDS[:10], 9, [5], range(6, 10))]
    readout = torch.randn(32, generator=torch.Generator().manual_seed(0))
    for flow, found in zip(flows, Replay(Engine(MODEL), flows, "mlp", 2).by_head(readout, renormalise), strict=True):
        scales, size = torch.ones(4, 4, requires_grad=True), len(flow.ids)
        inside = torch.tensor([[key in flow.keys and key < query for key in range(size)] for query in range(size)])

        def factor(layer, weights, inside=inside, scales=scales):
            scale = torch.where(inside, scales[layer][:, None, None], 1)
            return scale / (scale * weights).sum(-1, keepdim=True) if renormalise else scale

        (literal_scaled(MODEL, flow.ids, flow.read, "mlp", factor)[2] @ readout).backward(inputs=[scales])
        assert_close(found, scales.grad[:3], **CLOSE)


def test_long_prompts_are_replayed_a_few_at_a_time():
    flows = [Flow([row] * 4000, 3999, [3990], [3999]) for row in range(20)]
    engine = Engine(MODEL)
    assert max(4000 * (rows.stop - rows.start - 1) for rows in in_replays(engine, flows, 256)) < engine.replayed_tokens
