"""Follows transformers' own `generate` through hooks, and keeps what an `ActivationCache` holds."""

import copy
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from threading import get_ident
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache, PreTrainedModel

from anchorprobe.engine.activation_cache import ActivationCache
from anchorprobe.engine.model.caches import cache_among, cache_keyword
from anchorprobe.engine.model.isolation import is_compiled, isolated, running_model, uncompiled
from anchorprobe.engine.model.sites import add_output, decoder_layers, part_of, recording, site_modules
from anchorprobe.engine.ratings import rate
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


@dataclass
class _Thread:
    """What one thread has run through the model."""

    generations: list[Generation] = field(default_factory=list)
    open: dict[str, list[Tensor]] | None = None  # what the running pass has given so far
    keys: Tensor | None = None


_watching: Counter[int] = Counter()  # how many watchers each thread has open


class Watcher:
    """Keeps the last token's activations at `sites` and `layers` for every pass of the model within `watching`.

    It follows the thread that watches, and any that has no watcher of its own, such as the one that streams an answer.
    It sees nothing of a part that runs under `torch.compile`.
    """

    def __init__(self, model: PreTrainedModel, sites: Sequence[str], layers: Sequence[int] | None = None) -> None:
        self._model, self._sites, self._owner = model, sites, get_ident()
        self._layers = range(len(decoder_layers(model))) if layers is None else layers
        self._threads: dict[int, _Thread] = {}

    @contextmanager
    def watching(self) -> Iterator[None]:
        with ExitStack() as hooks:
            _watching.update([self._owner])
            hooks.callback(_watching.subtract, [self._owner])
            hooks.enter_context(self._model.register_forward_pre_hook(self._begin, with_kwargs=True))
            hooks.enter_context(self._model.register_forward_hook(self._end))
            for site in self._sites:
                for place, layer in enumerate(self._layers):
                    for module in map(uncompiled, site_modules(self._model, site, layer)[0]):
                        hooks.enter_context(module.register_forward_hook(partial(self._keep, site, place)))
            yield

    def under_way(self) -> Generation | None:
        """This thread's latest call of `generate`."""
        thread = self._threads.get(get_ident())
        return thread.generations[-1] if thread and thread.generations else None

    def generation_of(self, output: Tensor) -> Generation | None:
        """The call of `generate` that made the output. None if the model is compiled, and that hid the call."""
        threads = sorted(self._threads.copy().items(), key=lambda pair: pair[0] != self._owner)
        seen = [generation for _, thread in threads for generation in thread.generations[::-1]]
        # A call that was under way when the watching began seems to have a longer prompt.
        if made := [one for one in seen if len(one.hidden) == len(one.fed) and one.made(output)]:
            return min(made, key=lambda generation: generation.length)
        if is_compiled(self._model):
            return None
        if not seen:
            raise AnchorprobeError(
                "Nothing was generated within `watch`. Call `generate` inside the block, with input_ids, on the model "
                "that was given to Detector.load."
            )
        raise AnchorprobeError(
            "This output was not generated token by token within `watch`. Beam search (num_beams), assisted decoding "
            "and a batch that is changed on the way cannot be watched: use greedy decoding or sampling, or give the "
            "responses to `score`."
        )

    def recorded(self, generation: Generation, output: Tensor, wants_last: Callable[[int], bool]) -> ActivationCache:
        """The generation as an `ActivationCache`, with a further step, if possible, for each row that `wants_last`."""
        recorded, steps = ActivationCache(self._sites, bool), output.shape[1] - generation.length
        ratings = generation.ratings[:steps]
        if len(ratings) < steps and generation.logits is not None:
            ratings = [*ratings, rate(generation.logits, output[:, -1].tolist()).cpu()]
        for step, (hidden, rating) in enumerate(zip(generation.hidden, ratings, strict=False)):
            recorded.add([[(row, step)] for row in range(len(output))], hidden, rating)
        rows = list(filter(wants_last, range(len(output))))
        usable = type(generation.cache) is DynamicCache and not generation.cache.offloading
        if rows and usable and generation.mask is not None and generation.cache.get_seq_length() == output.shape[1] - 1:
            recorded.add([[(row, steps)] for row in rows], *self._one_more(generation, output, rows))
        return recorded

    def _one_more(self, generation: Generation, output: Tensor, rows: list[int]) -> tuple[dict[str, Tensor], Tensor]:
        """`generate` never feeds the last token. The user may hold its cache, so a copy of that is extended."""
        assert generation.mask is not None
        cache, tokens = copy.copy(generation.cache), output[rows, -1:]
        cache.layers = list(map(copy.copy, cache.layers))
        cache.batch_select_indices(torch.tensor(rows, device="cpu"))
        mask = torch.nn.functional.pad(generation.mask[rows], (0, output.shape[1] - generation.length), value=1)
        name = cache_keyword(self._model)
        with (
            torch.no_grad(),
            isolated(self._model, self._model.config._attn_implementation) as model,
            recording(model, self._sites, torch.arange(len(rows), device="cpu")) as recorded,
        ):
            positions = mask.sum(1, keepdim=True) - 1
            logits = model(input_ids=tokens, attention_mask=mask, position_ids=positions, **{name: cache}).logits
        hidden = {site: _stacked([found[layer] for layer in self._layers]) for site, found in recorded.items()}
        return hidden, rate(logits[:, -1], tokens[:, 0].tolist()).cpu()

    def _begin(self, model: PreTrainedModel, arguments: tuple[Any, ...], given: dict[str, Any] | None = None) -> None:
        """torch leaves `given` out in a pass that begins while another thread sets or removes this hook."""
        if torch.compiler.is_compiling() or (get_ident() != self._owner and _watching[get_ident()]):
            return
        thread = self._threads.setdefault(get_ident(), _Thread())
        thread.open = None
        if given is None or running_model.get(None) is not None:  # the engine's own pass
            return
        ids, cache = given.get("input_ids", arguments[0] if arguments else None), cache_among(given.values())
        if ids is None:
            return
        past = int(cache.get_seq_length()) if cache is not None else 0
        last = thread.generations[-1] if thread.generations else None
        if (
            last
            and last.logits is not None
            and (len(ids), past + ids.shape[1]) == (len(last.logits), last.length + len(last.fed))
            and (ids.shape[1] == 1 if cache is not None else ids[:, :-1].equal(torch.cat(last.fed, dim=1)))
        ):
            last.ratings.append(rate(last.logits, ids[:, -1].tolist()).cpu())
            last.fed.append(ids[:, -1:].clone())
            last.reordered |= _first_keys(cache) is not thread.keys  # beam search puts new tensors in the cache
        else:
            if last:
                last.cache = None
            mask = given.get("attention_mask")
            flat = mask.clone() if isinstance(mask, Tensor) and mask.ndim == 2 else None
            flat = ids.new_ones(len(ids), past + ids.shape[1]) if mask is None else flat
            thread.generations.append(Generation(past + ids.shape[1], flat, [ids.clone()]))
        thread.open = {site: [] for site in self._sites}

    def _keep(self, site: str, layer: int, module: torch.nn.Module, inputs: Any, output: Any) -> None:
        if not torch.compiler.is_compiling() and (thread := self._threads.get(get_ident())) and thread.open:
            hidden, rows = part_of(site, inputs, output), len(thread.generations[-1].fed[0])
            add_output(thread.open[site], layer, hidden.detach().reshape(rows, -1, hidden.shape[-1])[:, -1].clone())

    def _end(self, model: PreTrainedModel, arguments: Any, output: Any) -> None:
        if torch.compiler.is_compiling() or not (thread := self._threads.get(get_ident())):
            return
        found, thread.open = thread.open, None
        if found and hasattr(output, "logits") and all(len(layers) == len(self._layers) for layers in found.values()):
            generation = thread.generations[-1]
            generation.hidden.append({site: _stacked(layers) for site, layers in found.items()})
            generation.logits, generation.cache = output.logits[:, -1].detach().clone(), cache_among(output.values())
            thread.keys = _first_keys(generation.cache)


def _stacked(layers: list[Tensor]) -> Tensor:
    return torch.stack([layer.to(layers[-1].device) for layer in layers]).cpu()


def _first_keys(cache: Any) -> Tensor | None:
    layers = cache.layers if type(cache) is DynamicCache and not cache.offloading else []
    return next((layer.keys for layer in layers if hasattr(layer, "keys")), None)  # a recurrent layer has none
