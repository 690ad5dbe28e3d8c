"""Everything that the engine computes, and the same by the literal procedure.

Each result is [groups, values]. A group is a layer where the quantity has layers, so that no layer hides behind others.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from anchorprobe.engine.core import Engine
from anchorprobe.engine.edit import Edit
from anchorprobe.engine.flows import Replay
from anchorprobe.engine.literal import literal_read, literal_scaled
from anchorprobe.engine.model.arithmetic import plain_arithmetic
from anchorprobe.engine.model.isolation import using_attention
from anchorprobe.engine.trace import Flow, Trace
from benchmarks.gpu.samples import EXAMPLE_TOKENS, Sample

SITE, NEW_TOKENS = "mlp", 8
UNTOUCHED, BEFORE, AFTER, EDITED = "untouched", "cut before the softmax", "cut after the softmax", "edited"
Results = dict[str, Tensor]


def by_engine(engine: Engine, samples: Sequence[Sample]) -> Results:
    layers, readout = engine.layers, _readout(engine.model)
    untouched, cut = ([sample.traces[condition] for sample in samples] for condition in (0, 1))
    together = engine.read(untouched + cut, [SITE])[SITE]
    after = engine.read([replace(trace, renormalise=False) for trace in cut], [SITE])[SITE]
    edited = [replace(one.traces[0], edits=_edits(one, engine.width)) for one in samples]
    guesses = [list(enumerate(sample.ids[EXAMPLE_TOKENS + 1 :], EXAMPLE_TOKENS)) for sample in samples]
    ratings = engine.read_and_rate([Trace(sample.ids, [EXAMPLE_TOKENS]) for sample in samples], [], guesses)[1]
    replay = Replay(engine, [sample.flow for sample in samples], SITE, layers - 1)
    slopes = replay.gradients(torch.ones(len(samples), layers), readout.expand(1, len(samples), -1))[1]
    return {
        UNTOUCHED: together[:, : len(samples)].flatten(1),
        BEFORE: together[:, len(samples) :].flatten(1),
        AFTER: after.flatten(1),
        EDITED: engine.read(untouched + edited, [SITE])[SITE][:, len(samples) :].flatten(1),
        "log-probabilities": torch.cat(ratings)[None, :, 0],
        "reweighting gradients": slopes.flatten(1),
        "saliency": torch.cat(replay.saliency(readout))[None],
    }


def literally(model: PreTrainedModel, samples: Sequence[Sample]) -> Results:
    each = [_literally(model, sample) for sample in samples]
    return {name: torch.cat([results[name] for results in each], dim=1) for name in each[0]}


def generation_shortfall(engine: Engine, model: PreTrainedModel, samples: Sequence[Sample]) -> float:
    """How far the worst generated token is below the model's own best one, in standard deviations of the logits.

    Equal tokens are too much to ask: among so many random logits, rounding decides near ties.
    """
    prompts = [sample.prompt for sample in samples]
    shortfalls = []
    for prompt, answer in zip(prompts, engine.generate(prompts, NEW_TOKENS, lambda _: False), strict=True):
        logits = _logits(model, prompt + answer)[len(prompt) - 1 : -1]
        shortfalls.append((logits.amax(-1) - logits[range(NEW_TOKENS), answer]) / logits.std(-1))
    return torch.cat(shortfalls).max().item()


def _literally(model: PreTrainedModel, sample: Sample) -> Results:
    flow, region = sample.flow, _region(sample.flow)
    untouched, cut = (literal_read(model, trace, [SITE])[SITE][:, 0] for trace in sample.traces[:2])
    log_p = _logits(model, sample.ids)[EXAMPLE_TOKENS:-1].log_softmax(-1)
    shape = model.config.num_hidden_layers, model.config.num_attention_heads, *region.shape
    factors = torch.ones(shape, requires_grad=True)  # one for each attention weight
    with plain_arithmetic(model):
        hidden = literal_scaled(model, flow.ids, flow.read, SITE, lambda layer, _: factors[layer])[-1]
        slopes = torch.autograd.grad(hidden.float() @ _readout(model), factors)[0] * region
    return {
        UNTOUCHED: untouched,
        BEFORE: cut,
        AFTER: literal_scaled(model, flow.ids, flow.read, SITE, lambda *_: ~region),
        EDITED: _literally_edited(model, sample),
        "log-probabilities": log_p[range(len(log_p)), sample.ids[EXAMPLE_TOKENS + 1 :]][None],
        "reweighting gradients": slopes.sum((1, 2, 3))[None],
        "saliency": slopes.abs().sum((0, 1, 3))[None, flow.fork :],
    }


def _edits(sample: Sample, width: int) -> list[Edit]:
    """One of each kind, at each site. None acts on the shared examples."""
    vectors = torch.randn(3, width, generator=torch.Generator().manual_seed(1))
    return [
        Edit("resid", 0, sample.key_words, add=vectors[0]),
        Edit("attn", 1, [len(sample.ids) - 1], replace=vectors[1]),
        Edit("mlp", 1, range(EXAMPLE_TOKENS, len(sample.ids)), remove=vectors[2]),
    ]


def _literally_edited(model: PreTrainedModel, sample: Sample) -> Tensor:
    """Each edit is a forward hook, which uses none of the engine's arithmetic."""

    def change(edit: Edit, module: nn.Module, inputs: Any, output: Any) -> None:
        hidden, at = (output[0] if isinstance(output, tuple) else output)[0], list(edit.positions)
        rows = hidden[at].float().cpu()
        if edit.remove is not None:
            rows -= torch.outer(rows @ edit.remove, edit.remove) / edit.remove.square().sum()
        else:
            rows[:] = edit.replace if edit.add is None else rows + edit.add
        hidden[at] = rows.to(hidden)

    with ExitStack() as hooks:
        for edit in _edits(sample, model.config.hidden_size):
            layer = model.model.layers[edit.layer]
            module = {"resid": layer, "attn": layer.self_attn, "mlp": layer.mlp}[edit.site]
            hooks.enter_context(module.register_forward_hook(partial(change, edit)))
        return literal_read(model, sample.traces[0], [SITE])[SITE][:, 0]


def _region(flow: Flow) -> Tensor:
    """[queries, keys]: the attention weights that belong to the flow."""
    positions = range(len(flow.ids))
    return torch.tensor([[q in flow.queries and k in flow.keys and k < q for k in positions] for q in positions])


def _readout(model: PreTrainedModel) -> Tensor:
    return torch.randn(model.config.hidden_size, generator=torch.Generator().manual_seed(0))


def _logits(model: PreTrainedModel, ids: list[int]) -> Tensor:
    with torch.no_grad(), plain_arithmetic(model), using_attention(model, "eager"):
        return model(torch.tensor([ids], device=model.device), use_cache=False).logits[0].float().cpu()
