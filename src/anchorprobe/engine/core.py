"""The engine: reads activations under knockouts, and generates greedily, without padding."""

import gc
import logging
from collections.abc import Callable, Sequence
from typing import TypeVar

import torch
from torch import Tensor
from transformers import PreTrainedModel

from anchorprobe.engine.attention import TREE_ATTENTION, KeyValues, Step, running, using_attention
from anchorprobe.engine.sites import decoder_layers, recording
from anchorprobe.engine.tree import TokenTree, Trace, shared_prefix
from anchorprobe.errors import AnchorprobeError

log = logging.getLogger(__name__)
T = TypeVar("T")

# Neighbours in a prompt share most of their keys; rows that are being decoded share only the prefix.
PROMPT_TILE, DECODE_TILE = 32, 8
# While generating, this many batches' worth of keys and values is held, so that decoding has many rows.
HELD_BATCHES = 16


class Engine:
    """Wraps a causal language model in eval mode. The model is left as it was after every call.

    `batch_tokens` bounds the tokens in one forward pass, and is halved whenever the GPU runs out of memory.
    """

    def __init__(self, model: PreTrainedModel, batch_tokens: int | None = None) -> None:
        if model.training:
            raise AnchorprobeError("The model is in training mode, where dropout is random. Call model.eval().")
        self.model = model
        self.batch_tokens = batch_tokens or (2048 if model.device.type == "cpu" else 8192)
        self._layers = len(decoder_layers(model))
        config = model.config.get_text_config()
        windows = [getattr(config, name, None) for name in ("sliding_window", "attention_chunk_size")]
        self._window = min(filter(None, windows), default=None)

    def read(self, traces: Sequence[Trace], sites: Sequence[str]) -> dict[str, Tensor]:
        """Activations per site, [layers, traces, read positions, width], on the CPU.

        The cut holds in every layer. Layer k depends on layers 0..k alone, so its row is also the result of
        a cut in layers 0..k.
        """
        if len({len(trace.read) for trace in traces}) != 1:
            raise ValueError("Give at least one trace, and the same number of read positions in each.")
        return self._within_memory(lambda: self._read(traces, sites))

    def generate(
        self, prompts: Sequence[Sequence[int]], max_new_tokens: int, finished: Callable[[list[int]], bool]
    ) -> list[list[int]]:
        """Greedy continuations. A row leaves the batch once `finished` is true of its new tokens."""
        return self._within_memory(lambda: self._generate(prompts, max_new_tokens, finished)) if prompts else []

    def _read(self, traces: Sequence[Trace], sites: Sequence[str]) -> dict[str, Tensor]:
        tree, memory = self._start(traces)
        shared = len(tree)
        # Traces of one sequence end up side by side, and so share the tokens before their first cut.
        waiting = sorted(range(len(traces)), key=lambda i: (len(traces[i].ids), list(traces[i].ids)))
        results: dict[str, Tensor] = {}
        while waiting:
            batch: list[int] = []
            nodes: list[list[int]] = []
            while waiting and len(tree) - shared < self.batch_tokens:
                sequence = list(traces[waiting[-1]].ids)
                while waiting and list(traces[waiting[-1]].ids) == sequence:
                    batch.append(waiting.pop())
                    nodes.append(tree.add(traces[batch[-1]]))
            rows = torch.tensor(nodes) - shared
            with recording(self.model, sites, rows.flatten().to(self.model.device)) as recorded:
                self._forward(tree, memory, shared, len(tree), PROMPT_TILE)
            for site, layers in recorded.items():
                values = torch.stack([layer.cpu() for layer in layers]).unflatten(1, rows.shape)
                self._require_finite(values, f"{site} activations")
                if site not in results:
                    results[site] = values.new_empty(len(layers), len(traces), *values.shape[2:])
                results[site][:, batch] = values
            tree.truncate(shared)
        return results

    def _generate(
        self, prompts: Sequence[Sequence[int]], max_new_tokens: int, finished: Callable[[list[int]], bool]
    ) -> list[list[int]]:
        traces = [Trace(prompt, [len(prompt) - 1]) for prompt in prompts]
        tree, memory = self._start(traces)
        shared = len(tree)
        waiting = sorted(range(len(prompts)), key=lambda i: (len(prompts[i]), list(prompts[i])))
        answers: list[list[int]] = [[] for _ in prompts]
        while waiting:
            tips: dict[int, int] = {}  # row -> its last node
            while waiting and len(tree) - shared + len(tips) * max_new_tokens < HELD_BATCHES * self.batch_tokens:
                row = waiting.pop()
                tips[row] = tree.add(traces[row])[0]
            computed, tile = shared, PROMPT_TILE
            while tips:
                chosen = self._next_tokens(tree, memory, computed, set(tips.values()), tile)
                computed, tile = len(tree), DECODE_TILE
                for row, node in list(tips.items()):
                    answers[row].append(chosen[node])
                    if len(answers[row]) >= max_new_tokens or finished(answers[row]):
                        del tips[row]
                    else:
                        tips[row] = tree.extend(node, chosen[node])
            tree.truncate(shared)
        return answers

    def _next_tokens(
        self, tree: TokenTree, memory: KeyValues, computed: int, tips: set[int], tile: int
    ) -> dict[int, int]:
        """Run the nodes from `computed` on, and return the likeliest token after each tip."""
        chosen: dict[int, int] = {}
        for start in range(computed, len(tree), self.batch_tokens):
            stop = min(start + self.batch_tokens, len(tree))
            here = [node for node in range(start, stop) if node in tips]
            logits = self._forward(tree, memory, start, stop, tile, here)
            if logits is not None:
                best = logits.max(-1)
                self._require_finite(best.values, "logits")
                chosen.update(zip(here, best.indices.tolist(), strict=True))
        return chosen

    def _start(self, traces: Sequence[Trace]) -> tuple[TokenTree, KeyValues]:
        """A tree that holds the traces' shared prefix, already computed."""
        tree, memory = TokenTree(), KeyValues()
        if prefix := shared_prefix(traces):
            tree.add(Trace(prefix, [len(prefix) - 1]))
            self._forward(tree, memory, 0, len(tree), PROMPT_TILE)
        return tree, memory

    def _forward(
        self, tree: TokenTree, memory: KeyValues, start: int, stop: int, tile: int, logits_at: Sequence[int] = ()
    ) -> Tensor | None:
        """Run the nodes `start..stop-1`. The LM head runs only on `logits_at`, giving [nodes, vocabulary]."""
        if tile == PROMPT_TILE:  # long prompts need larger tiles, or their keys are gathered too often
            tile = max(tile, max(tree.positions[start:stop]) // 8)
        step = Step(start, tree.tiles(start, stop, min(tile, stop - start)), memory, self._window)
        inputs = {
            "input_ids": torch.tensor([tree.tokens[start:stop]], device=self.model.device),
            "position_ids": torch.tensor([tree.positions[start:stop]], device=self.model.device),
            "use_cache": False,
        }
        logits = None
        with running(step):
            if logits_at:
                # Not `logits_to_keep`: accelerate would move that index to the first GPU of a spread model.
                rows = [node - start for node in logits_at]
                head = self.model.get_output_embeddings()
                with head.register_forward_pre_hook(lambda _, hidden: (hidden[0][:, rows],)):
                    logits = self.model(**inputs).logits[0]
            else:
                self.model.base_model(**inputs)
        if step.layers_seen != self._layers:
            raise AnchorprobeError(
                f"Only {step.layers_seen} of the {self._layers} layers of {type(self.model).__name__} use "
                "transformers' attention interface. The others (state-space, recurrent or custom attention "
                "layers) would carry a cut token past the knockout. Use a model with plain attention layers."
            )
        return logits

    def _within_memory(self, work: Callable[[], T]) -> T:
        with torch.no_grad(), using_attention(self.model, TREE_ATTENTION):
            while True:
                try:
                    return work()
                except RuntimeError as error:
                    # MPS raises a plain RuntimeError.
                    if not isinstance(error, torch.OutOfMemoryError) and "out of memory" not in str(error):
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

    def _require_finite(self, values: Tensor, what: str) -> None:
        if not all(extreme.isfinite() for extreme in values.aminmax()):
            raise AnchorprobeError(
                f"The model's {what} are not finite in {self.model.dtype}. Set models.NAME.dtype to bfloat16 "
                "or float32. If that is its type already, the checkpoint is damaged: download it again."
            )
