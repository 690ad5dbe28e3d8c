"""Runs a model on the nodes of a token tree, within the memory that there is. `Engine` and `Replay` build on it."""

import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from contextvars import ContextVar
from functools import cache
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers import Cache, PreTrainedModel

from anchorprobe.engine import plain
from anchorprobe.engine.attention import TREE_ATTENTION, ForwardContext, KeyValues, Reweight, running
from anchorprobe.engine.edit import Change, editing
from anchorprobe.engine.layer_sharing import joined_nodes, joining
from anchorprobe.engine.model.architecture import Architecture, inspect_model
from anchorprobe.engine.model.caches import cache_among, cache_keyword
from anchorprobe.engine.model.devices import input_device
from anchorprobe.engine.model.hooks import user_hook
from anchorprobe.engine.model.isolation import isolated, running_model, uncompiled
from anchorprobe.engine.model.mapped import require_own_weights
from anchorprobe.engine.model.offload import room_of
from anchorprobe.engine.model.sites import decoder_layers, only_rows, recording, site_modules
from anchorprobe.engine.sizes import sizes_for
from anchorprobe.engine.trace import Trace, shared_prefix
from anchorprobe.engine.tree import TokenTree
from anchorprobe.errors import AnchorprobeError
from anchorprobe.runtime.device_memory import empty_device_caches, is_out_of_memory, limit_mps_growth

log = logging.getLogger(__name__)
T = TypeVar("T")
Changes = dict[tuple[str, int], dict[tuple[int, Change], list[int]]]

# How many nodes share one set of gathered keys. Neighbours in a prompt share most of their keys, and rows that are
# being decoded share only the prefix.
PROMPT_TILE, DECODE_TILE = 16, 4

checked: WeakKeyDictionary[PreTrainedModel, Architecture] = WeakKeyDictionary()  # what the self-check found of each
_hooked: ContextVar[str] = ContextVar("hooked")  # what `user_hook` found when the running call began
_places: ContextVar[Tensor] = ContextVar("places")  # of a plain pass's nodes in its batch


class _DeepEnoughError(Exception):
    """Leaves a forward pass after the last layer that is wanted."""


def _leave(*hook_arguments: Any) -> None:
    raise _DeepEnoughError


def _changes(
    tree: TokenTree, start: int, stop: int, places: list[NDArray[np.int64]] | None, nodes: NDArray[np.int64] | None
) -> Changes:
    """For each site and layer that a pass edits, what `editing` takes. `nodes` are those of a padded batch's rows."""
    found: Changes = defaultdict(lambda: defaultdict(list))

    @cache
    def joined(layer: int) -> list[int]:
        return joined_nodes(places[layer]).tolist() if places else []

    for row, node in enumerate(range(start, stop) if nodes is None else nodes.tolist()) if tree.changes else ():
        for turn, change in enumerate(tree.changes.get(node, ())):
            place = int(places[change.layer][row]) if places else row
            if not places or joined(change.layer)[place] == row:  # or else its original has the same edit
                found[change.site, change.layer][turn, change].append(place)
    return found


class Runner:
    """Holds a model and a batch size.

    Call `start`, `forward`, `step` and `recording` only from the work that is given to `within_memory`.
    """

    def __init__(self, model: PreTrainedModel, batch_tokens: int | None = None) -> None:
        if model.training:
            raise AnchorprobeError("The model is in training mode, where dropout is random. Call model.eval().")
        self.model = model = uncompiled(model)
        self.room = room_of(model)
        self._sizes = sizes_for(model, self.room)
        self.batch_tokens = batch_tokens or self._sizes.batch_tokens
        self.architecture = checked.get(model) or inspect_model(model)
        self.layers = len(decoder_layers(model))
        config = model.config.get_text_config()
        self.heads, self.width = config.num_attention_heads, config.hidden_size
        windows = [getattr(config, name, None) for name in ("sliding_window", "attention_chunk_size")]
        self._window = min(filter(None, windows), default=None)

    @property
    def held_tokens(self) -> int:
        """Of how many tokens the keys and values may be held while generating. It shrinks with `batch_tokens`."""
        return self._scaled(self._sizes.held_tokens)

    @property
    def replayed_tokens(self) -> int:
        """The same for a `Replay`."""
        return self._sizes.replayed_tokens

    @property
    def gradient_tokens(self) -> int:
        """The tokens in a pass that keeps every layer's activations for its gradients."""
        return self._scaled(self._sizes.gradient_tokens)

    def _scaled(self, tokens: int) -> int:
        share = self.batch_tokens / self._sizes.batch_tokens
        return int(tokens * (min(1, share) if self.room else share))

    @property
    def is_plain(self) -> bool:
        """Whether passes go through the plain backend. Each is then one padded batch."""
        return bool(self.architecture.why_plain or self.hooked)

    @property
    def hooked(self) -> str:
        """A module on which the user has a hook, if there is one."""
        return user_hook(self.model) if (known := _hooked.get(None)) is None else known

    def start(self, traces: Sequence[Trace]) -> tuple[TokenTree, KeyValues]:
        """Return a new tree with the tokens that all `traces` begin with, and the KV cache of those tokens."""
        tree, memory = TokenTree(), KeyValues()
        if not self.is_plain and (prefix := shared_prefix(traces)):
            tree.add(Trace(prefix, [len(prefix) - 1]))
            for start in range(0, len(tree), self.batch_tokens):
                self.forward(tree, memory, start, min(start + self.batch_tokens, len(tree)))
        return tree, memory

    def recording(
        self, sites: Sequence[str], rows: Tensor | list[Tensor]
    ) -> AbstractContextManager[dict[str, list[Tensor]]]:
        """`sites.recording`, for the passes of `forward`."""
        self.architecture.require_sites(sites)
        if self.is_plain and isinstance(rows, Tensor):
            return recording(running_model.get(), sites, cache(lambda: _places.get()[rows.cpu()].to(rows.device)))
        return recording(running_model.get(), sites, rows)

    def forward(
        self,
        tree: TokenTree,
        memory: KeyValues,
        start: int,
        stop: int,
        decoding: bool = False,
        logits_at: Sequence[int] = (),
        last_layer: int = -1,
        reweight: Reweight | None = None,
        places: list[NDArray[np.int64]] | None = None,
        length: int = 0,
        wanted: Sequence[int] | None = None,
    ) -> Tensor | None:
        """Compute the nodes `start..stop-1` of `tree` in one pass, and add their keys and values to `memory`.

        Their ancestors before `start` must be in `memory` already. To get activations, call this within `recording`.

        Args:
            decoding: whether each node is of another sequence. It affects only the speed.
            logits_at: nodes whose logits are returned, as [nodes, vocabulary]. Without any, the result is None.
            last_layer: the layer after which the pass ends, if no logits are wanted.
            reweight: changes the attention weights of the tree's flows.
            places: from `LayerSharing`, if some nodes join the pass late.
            length: that of the longest whole sequence, which the plain backend may need.
            wanted: the only nodes, with `logits_at`, whose activations are used. Of the others, the pass's last layer
                may compute just the keys and values.
        """
        model = running_model.get()
        device, layers = input_device(model), decoder_layers(model)
        limit_mps_growth(device)
        depth, logits = last_layer % self.layers + 1, None
        rows = torch.tensor([node - start for node in logits_at], dtype=torch.long, device="cpu")
        caching: dict[str, Any] = {"use_cache": False}
        if self.is_plain:
            batch = plain.padded(tree, start, self.architecture, length)
            if memory.prefix is not None:
                batch, cache = plain.following(batch, memory.prefix)
                caching = {cache_keyword(model): cache, "use_cache": True}
            changed = range(start, stop) if reweight else tree.marked_nodes(start)
            step = ForwardContext(tree, np.array(changed), 1, memory, None, reweight)
            inputs, rows = (
                {name: values.to(device) for name, values in batch.inputs.items()},
                batch.places[start:][rows],
            )
        else:
            # Long prompts need larger tiles, or their keys are gathered too often.
            tile = DECODE_TILE if decoding else max(PROMPT_TILE, max(tree.positions[start:stop]) // 8)
            step = ForwardContext(tree, np.arange(start, stop), tile, memory, self._window, reweight)
            given = {"input_ids": tree.tokens, "position_ids": tree.positions}
            inputs = {name: torch.tensor([values[start:stop]], device=device) for name, values in given.items()}
        with running(step), ExitStack() as hooks, suppress(_DeepEnoughError):
            if self.is_plain:
                hooks.callback(_places.reset, _places.set(batch.places[start:]))
                if len(step.nodes):
                    hooks.enter_context(plain.changing_attention(model, step, batch))
            elif places:
                hooks.enter_context(joining(layers, places, step))
            self._edit(hooks, _changes(tree, start, stop, places, batch.nodes if self.is_plain else None))
            if wanted is not None and not self.is_plain and 2 * (len(wanted) + len(logits_at)) < stop - start:
                last = self.layers - 1 if logits_at else depth - 1
                used = [node - start for node in (*wanted, *logits_at)]
                step.wanted[last] = used = sorted(set(places[last][used].tolist() if places else used))
                for module in [] if "mlp" in self.architecture.missing_sites else site_modules(model, "mlp", last)[0]:
                    hooks.enter_context(only_rows(module, used))
            if logits_at:
                # Not `logits_to_keep`: accelerate would move that index to the first GPU of a spread model.
                head = model.get_output_embeddings()
                hooks.enter_context(
                    head.register_forward_pre_hook(lambda _, hidden: (hidden[0].flatten(0, 1)[None, rows],))
                )
                logits = model(**inputs, **caching).logits[0]
            else:
                hooks.enter_context(layers[last_layer].register_forward_hook(_leave))
                model.base_model(**inputs, **caching)
        if not self.is_plain and step.layers_seen != depth:
            raise AnchorprobeError(
                f"Only {step.layers_seen} of its {depth} layers use transformers' attention interface."
            )
        return logits

    def step(self, tree: TokenTree, batch: plain.Padded, cache: Cache | None) -> tuple[Tensor, Cache | None]:
        """On the plain backend, compute a batch that follows the model's own `cache`.

        Returns the logits [rows, vocabulary] of its last column, and the cache with the batch in it.
        """
        model = running_model.get()
        marked = np.intersect1d(np.array(tree.marked_nodes(0), dtype=np.int64), batch.nodes)
        inputs = {name: values.to(input_device(model)) for name, values in batch.inputs.items()}
        with ExitStack() as hooks:
            if len(marked):
                context = ForwardContext(tree, marked, 1, KeyValues(), None)
                hooks.enter_context(plain.changing_attention(model, context, batch))
            self._edit(hooks, _changes(tree, 0, len(tree), None, batch.nodes))
            head = model.get_output_embeddings()
            hooks.enter_context(head.register_forward_pre_hook(lambda _, hidden: (hidden[0][:, -1:],)))
            output = model(**inputs, **{cache_keyword(model): cache}, use_cache=True)
        return output.logits[:, -1], cache_among(output.values())

    def _edit(self, hooks: ExitStack, changes: Changes) -> None:
        for (site, layer), own in changes.items():
            hooks.enter_context(editing(site, site_modules(running_model.get(), site, layer)[0], own, self.heads))

    def within_memory(self, work: Callable[[], T]) -> T:
        """Return `work()`, run with tree attention, plain arithmetic and no gradients.

        If the GPU runs out of memory, `batch_tokens` is halved and `work` is called again from its start.
        """
        if (hooked := self.hooked) and self.architecture.is_hybrid:
            raise AnchorprobeError(
                f"There is a hook on {hooked}. A cut moves the tokens in this hybrid model, so the hook might act on "
                "the wrong ones. Remove it, and use an Edit."
            )
        attention = (
            plain.attention_for(self.model, self.architecture) if self.architecture.why_plain else TREE_ATTENTION
        )
        with (
            torch.inference_mode(False),  # in which every gradient would be zero
            torch.no_grad(),
            isolated(self.model, "eager" if hooked else attention),
            ExitStack() as undo,
        ):
            undo.callback(_hooked.reset, _hooked.set(hooked))
            undo.callback(require_own_weights, self.model)
            while True:
                try:
                    return work()
                except RuntimeError as error:
                    if not is_out_of_memory(error):
                        raise
                if self.batch_tokens == 1:
                    raise AnchorprobeError(
                        "The GPU has too little free memory for a single question. Give the model more GPUs "
                        "with models.NAME.gpus, set models.NAME.offload to true, or stop other programs that use "
                        "this one."
                    )
                self.batch_tokens //= 2
                log.warning("Out of memory: going on with batches of %d tokens.", self.batch_tokens)
                empty_device_caches()
