"""The site heads and `Engine.logits`, where models differ in shape, place or kind."""

import pytest
import torch
from families import GEMMA4, family_model
from test_backends import on_plain
from test_edits import IDS, hooks_for
from test_engine import CLOSE
from test_offload import both
from tiny import tiny_model
from torch.nn.functional import linear
from torch.testing import assert_close

from anchorprobe import AnchorprobeError, Edit, Engine, Trace
from anchorprobe.engine.activation_cache import ActivationCache
from anchorprobe.engine.model.cpu import pack_linear_layers
from anchorprobe.engine.unembedding import log_probabilities

WIDE = torch.randn(64, generator=torch.Generator().manual_seed(0))  # Qwen3's four heads of 16, in a model of width 32


@pytest.mark.parametrize("how", ["tree", "plain", "offloaded", "packed"])
def test_heads_that_are_wider_than_the_model_are_read_beside_other_sites_and_edited(tmp_path, how):
    model, offloaded = both(tmp_path / "both", tiny_model("qwen3"))
    own = offloaded if how == "offloaded" else both(tmp_path / "own", tiny_model("qwen3"))[0]
    if how == "packed":
        pack_linear_layers(own)
    engine = on_plain(own) if how == "plain" else Engine(own, batch_tokens=5)
    edits = [Edit("heads", 1, [7], replace=WIDE, heads=[3]), Edit("heads", 2, remove=WIDE, readout=WIDE**3, heads=[0])]
    traces = [Trace(IDS, [7, 11]), Trace(IDS, [7, 11], edits=edits)]
    found = engine.read(traces, ["attn", "heads", "resid"])
    with torch.no_grad():
        projected = [layer.self_attn.o_proj(one) for layer, one in zip(model.model.layers, found["heads"], strict=True)]
        with hooks_for(model, edits):
            expected = model(torch.tensor([IDS])).logits[0, [7, 11]]
    assert_close(torch.stack(projected), found["attn"], **CLOSE)
    before, after = found["heads"][1, :, 0]
    assert_close(after, torch.cat([before[:48], WIDE[48:]]), **CLOSE)
    assert_close(engine.logits(traces)[1], expected, **CLOSE)

    recorded = ActivationCache(["heads", "mlp"], lambda _: False)
    engine.generate_with_cache([IDS], 2, lambda _: False, recorded)
    last = {site: values[:, 0] for site, values in engine.read([Trace(IDS, [11])], ["heads", "mlp"]).items()}
    assert_close(recorded.hidden([(0, 0)]), last, **CLOSE)
    with pytest.raises(ValueError, match="At heads, the model's width is 64"):
        engine.logits([Trace(IDS, [11], edits=[Edit("heads", 1, add=WIDE[:32])])])


def test_a_heads_part_is_that_of_the_query_head_which_a_cut_names():
    traces = [Trace(IDS, [11]), Trace(IDS, [11], [3, 4], layers=[0], heads=[2])]
    before, after = Engine(tiny_model("qwen3")).read(traces, ["heads"])["heads"][0, :, 0].unflatten(1, (4, 16))
    assert ((before - after).abs().amax(1) > 1e-4).tolist() == [False, False, True, False]


def bypassing():
    """Its attention takes the weight of its output projection, and does not call that module."""

    class Projection(torch.nn.Linear):
        def __call__(self, hidden):
            return linear(hidden, self.weight)

    model = tiny_model()
    model.model.layers[1].self_attn.o_proj = Projection(32, 32).eval()
    return model


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: family_model("Qwen3.5"), "Layer 0 of Qwen3_5ForCausalLM has no attention heads"),
        (lambda: tiny_model("gemma4_text", **GEMMA4 | {"global_head_dim": 32}), "64 or 128 wide"),
        (bypassing, "bypass the module"),
    ],
)
def test_a_model_without_like_heads_in_every_layer_refuses_that_site_alone(make, cause):
    engine = Engine(make())
    assert list(engine.architecture.missing_sites) == ["heads"]
    with pytest.raises(AnchorprobeError, match=cause):
        engine.read([Trace(IDS, [11])], ["heads"])
    with pytest.raises(AnchorprobeError, match=cause):
        engine.logits([Trace(IDS, [11], edits=[Edit("heads", 1, add=WIDE)])])


def test_logits_follow_cuts_and_a_users_hook_and_leave_the_model_whole():
    def hook(module, inputs, output):
        output[:, 9] += WIDE[:32]

    model = tiny_model("gemma2", final_logit_softcapping=2.0)
    engine, mask = Engine(model, batch_tokens=8), torch.tensor([[at not in (3, 4) for at in range(12)]])
    with model.model.layers[0].register_forward_hook(hook), torch.no_grad():
        model.set_attn_implementation("eager")
        expected = model(torch.tensor([IDS]), attention_mask=mask).logits[:, 5:]
        assert_close(engine.logits([Trace(IDS, range(5, 12), [3, 4])]), expected, **CLOSE)
    assert len(model.model.layers) == 3
    with pytest.raises(ValueError, match=r"layers are 0\.\.2, and 3 was asked for"):
        engine.logits([Trace(IDS, [11])], 3)

    traces, tokens = [Trace(IDS, [5, 8, 11])], [7, 9, 30]
    found = log_probabilities(engine, engine.read(traces, ["resid"])["resid"][:, 0], tokens)
    by_layer = torch.cat([engine.logits(traces, layer) for layer in range(3)])
    assert_close(found, by_layer.log_softmax(-1)[:, range(3), tokens], **CLOSE)
