"""Edits against plain forward hooks, on both backends, and the user's own hooks."""

from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial

import pytest
import torch
from families import family_model
from hypothesis import given, settings
from hypothesis import strategies as st
from test_any_cut import MODEL, tokens_by_layer
from test_backends import on_plain
from test_engine import CLOSE, greedy
from tiny import tiny_model
from torch.testing import assert_close

from anchorprobe import AnchorprobeError, Edit, Engine, Trace
from anchorprobe.activations.traces import trace_of, trace_rows
from anchorprobe.engine.literal import literal_read
from anchorprobe.engine.model.sites import SITES

VECTORS = torch.randn(3, 32, generator=torch.Generator().manual_seed(0))
IDS = list(range(10, 22))


@contextmanager
def hooks_for(model, edits):
    """What a user would write."""

    def hook(edit):
        def change(module, inputs, output):
            hidden = (output[0] if isinstance(output, tuple) else output).clone()
            heads = torch.arange(4).repeat_interleave(hidden.shape[2] // 4)
            own = torch.isin(heads, heads if edit.heads is None else torch.tensor(edit.heads))
            positions = range(hidden.shape[1])
            chosen = positions[edit.positions] if isinstance(edit.positions, slice) else edit.positions
            for at in positions if chosen is None else set(chosen) & set(positions):
                if edit.add is not None:
                    hidden[:, at] += edit.add * own
                elif edit.replace is not None:
                    hidden[:, at, own] = edit.replace[own]
                elif own.any():
                    readout = own * (edit.remove if edit.readout is None else edit.readout)
                    hidden[:, at] -= (hidden[:, at] @ readout / (readout @ edit.remove))[:, None] * edit.remove * own
            return (hidden, *output[1:]) if isinstance(output, tuple) else hidden

        return change

    with ExitStack() as stack:
        for edit in edits:
            layer = model.model.layers[edit.layer]
            if edit.site == "heads":
                before = partial(lambda change, module, inputs: change(module, None, inputs), hook(edit))
                stack.enter_context(layer.self_attn.o_proj.register_forward_pre_hook(before))
            else:
                module = {"resid": layer, "mlp": layer.mlp, "attn": layer.self_attn}[edit.site]
                stack.enter_context(module.register_forward_hook(hook(edit)))
        yield


@st.composite
def edited_traces(draw):
    ids = [5, 6, 7, draw(st.sampled_from([8, 9])), 10, 11, 12, 13]
    position = st.integers(0, 7)
    edits = [
        Edit(
            site := draw(st.sampled_from([*SITES, "heads"])),
            draw(st.integers(0, 3)),
            draw(st.sampled_from([None, [2], [5], [2, 6], [7], slice(4, None)])),
            heads=draw(st.sampled_from([None, [], [3], [2, 0]])) if site == "heads" else None,
            **{draw(st.sampled_from(["add", "replace", "remove"])): VECTORS[draw(st.integers(0, 1))]},
        )
        for _ in range(draw(st.integers(0, 2)))
    ]
    edits = (
        draw(st.sampled_from([[], [Edit("resid", 3, [1], add=VECTORS[2])], [Edit("mlp", 0, [2], add=VECTORS[2])]]))
        + edits
    )
    how = draw(st.sampled_from([{}, {}, {}, {"renormalise": False}, {"layers": [2]}, {"queries": [6]}]))
    return Trace(ids, [draw(position), 7], draw(st.sampled_from([[], [], [4], [2, 7]])), edits=edits, **how)


@pytest.fixture(scope="module")
def model():
    return tiny_model("mistral", num_hidden_layers=4)


@pytest.fixture(scope="module", params=["tree", "plain"])
def engine(request, model):
    return Engine(model) if request.param == "tree" else on_plain(model)


@settings(max_examples=30)
@given(st.lists(edited_traces(), min_size=1, max_size=10), st.sampled_from([3, 20, 500, 500]))
def test_any_mixture_of_edits_and_cuts_equals_hooks(engine, traces, batch_tokens):
    engine.batch_tokens = batch_tokens
    found = engine.read(traces, SITES)
    for row, trace in enumerate(traces):
        with hooks_for(engine.model, trace.edits):
            expected = literal_read(engine.model, trace, SITES)
        assert_close({site: values[:, row] for site, values in found.items()}, expected, **CLOSE)
    stored = list(map(trace_of, trace_rows(traces)))
    assert_close(engine.read(stored, SITES), found, **CLOSE)


@settings(max_examples=8)
@given(st.lists(edited_traces(), min_size=1, max_size=4), st.sampled_from([3, 500]))
def test_generation_under_edits_and_cuts_equals_hooks(engine, traces, batch_tokens):
    engine.batch_tokens, model = batch_tokens, engine.model
    *answers, untouched = engine.generate([*traces, IDS], 3, lambda _: False)
    for trace, answer in zip(traces, answers, strict=True):
        for step, token in enumerate(answer):
            longer = replace(trace, ids=[*trace.ids, *answer[:step]], read=[7 + step])
            with hooks_for(model, trace.edits), torch.no_grad():
                last = literal_read(model, longer, ["resid"])["resid"][-1, 0]
                assert token == model.lm_head(model.model.norm(last)).argmax()
    assert untouched == greedy(model, IDS, 3)


def test_an_edit_changes_the_answer_and_an_oblique_one_leaves_nothing_to_read(engine):
    edits = [Edit("resid", 1, add=9 * VECTORS[0])], [Edit("resid", 1, remove=VECTORS[0], readout=VECTORS[1])]
    steered, erased = (Trace(IDS, [11], edits=own) for own in edits)
    assert len(set(map(tuple, engine.generate([steered, IDS], 4, lambda _: False)))) == 2
    before, after = engine.read([Trace(IDS, [11]), erased], ["resid"])["resid"][1, :, 0]
    assert abs(after @ VECTORS[1]) < 1e-3 < abs(before @ VECTORS[1])
    assert torch.cosine_similarity(before - after, VECTORS[0], 0).abs() > 0.9999


@pytest.mark.parametrize("name", ["Qwen3.5", "gpt-oss", "Gemma 4 with experts", "Granite 4"])
def test_edits_act_on_the_whole_site_in_other_families(name):
    engine = Engine(family_model(name))
    traces = [Trace(IDS, [7, 11], edits=edits) for edits in ([], [Edit("mlp", 1, [7], replace=VECTORS[0])])]
    found = engine.read(traces, ["mlp"])["mlp"]
    assert_close(found[1, 1, 0], VECTORS[0], **CLOSE)
    assert_close(found[0, 0], found[0, 1], **CLOSE)
    assert (found[2, 0, 0] - found[2, 1, 0]).abs().max() > 0.01


def test_edited_traces_share_all_work_before_they_differ():
    traces = [Trace(IDS, [11], edits=[Edit("resid", layer, [9], add=VECTORS[0])]) for layer in (1, 3)]
    passes = tokens_by_layer(lambda: Engine.of_checked(MODEL).read([*traces, Trace(IDS, [11])], ["mlp"]))
    assert passes == [[12], [12 + 3], [12 + 3], [12 + 6]]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Edit("resid", 4, add=VECTORS[0]), "layers are 0..3, and an edit names 4"),
        (lambda: Edit("resid", -1, add=VECTORS[0]), "an edit names -1"),
        (lambda: Edit("resid", 1, add=VECTORS[0, :5]), "width is 32"),
        (lambda: Edit("resid", 1, add=VECTORS), r"has the shape \[3, 32\]"),
        (lambda: Edit("resid", 1, add=VECTORS[0] / 0), "finite vector"),
        (lambda: Edit("resid", 1, [12], add=VECTORS[0]), "positions are 0..11"),
        (lambda: Edit("resid", 1, 7, add=VECTORS[0]), r"as in \[7\]"),
        (lambda: Edit("resid", 1, remove=[0.0] * 32), "that is zero"),
        (lambda: Edit("resid", 1), "exactly one"),
        (lambda: Edit("logits", 1, add=VECTORS[0]), "attn, mlp, resid or heads"),
        (lambda: Edit("attn", 1, add=VECTORS[0], heads=[1]), "Edit the site heads"),
        (lambda: Edit("heads", 1, add=VECTORS[0], heads=[4]), "heads are 0..3, and an edit names 4"),
        (lambda: Edit("heads", 1, add=VECTORS[0], heads=[-1]), "an edit names -1"),
        (lambda: Edit("heads", 1, add=VECTORS[0], heads=3), r"as in \[5\]"),
        (lambda: Edit("heads", 1, add=VECTORS[0], heads=[0, 1, 1, 0]), "is a mask"),
        (lambda: Edit("heads", 1, add=VECTORS[0, :8], heads=[1]), "width is 32"),
        (lambda: Edit("heads", 1, remove=[1.0] * 8 + [0.0] * 24, heads=[1]), "zero in its heads"),
    ],
)
def test_a_wrong_edit_is_refused(model, make, cause):
    with pytest.raises(ValueError, match=cause):
        Engine.of_checked(model).generate([Trace(IDS, [11], edits=[make()])], 1, lambda _: False)


def test_an_edit_is_a_value():
    vector = VECTORS[0].clone()
    edit = Edit("mlp", 1, [3, 2], add=vector)
    vector += 1
    assert {edit} == {Edit("mlp", 1, (2, 3), add=VECTORS[0].tolist())} != {Edit("mlp", 1, [2, 3], add=vector)}


def test_a_users_hook_sees_whole_sequences():
    def hook(module, inputs, output):
        output[:, [2, -1]] += VECTORS[0]

    model = tiny_model()
    engine, traces = Engine(model), [Trace(IDS, [5, 11]), Trace(IDS[:8], [1, 7], [4]), Trace(IDS[::-1], [0, 1])]
    with model.model.layers[1].register_forward_hook(hook):
        assert engine.backend == "plain" and not Engine(model).architecture.missing_sites
        found = engine.read(traces, ["resid"])["resid"]
        for row, trace in enumerate(traces):
            assert_close(found[:, row], literal_read(model, trace, ["resid"])["resid"], **CLOSE)
    model(torch.tensor([IDS]), output_hidden_states=True)  # for which transformers leaves hooks of its own
    assert engine.backend == "tree" and not torch.allclose(engine.read(traces, ["resid"])["resid"], found, atol=0.1)
    model.model.layers[2].mlp.register_forward_hook(lambda _, __, output: output + output[:, 30])
    with pytest.raises(AnchorprobeError, match=r"hook on model.layers.2.mlp fails on the self-check"):
        Engine(model)
    hybrid = family_model("LFM2")
    hybrid.model.layers[1].register_forward_hook(hook)
    with pytest.raises(AnchorprobeError, match=r"hook on model.layers.1\."):
        Engine(hybrid)
