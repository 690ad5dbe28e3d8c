"""The knockout study in nnsight, as an expert would write it.

The prompt's shared beginning is computed once and cached; batches are sorted by length and end at the probed token; the
LM head never runs; only probed positions are kept; and the pass for layer k stops at layer k.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from nnsight import NNsight
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import DynamicCache, PreTrainedModel

from anchorprobe.engine.trace import Trace

BATCH_ROWS, WINDOW_ROWS = 16, 64


class Peer:
    """`prefix` is the tokens that all traces begin with. Its keys and values are computed here, outside any timing."""

    @torch.no_grad()
    def __init__(self, decoder: PreTrainedModel, prefix: list[int]) -> None:
        cache = decoder(input_ids=torch.tensor([prefix]), use_cache=True).past_key_values.layers if prefix else []
        self._cached, self._start = [(layer.keys, layer.values) for layer in cache], len(prefix)
        self._decoder = NNsight(decoder)

    @torch.no_grad()
    def pass_per_layer(self, traces: Sequence[Trace]) -> Tensor:
        """[layers, traces, width] at the site mlp."""
        if not any(trace.cut for trace in traces):
            return self.one_pass(traces)
        decoder, results = self._decoder, self._empty(traces)
        for rows, ids, last, visible in self._batches(traces):
            causal = torch.ones(ids.shape[1], visible.shape[1], dtype=torch.bool).tril(self._start)
            mask = visible[:, None, None, :] & causal
            for k in range(len(decoder.layers)):
                with decoder.trace(**self._inputs(ids)) as tracer:
                    for layer in decoder.layers[: k + 1]:
                        arguments, keywords = layer.self_attn.inputs
                        layer.self_attn.inputs = arguments, keywords | {"attention_mask": mask}
                    results[k, rows] = decoder.layers[k].mlp.output[range(len(rows)), last]
                    tracer.stop()
        return results

    @torch.no_grad()
    def one_pass(self, traces: Sequence[Trace]) -> Tensor:
        """The same, knowing that the cut is an ordinary attention mask and that one pass serves every layer."""
        decoder, results = self._decoder, self._empty(traces)
        for rows, ids, last, visible in self._batches(traces):
            with decoder.trace(**self._inputs(ids), attention_mask=visible):
                for k, layer in enumerate(decoder.layers):
                    results[k, rows] = layer.mlp.output[range(len(rows)), last]
        return results

    @torch.no_grad()
    def in_some_layers(self, traces: Sequence[Trace], last_layer: int) -> Tensor:
        """[traces, width] at the site mlp in `last_layer`, for cuts with `layers` and `queries`.

        A batch holds many cuts of one sample, each with its own mask in each layer, so it has little padding.
        """
        decoder, results = self._decoder, self._empty(traces)[0]
        for rows, ids, last, visible in self._batches(traces, WINDOW_ROWS):
            causal = torch.ones(ids.shape[1], visible.shape[1], dtype=torch.bool).tril(self._start)
            cut, holds = (
                causal.repeat(len(rows), 1, 1, 1),
                torch.zeros(last_layer + 1, len(rows), 1, 1, 1, dtype=torch.bool),
            )
            for slot, trace in enumerate(traces[row] for row in rows):
                holds[list(trace.layers or ()), slot] = True
                for query in trace.blind:
                    cut[slot, 0, query - self._start, [key for key in trace.cut if key < query]] = False
            with decoder.trace(**self._inputs(ids, last_layer)) as tracer:
                for layer, here in zip(decoder.layers, holds, strict=False):
                    arguments, keywords = layer.self_attn.inputs
                    layer.self_attn.inputs = arguments, keywords | {"attention_mask": torch.where(here, cut, causal)}
                results[rows] = decoder.layers[last_layer].mlp.output[range(len(rows)), last]
                tracer.stop()
        return results

    def _inputs(self, ids: Tensor, last_layer: int | None = None) -> dict[str, Any]:
        cache = DynamicCache()
        for layer, pair in enumerate(self._cached[: None if last_layer is None else last_layer + 1]):
            cache.update(*(part.expand(len(ids), -1, -1, -1) for part in pair), layer)
        return {"input_ids": ids, "past_key_values": cache}

    def _empty(self, traces: Sequence[Trace]) -> Tensor:
        return torch.full((len(self._decoder.layers), len(traces), self._decoder.config.hidden_size), torch.nan)

    def _batches(
        self, traces: Sequence[Trace], most: int = BATCH_ROWS
    ) -> Iterator[tuple[list[int], Tensor, list[int], Tensor]]:
        """Row numbers, ids after the prefix padded on the right, probed positions, and what later tokens may see."""
        order = sorted(range(len(traces)), key=lambda row: traces[row].read[0])
        size = min(most, max(1, len(order) // 2))  # few rows must not mean much padding
        for start in range(0, len(order), size):
            rows = order[start : start + size]
            own = [torch.tensor(traces[row].ids[self._start : traces[row].read[0] + 1]) for row in rows]
            ids = pad_sequence(own, batch_first=True)
            visible = torch.ones(len(rows), self._start + ids.shape[1], dtype=torch.bool)
            for slot, row in enumerate(rows):
                visible[slot, list(traces[row].cut)] = False
            yield rows, ids, [len(tokens) - 1 for tokens in own], visible
