"""Follows transformers' own `generate` through hooks, and keeps what a `Trail` holds."""

import copy
import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers import Cache, DynamicCache, PreTrainedModel

from anchorprobe.engine.attention import TREE_ATTENTION
from anchorprobe.engine.ratings import rate
from anchorprobe.engine.sites import site_modules
from anchorprobe.engine.trail import Trail
from anchorprobe.errors import AnchorprobeError


@dataclass
class Generation:
    """One call of `generate`: a pass over the prompts, and then one for each further token."""

    length: int  # of the padded prompts
    mask: Tensor | None  # if it is one of [rows, tokens]
    fed: list[Tensor] = field(default_factory=list)  # [rows, tokens] for each pass
    hidden: list[dict[str, Tensor]] = field(default_factory=list)  # [layers, rows, width] by site, at its last token
    ratings: list[Tensor] = field(default_factory=list)  # [rows, 3], known once the next token is
    logits: Tensor | None = None  # of the last pass
    cache: Any = None
    reordered: bool = False

    def made(self, output: Tensor) -> bool:
        """Whether the tokens that were fed are those of `output`, row by row."""
        fed = torch.cat(self.fed, dim=1).to(output.device)[
            :, : self.fed[0].shape[1] + output.shape[1] - self.length - 1
        ]
        theirs = output[:, self.length - self.fed[0].shape[1] : -1]
        return output.shape[1] > self.length and not self.reordered and fed.equal(theirs)


class Watcher:
    """Keeps the last token's activations at `sites` for every pass of the model within `watching`."""

    def __init__(self, model: PreTrainedModel, sites: Sequence[str]) -> None:
        self._model, self._sites = model, sites
        self._generations: list[Generation] = []
        self._open: dict[str, list[Tensor]] | None = None  # what the running pass has given so far
        self._keys: Tensor | None = None

    @contextmanager
    def watching(self) -> Iterator[None]:
        with ExitStack() as hooks:
            hooks.enter_context(self._model.register_forward_pre_hook(self._begin, with_kwargs=True))
            hooks.enter_context(self._model.register_forward_hook(self._end))
            for site in self._sites:
                for module in site_modules(self._model, site):
                    hooks.enter_context(module.register_forward_hook(partial(self._keep, site)))
            yield

    def generation_of(self, output: Tensor) -> Generation:
        if not self._generations:
            raise AnchorprobeError(
                "Nothing was generated within `watch`. Call `generate` inside the block, with input_ids, on the model "
                "that was given to Detector.load."
            )
        for generation in reversed(self._generations):
            if generation.hidden and generation.made(output):
                return generation
        raise AnchorprobeError(
            "This output was not generated token by token within `watch`. Beam search (num_beams), assisted decoding "
            "and a batch that is changed on the way cannot be watched: use greedy decoding or sampling, or give the "
            "responses to `score`."
        )

    def trail(self, generation: Generation, output: Tensor, wants_last: Callable[[int], bool]) -> Trail:
        """The generation as a trail, with a further step for each row that `wants_last` if the cache allows one."""
        trail, steps = Trail(self._sites, bool), output.shape[1] - generation.length
        ratings = generation.ratings[:steps]
        if len(ratings) < steps and generation.logits is not None:
            ratings = [*ratings, rate(generation.logits, output[:, -1].tolist())]
        for step, (hidden, rating) in enumerate(zip(generation.hidden, ratings, strict=False)):
            trail.add([[(row, step)] for row in range(len(output))], hidden, rating)
        rows = list(filter(wants_last, range(len(output))))
        usable = type(generation.cache) is DynamicCache and not generation.cache.offloading
        if rows and usable and generation.mask is not None and generation.cache.get_seq_length() == output.shape[1] - 1:
            trail.add([[(row, steps)] for row in rows], *self._one_more(generation, output, rows))
        return trail

    def _one_more(self, generation: Generation, output: Tensor, rows: list[int]) -> tuple[dict[str, Tensor], Tensor]:
        """`generate` never feeds the last token. The user may hold its cache, so a copy of that is extended."""
        assert generation.mask is not None
        cache, tokens = copy.copy(generation.cache), output[rows, -1:]
        cache.layers = list(map(copy.copy, cache.layers))
        cache.batch_select_indices(torch.tensor(rows, device="cpu"))
        mask = torch.nn.functional.pad(generation.mask[rows], (0, output.shape[1] - generation.length), value=1)
        inner, kept = Watcher(self._model, self._sites), (self._generations, self._keys)
        self._generations = []  # these hooks may still be on
        try:
            with torch.no_grad(), inner.watching():
                positions = mask.sum(1, keepdim=True) - 1
                name = "cache" if "cache" in inspect.signature(self._model.forward).parameters else "past_key_values"
                self._model(input_ids=tokens, attention_mask=mask, position_ids=positions, **{name: cache})
        finally:
            self._generations, self._keys = kept
        (step,) = inner._generations
        assert step.logits is not None
        return step.hidden[0], rate(step.logits, tokens[:, 0].tolist())

    def _begin(self, model: PreTrainedModel, arguments: tuple[Any, ...], given: dict[str, Any]) -> None:
        ids, cache = given.get("input_ids", arguments[0] if arguments else None), _cache_among(given.values())
        self._open = None
        if ids is None or model.config._attn_implementation == TREE_ATTENTION:  # the engine's own pass
            return
        past = int(cache.get_seq_length()) if cache is not None else 0
        last = self._generations[-1] if self._generations else None
        if (
            last
            and last.logits is not None
            and (len(ids), past + ids.shape[1]) == (len(last.logits), last.length + len(last.fed))
            and (ids.shape[1] == 1 if cache is not None else ids[:, :-1].equal(torch.cat(last.fed, dim=1)))
        ):
            last.ratings.append(rate(last.logits, ids[:, -1].tolist()))
            last.fed.append(ids[:, -1:].clone())
            last.reordered |= _first_keys(cache) is not self._keys  # beam search puts new tensors in the cache
        else:
            if last:
                last.cache = None
            mask = given.get("attention_mask")
            flat = mask.clone() if isinstance(mask, Tensor) and mask.ndim == 2 else None
            flat = ids.new_ones(len(ids), past + ids.shape[1]) if mask is None else flat
            self._generations.append(Generation(past + ids.shape[1], flat, [ids.clone()]))
        self._open = {site: [] for site in self._sites}

    def _keep(self, site: str, module: torch.nn.Module, inputs: Any, output: Any) -> None:
        if self._open is not None:
            hidden, rows = output[0] if isinstance(output, tuple) else output, len(self._generations[-1].fed[0])
            self._open[site].append(hidden.detach().reshape(rows, -1, hidden.shape[-1])[:, -1].clone())

    def _end(self, model: PreTrainedModel, arguments: Any, output: Any) -> None:
        found, self._open = self._open, None
        if found is not None and hasattr(output, "logits"):
            generation = self._generations[-1]
            generation.hidden.append({site: _stacked(layers) for site, layers in found.items()})
            generation.logits, generation.cache = output.logits[:, -1].detach().clone(), _cache_among(output.values())
            self._keys = _first_keys(generation.cache)


def _cache_among(values: Iterable[Any]) -> Cache | None:
    """Its name differs between releases of transformers."""
    return next((value for value in values if isinstance(value, Cache)), None)


def _stacked(layers: list[Tensor]) -> Tensor:
    return torch.stack([layer.to(layers[-1].device) for layer in layers]).cpu()


def _first_keys(cache: Any) -> Tensor | None:
    return cache.layers[0].keys if type(cache) is DynamicCache and not cache.offloading and cache.layers else None
