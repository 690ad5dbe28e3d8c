"""The plain ways: transformers with hooks, as someone who knows it well would write them."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import DynamicCache, PreTrainedModel

from anchorprobe import Trace
from anchorprobe.engine.model.caches import cache_among, cache_keyword
from anchorprobe.engine.model.sites import part_of, site_modules
from anchorprobe.engine.trace import shared_prefix
from anchorprobe.runtime.shards import in_blocks

BATCH_ROWS = 32


def read(model: PreTrainedModel, traces: Sequence[Trace], site: str) -> list[Tensor]:
    """[layers, read positions, width] for each trace, which may have the default cut and edits that add."""
    return _passes(model, traces, site)[0]


def last_states(model: PreTrainedModel, traces: Sequence[Trace]) -> list[Tensor]:
    """[read positions, width] for each trace, after the final norm."""
    return _passes(model, traces, "resid")[1]


@torch.no_grad()
def _passes(model: PreTrainedModel, traces: Sequence[Trace], site: str) -> tuple[list[Tensor], list[Tensor]]:
    """What all traces begin with is cached, batches are sorted by length, and the LM head does not run."""
    prefix = shared_prefix(traces) if len(traces) > 1 else []
    start, hidden, last = len(prefix), {}, {}
    cached = cache_among(model.base_model(torch.tensor([prefix]), use_cache=True).values()).layers if prefix else []
    for rows in in_blocks(sorted(range(len(traces)), key=lambda row: max(traces[row].read)), BATCH_ROWS):
        own, cache, kept = [traces[row] for row in rows], DynamicCache(), list[Tensor]()
        ids = pad_sequence([torch.tensor(one.ids[start : max(one.read) + 1]) for one in own], batch_first=True)
        mask = torch.ones(len(own), start + ids.shape[1], dtype=torch.long)
        for slot, trace in enumerate(own):
            mask[slot, list(trace.cut)] = 0
        for number, layer in enumerate(cached):
            cache.update(*(one.expand(len(own), -1, -1, -1) for one in (layer.keys, layer.values)), number)
        places = tuple(torch.tensor([(slot, at - start) for slot, one in enumerate(own) for at in one.read]).T)
        with _adding(model, own), _keeping(model, site, places, kept):
            given = {cache_keyword(model): cache} if prefix else {"use_cache": False}
            states = model.base_model(ids, attention_mask=mask, **given)[0][places]
        sizes = [len(one.read) for one in own]
        hidden.update(zip(rows, torch.stack(kept).split(sizes, dim=1), strict=True))
        last.update(zip(rows, states.split(sizes), strict=True))
    return [hidden[row] for row in range(len(traces))], [last[row] for row in range(len(traces))]


@torch.no_grad()
def rated(model: PreTrainedModel, traces: Sequence[Trace], layers: Sequence[int]) -> list[tuple[Tensor, Tensor]]:
    """For each trace that reads from its prompt's last token on: those layers' stream, and the tokens' ratings."""
    found = []
    for trace, hidden, last in zip(traces, *_passes(model, traces, "resid"), strict=True):
        log_p = model.lm_head(last[:-1]).log_softmax(-1)
        chosen, top = log_p[range(len(log_p)), trace.ids[trace.read[1] :]], log_p.topk(2).values
        ratings = torch.stack([chosen, -(log_p.exp() * log_p).sum(-1), top[:, 0] - top[:, 1]], dim=1)
        found.append((hidden[list(layers), 1:].transpose(0, 1), ratings))
    return found


def generate(
    model: PreTrainedModel, traces: Sequence[Trace], budget: int, ends: Sequence[int], batch_rows: int = BATCH_ROWS
) -> list[list[int]]:
    """`generate` in batches that are padded on the left. Hooks make the default cut, and edits that add."""
    answers = []
    options = {"max_new_tokens": budget, "do_sample": False, "eos_token_id": list(ends) or [-1], "pad_token_id": 0}
    for batch in in_blocks(list(traces), batch_rows):
        width = max(len(one.ids) for one in batch)
        ids = torch.tensor([[0] * (width - len(one.ids)) + list(one.ids) for one in batch])
        mask = torch.tensor([[0] * (width - len(one.ids)) + [1] * len(one.ids) for one in batch])
        with _adding(model, batch), _masking(model, batch, width):
            answers += model.generate(ids, attention_mask=mask, **options)[:, width:].tolist()
    return [own[: next((at + 1 for at, token in enumerate(own) if token in ends), None)] for own in answers]


@contextmanager
def _keeping(model: PreTrainedModel, site: str, places: tuple[Tensor, ...], kept: list[Tensor]) -> Iterator[None]:
    with ExitStack() as hooks:
        for (module,) in site_modules(model, site):
            hooks.enter_context(module.register_forward_hook(lambda _, *own: kept.append(part_of(site, *own)[places])))
        yield


@contextmanager
def _adding(model: PreTrainedModel, traces: Sequence[Trace]) -> Iterator[None]:
    """Each edit adds to a layer's output at all of its row's positions."""
    shifts: dict[int, Tensor] = {}
    for row, trace in enumerate(traces):
        for edit in trace.edits:
            shifts.setdefault(edit.layer, torch.zeros(len(traces), 1, edit.width))[row] += edit.add
    with ExitStack() as hooks:
        for layer, shift in shifts.items():
            hooks.enter_context(model.model.layers[layer].register_forward_hook(lambda *own, by=shift: own[2] + by))
        yield


@contextmanager
def _masking(model: PreTrainedModel, traces: Sequence[Trace], width: int) -> Iterator[None]:
    """A hook, since `generate` would count the positions from a mask that it is given."""
    cut = [(row, width - len(one.ids) + at) for row, one in enumerate(traces) for at in one.cut]

    def mask(module: Any, given: Any, named: dict[str, Any]) -> None:
        seen = named.get("attention_mask")
        seen = torch.ones(1, int(named["position_ids"].max()) + 1, dtype=torch.long) if seen is None else seen
        named["attention_mask"] = seen.index_put(tuple(torch.tensor(cut).T), torch.tensor(0))

    with ExitStack() as hooks:
        if cut:
            hooks.enter_context(model.register_forward_pre_hook(mask, with_kwargs=True))
        yield
