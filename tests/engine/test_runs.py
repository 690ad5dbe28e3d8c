"""Long unbranched runs, and the last layer's unread tokens, against the literal reference."""

from contextlib import ExitStack

import pytest
import torch
from tiny import tiny_model
from torch.testing import assert_close

from anchorprobe import Edit, Engine, Trace
from anchorprobe.engine.literal import literal_read
from anchorprobe.engine.model.sites import site_modules
from anchorprobe.engine.runs import Runs

SITES = ["attn", "mlp", "resid", "heads"]


@pytest.mark.parametrize("architecture", ["llama", "qwen2", "gpt2", "qwen3_moe"])
@pytest.mark.parametrize(("batch_tokens", "last_layer"), [(100, -1), (2048, -1), (2048, 1)])
def test_long_sequences_are_read_as_one_by_one(architecture, batch_tokens, last_layer, monkeypatch):
    model, calls, attend = tiny_model(architecture), [], Runs.attend
    monkeypatch.setattr(Runs, "attend", lambda *given: calls.append(1) or attend(*given))
    ids = torch.randint(3, 80, (330,)).tolist()
    edits = [[Edit("mlp", layer, [40, 310], add=torch.randn(32))] for layer in (1, 2)]
    traces = [
        Trace(ids, [100, 329]),
        Trace(ids, [150, 200], cut=range(20, 60)),
        Trace([*ids[:130], *ids[:110]], [191, 239]),
        *(Trace(ids, [192, 310], edits=own) for own in edits),
    ]
    found = Engine(model, batch_tokens).read(traces, SITES, last_layer)
    assert calls
    for row, trace in enumerate(traces):
        with ExitStack() as hooks:
            for edit in trace.edits:
                shift = torch.zeros(330, 32).index_put_((torch.tensor(edit.positions),), edit.add)
                module = site_modules(model, "mlp", edit.layer)[0][0]
                hooks.enter_context(module.register_forward_hook(lambda _, __, output, shift=shift: output + shift))
            literal = literal_read(model, trace, SITES)
        for site, expected in literal.items():
            assert_close(found[site][:, row], expected[: len(found[site])], atol=1e-3, rtol=1e-3)
