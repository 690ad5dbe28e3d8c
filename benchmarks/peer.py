"""The knockout study in nnsight, as an expert would write it.

The prompt's shared beginning is computed once and cached; batches are sorted by length and end at the probed token; the
LM head never runs; only probed positions are kept; and the pass for layer k stops at layer k.
"""

from collections import defaultdict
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

    @torch.no_grad()
    def patched(self, sweeps: Sequence[Sequence[Trace]], last_layer: int, by_layer: bool) -> Tensor:
        """[traces, width] at the site mlp in `last_layer`. A sweep's traces have one sequence and one patch each.

        A batch has the patches of one position, or of one layer. It begins at the first position that it patches, and
        after the first layer.
        """
        decoder, results = self._decoder, []
        for traces in sweeps:
            ids, edits = torch.tensor([traces[0].ids[: traces[0].read[0] + 1]]), [trace.edits[0] for trace in traces]
            whole = decoder._module(input_ids=ids, use_cache=True, output_hidden_states=True)
            found, batches = torch.empty(len(traces), decoder.config.hidden_size), defaultdict(list)
            for row, edit in enumerate(edits):
                batches[edit.layer if by_layer else edit.first].append(row)
            for rows in batches.values():
                own = [edits[row] for row in rows]
                start, lowest = min(edit.first for edit in own), min(edit.layer for edit in own)
                cache = DynamicCache()
                for layer, kept in enumerate(whole.past_key_values.layers[: last_layer + 1]):
                    cache.update(
                        *(one[:, :, :start].expand(len(rows), -1, -1, -1) for one in (kept.keys, kept.values)), layer
                    )
                stream = whole.hidden_states[lowest + 1][:, start:].repeat(len(rows), 1, 1)
                with decoder.trace(input_ids=ids[:, start:].expand(len(rows), -1), past_key_values=cache) as tracer:
                    for k, layer in enumerate(decoder.layers[:last_layer]):
                        if k <= lowest:
                            layer.skip(stream)
                        for slot, edit in enumerate(own):
                            if edit.layer == k:
                                (stream if k == lowest else layer.output)[slot, edit.first - start] = edit.replace
                    found[rows] = decoder.layers[last_layer].mlp.output[:, -1]
                    tracer.stop()
            results.append(found)
        return torch.cat(results)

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
