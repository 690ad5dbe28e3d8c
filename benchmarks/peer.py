"""The knockout study in nnsight, as an expert would write it.

Batches are sorted by length and end at the probed token; the LM head never runs; only probed positions are
kept; and the pass for layer k stops at layer k.
"""

from collections.abc import Iterator, Sequence

import torch
from nnsight import NNsight
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from anchorprobe.engine.tree import Trace

BATCH_ROWS = 16


@torch.no_grad()
def pass_per_layer(decoder: NNsight, traces: Sequence[Trace]) -> Tensor:
    """[layers, traces, width] at the site mlp."""
    if not any(trace.cut for trace in traces):
        return one_pass(decoder, traces)
    results = _empty(decoder, traces)
    for rows, ids, last, visible in _batches(traces):
        mask = visible[:, None, None, :] & torch.ones(ids.shape[1], ids.shape[1], dtype=torch.bool).tril()
        for k in range(len(decoder.layers)):
            with decoder.trace(input_ids=ids, use_cache=False) as tracer:
                for layer in decoder.layers[: k + 1]:
                    arguments, keywords = layer.self_attn.inputs
                    layer.self_attn.inputs = arguments, keywords | {"attention_mask": mask}
                results[k, rows] = decoder.layers[k].mlp.output[range(len(rows)), last]
                tracer.stop()
    return results


@torch.no_grad()
def one_pass(decoder: NNsight, traces: Sequence[Trace]) -> Tensor:
    """The same, knowing that the cut is an ordinary attention mask and that one pass serves every layer."""
    results = _empty(decoder, traces)
    for rows, ids, last, visible in _batches(traces):
        with decoder.trace(input_ids=ids, attention_mask=visible, use_cache=False):
            for k, layer in enumerate(decoder.layers):
                results[k, rows] = layer.mlp.output[range(len(rows)), last]
    return results


def _empty(decoder: NNsight, traces: Sequence[Trace]) -> Tensor:
    return torch.full((len(decoder.layers), len(traces), decoder.config.hidden_size), torch.nan)


def _batches(traces: Sequence[Trace]) -> Iterator[tuple[list[int], Tensor, list[int], Tensor]]:
    """Row numbers, ids padded on the right, probed positions, and which tokens later ones may see."""
    order = sorted(range(len(traces)), key=lambda row: traces[row].read[0])
    size = min(BATCH_ROWS, max(1, len(order) // 2))  # few rows must not mean much padding
    for start in range(0, len(order), size):
        rows = order[start : start + size]
        last = [traces[row].read[0] for row in rows]
        ids = pad_sequence([torch.tensor(traces[row].ids[: traces[row].read[0] + 1]) for row in rows], batch_first=True)
        visible = torch.ones_like(ids, dtype=torch.bool)
        for slot, row in enumerate(rows):
            visible[slot, list(traces[row].cut)] = False
        yield rows, ids, last, visible
