"""Runs a model on the nodes of a token tree, within the memory that there is. `Engine` and `Replay` build on it."""

import gc
import logging
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers import PreTrainedModel

from anchorprobe.engine.attention import TREE_ATTENTION, ForwardContext, KeyValues, Reweight, running
from anchorprobe.engine.layer_sharing import joining
from anchorprobe.engine.model.devices import input_device, is_out_of_memory
from anchorprobe.engine.model.isolation import isolated, running_model, uncompiled
from anchorprobe.engine.model.sites import decoder_layers, recording
from anchorprobe.engine.trace import Trace, shared_prefix
from anchorprobe.engine.tree import TokenTree
from anchorprobe.errors import AnchorprobeError

log = logging.getLogger(__name__)
T = TypeVar("T")

# How many nodes share one set of gathered keys. Neighbours in a prompt share most of their keys, and rows that are
# being decoded share only the prefix.
PROMPT_TILE, DECODE_TILE = 16, 4


class _DeepEnoughError(Exception):
    """Leaves a forward pass after the last layer that is wanted."""


def _leave(*hook_arguments: Any) -> None:
    raise _DeepEnoughError


class Runner:
    """Holds a model and a batch size.

    Call `start`, `forward` and `recording` only from the work that is given to `within_memory`.
    """

    def __init__(self, model: PreTrainedModel, batch_tokens: int | None = None) -> None:
        if model.training:
            raise AnchorprobeError("The model is in training mode, where dropout is random. Call model.eval().")
        self.model = model = uncompiled(model)
        self.batch_tokens = batch_tokens or (2048 if model.device.type == "cpu" else 8192)
        self.layers = len(decoder_layers(model))
        config = model.config.get_text_config()
        self.heads = config.num_attention_heads
        windows = [getattr(config, name, None) for name in ("sliding_window", "attention_chunk_size")]
        self._window = min(filter(None, windows), default=None)

    def start(self, traces: Sequence[Trace]) -> tuple[TokenTree, KeyValues]:
        """Return a new tree with the tokens that all `traces` begin with, and the KV cache of those tokens."""
        tree, memory = TokenTree(), KeyValues()
        if prefix := shared_prefix(traces):
            tree.add(Trace(prefix, [len(prefix) - 1]))
            for start in range(0, len(tree), self.batch_tokens):
                self.forward(tree, memory, start, min(start + self.batch_tokens, len(tree)))
        return tree, memory

    def recording(
        self, sites: Sequence[str], rows: Tensor | list[Tensor]
    ) -> AbstractContextManager[dict[str, list[Tensor]]]:
        """`sites.recording`, for the passes of `forward`."""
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
    ) -> Tensor | None:
        """Compute the nodes `start..stop-1` of `tree` in one pass, and add their keys and values to `memory`.

        Their ancestors before `start` must be in `memory` already. To get activations, call this within `recording`.

        Args:
            decoding: whether each node is of another sequence. It affects only the speed.
            logits_at: nodes whose logits are returned, as [nodes, vocabulary]. Without any, the result is None.
            last_layer: the layer after which the pass ends, if no logits are wanted.
            reweight: changes the attention weights of the tree's flows.
            places: from `LayerSharing`, if some nodes join the pass late.
        """
        # Long prompts need larger tiles, or their keys are gathered too often.
        tile = DECODE_TILE if decoding else max(PROMPT_TILE, max(tree.positions[start:stop]) // 8)
        step = ForwardContext(tree, np.arange(start, stop), tile, memory, self._window, reweight)
        model = running_model.get()
        device, layers = input_device(model), decoder_layers(model)
        inputs = {
            "input_ids": torch.tensor([tree.tokens[start:stop]], device=device),
            "position_ids": torch.tensor([tree.positions[start:stop]], device=device),
            "use_cache": False,
        }
        depth, logits = last_layer % self.layers + 1, None
        with running(step), ExitStack() as hooks, suppress(_DeepEnoughError):
            if places:
                hooks.enter_context(joining(layers, places, step))
            if logits_at:
                # Not `logits_to_keep`: accelerate would move that index to the first GPU of a spread model.
                rows = [node - start for node in logits_at]
                head = model.get_output_embeddings()
                hooks.enter_context(head.register_forward_pre_hook(lambda _, hidden: (hidden[0][:, rows],)))
                logits = model(**inputs).logits[0]
            else:
                hooks.enter_context(layers[last_layer].register_forward_hook(_leave))
                model.base_model(**inputs)
        if step.layers_seen != depth:
            raise AnchorprobeError(
                f"Only {step.layers_seen} of the {depth} layers of {type(self.model).__name__} use "
                "transformers' attention interface. The others (state-space, recurrent or custom attention "
                "layers) would carry a cut token past the knockout. Use a model with plain attention layers."
            )
        return logits

    def within_memory(self, work: Callable[[], T]) -> T:
        """Return `work()`, run with tree attention, plain arithmetic and no gradients.

        If the GPU runs out of memory, `batch_tokens` is halved and `work` is called again from its start.
        """
        with (
            torch.inference_mode(False),  # in which every gradient would be zero
            torch.no_grad(),
            isolated(self.model, TREE_ATTENTION),
        ):
            while True:
                try:
                    return work()
                except RuntimeError as error:
                    if not is_out_of_memory(error):
                        raise
                if self.batch_tokens == 1:
                    raise AnchorprobeError(
                        "The GPU has too little free memory for a single question. Give the model more GPUs "
                        "with models.NAME.gpus, or stop other programs that use this one."
                    )
                self.batch_tokens //= 2
                log.warning("Out of memory: going on with batches of %d tokens.", self.batch_tokens)
                gc.collect()
                torch.cuda.empty_cache()
