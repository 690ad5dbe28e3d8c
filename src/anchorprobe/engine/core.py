"""`Engine`: reads a model's activations, with or without attention knockouts, and generates greedily."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from anchorprobe.engine.attention import KeyValues
from anchorprobe.engine.devices import input_device
from anchorprobe.engine.runner import DECODE_TILE, PROMPT_TILE, Runner
from anchorprobe.engine.sites import recording
from anchorprobe.engine.tree import TokenTree, Trace

# While generating, this many batches' worth of keys and values is held, so that decoding has many rows.
HELD_BATCHES = 16

Guess = tuple[int, int]  # a position, and a token that might follow it


class Engine(Runner):
    """Runs many token sequences through a causal language model, and computes what they share only once.

    `model` is a transformers model in eval mode, on any devices. It is left as it was after every call, and hub
    kernels, TF32 and autocast are off during one. `batch_tokens` is about the number of tokens in one forward pass.
    It is halved whenever the GPU runs out of memory.
    """

    def read(self, traces: Sequence[Trace], sites: Sequence[str]) -> dict[str, Tensor]:
        """Return, for each site, the activations [layers, traces, read positions, width].

        They are on the CPU, in the model's dtype. A site is "attn", "mlp" or "resid". All traces must read the same
        number of positions.

        A trace's cut holds in every layer. Layer k depends on layers 0..k alone, so row k is also the result of
        cutting in layers 0..k only.
        """
        return self.read_and_rate(traces, sites, [[] for _ in traces])[0]

    def read_and_rate(
        self, traces: Sequence[Trace], sites: Sequence[str], guesses: Sequence[Sequence[Guess]]
    ) -> tuple[dict[str, Tensor], list[Tensor]]:
        """Return what `read` does, and how likely the model finds some next tokens.

        `guesses` has a list of (position, token) for each trace. No position may lie before the trace's first read
        position. The second result has a tensor [guesses, 3] for each trace. Its columns describe the next-token
        distribution at that position: the token's log-probability, the entropy, and the gap between the two highest
        log-probabilities.
        """
        if len({len(trace.read) for trace in traces}) != 1:
            raise ValueError("Give at least one trace, and the same number of read positions in each.")
        return self.within_memory(lambda: self._read(traces, sites, guesses))

    def generate(
        self, prompts: Sequence[Sequence[int]], max_new_tokens: int, finished: Callable[[list[int]], bool]
    ) -> list[list[int]]:
        """Return the new token ids for each prompt of token ids, taking the likeliest token at every step.

        An answer ends after `max_new_tokens`, or as soon as `finished(its tokens so far)` is true. That last token is
        kept. The checkpoint's generation settings are not used.
        """
        return self.within_memory(lambda: self._generate(prompts, max_new_tokens, finished)) if prompts else []

    def _read(
        self, traces: Sequence[Trace], sites: Sequence[str], guesses: Sequence[Sequence[Guess]]
    ) -> tuple[dict[str, Tensor], list[Tensor]]:
        tree, memory = self.start(traces)
        shared = len(tree)
        # Traces of one sequence end up side by side, and so share the tokens before their first cut.
        waiting = sorted(range(len(traces)), key=lambda i: (len(traces[i].ids), list(traces[i].ids)))
        results: dict[str, Tensor] = {}
        ratings = [torch.empty(0, 3, device="cpu")] * len(traces)
        while waiting:
            batch: list[int] = []
            nodes: list[list[int]] = []
            rated: list[int] = []
            while waiting and len(tree) - shared < self.batch_tokens:
                sequence = list(traces[waiting[-1]].ids)
                while waiting and list(traces[waiting[-1]].ids) == sequence:
                    batch.append(waiting.pop())
                    trace = traces[batch[-1]]
                    found = tree.add(replace(trace, read=[*trace.read, *(at for at, _ in guesses[batch[-1]])]))
                    nodes.append(found[: len(trace.read)])
                    rated += found[len(trace.read) :]
            rows = torch.tensor(nodes, device=input_device(self.model)) - shared
            with recording(self.model, sites, rows.flatten()) as recorded:
                logits = self.forward(tree, memory, shared, len(tree), logits_at=rated)
            if logits is not None:
                rating = _rate(logits, [token for row in batch for _, token in guesses[row]])
                self.require_finite(rating, "logits")
                for row, part in zip(batch, rating.split([len(guesses[row]) for row in batch]), strict=True):
                    ratings[row] = part
            for site, layers in recorded.items():
                values = torch.stack([layer.cpu() for layer in layers]).unflatten(1, rows.shape)
                self.require_finite(values, f"{site} activations")
                if site not in results:
                    results[site] = values.new_empty(len(layers), len(traces), *values.shape[2:])
                results[site][:, batch] = values
            tree.truncate(shared)
        return results, ratings

    def _generate(
        self, prompts: Sequence[Sequence[int]], max_new_tokens: int, finished: Callable[[list[int]], bool]
    ) -> list[list[int]]:
        traces = [Trace(prompt, [len(prompt) - 1]) for prompt in prompts]
        tree, memory = self.start(traces)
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
        """Compute the nodes from `computed` on. For each node in `tips`, return the likeliest next token."""
        chosen: dict[int, int] = {}
        for start in range(computed, len(tree), self.batch_tokens):
            stop = min(start + self.batch_tokens, len(tree))
            here = [node for node in range(start, stop) if node in tips]
            logits = self.forward(tree, memory, start, stop, tile, here)
            if logits is not None:
                best = logits.max(-1)
                self.require_finite(best.values, "logits")
                chosen.update(zip(here, best.indices.tolist(), strict=True))
        return chosen


def _rate(logits: Tensor, tokens: list[int]) -> Tensor:
    """Turn logits [guesses, vocabulary], and a token for each, into the [guesses, 3] of `read_and_rate`."""
    parts = []
    for first in range(0, len(tokens), 64):  # a whole batch of float32 distributions would be large
        log_p = logits[first : first + 64].float().log_softmax(-1)
        best, second = log_p.topk(2).values.T
        chosen = log_p[range(len(log_p)), tokens[first : first + 64]]
        parts.append(torch.stack([chosen, torch.special.entr(log_p.exp()).sum(-1), best - second], dim=1).cpu())
    return torch.cat(parts)
