"""`Engine`: reads a model's activations, with or without attention knockouts, and generates greedily."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from anchorprobe.engine.attention import KeyValues
from anchorprobe.engine.devices import input_device
from anchorprobe.engine.ratings import rate
from anchorprobe.engine.runner import DECODE_TILE, PROMPT_TILE, Runner
from anchorprobe.engine.sites import recording
from anchorprobe.engine.trail import Spot, Trail
from anchorprobe.engine.tree import TokenTree, Trace
from anchorprobe.runtime.progress import advance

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
        return self.generate_with_trail(prompts, max_new_tokens, finished, None)

    def generate_with_trail(
        self,
        prompts: Sequence[Sequence[int]],
        max_new_tokens: int,
        finished: Callable[[list[int]], bool],
        trail: Trail | None,
    ) -> list[list[int]]:
        """Return what `generate` does, and fill `trail` on the way."""
        return self.within_memory(lambda: self._generate(prompts, max_new_tokens, finished, trail)) if prompts else []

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
                rating = rate(logits, [token for row in batch for _, token in guesses[row]])
                self.require_finite(rating, "logits")
                for row, part in zip(batch, rating.split([len(guesses[row]) for row in batch]), strict=True):
                    ratings[row] = part
            for site, values in self._stacked(recorded).items():
                values = values.unflatten(1, rows.shape)
                if site not in results:
                    results[site] = values.new_empty(len(values), len(traces), *values.shape[2:])
                results[site][:, batch] = values
            tree.truncate(shared)
            advance(1 - len(waiting) / len(traces))
        return results, ratings

    def _generate(
        self,
        prompts: Sequence[Sequence[int]],
        max_new_tokens: int,
        finished: Callable[[list[int]], bool],
        trail: Trail | None,
    ) -> list[list[int]]:
        traces = [Trace(prompt, [len(prompt) - 1]) for prompt in prompts]
        tree, memory = self.start(traces)
        shared = len(tree)
        waiting = sorted(range(len(prompts)), key=lambda i: (len(prompts[i]), list(prompts[i])))
        answers: list[list[int]] = [[] for _ in prompts]
        ended: set[int] = set()
        if trail:
            trail.clear()
        while waiting:
            tips: dict[int, int] = {}  # row -> its last node
            while waiting and len(tree) - shared + len(tips) * max_new_tokens < HELD_BATCHES * self.batch_tokens:
                row = waiting.pop()
                tips[row] = tree.add(traces[row])[0]
            computed, tile = shared, PROMPT_TILE
            while tips:
                spots = defaultdict(list)
                for row, node in tips.items():
                    spots[node].append((row, len(answers[row])))
                chosen: dict[int, int] = {}
                for start in range(computed, len(tree), self.batch_tokens):
                    nodes = range(start, min(start + self.batch_tokens, len(tree)))
                    chosen |= self._next_tokens(tree, memory, nodes, spots, tile, trail)
                    # Reading a prompt counts as half of its row.
                    unread = len(waiting) + (len(tips) - len(chosen)) * (computed == shared)
                    advance((len(prompts) - unread + len(ended)) / (2 * len(prompts)))
                computed, tile = len(tree), DECODE_TILE
                for row, node in list(tips.items()):
                    del tips[row]
                    if row in ended:  # this step was only for the trail
                        continue
                    answers[row].append(chosen[node])
                    if len(answers[row]) >= max_new_tokens or finished(answers[row]):
                        ended.add(row)
                    if row not in ended or (trail and trail.wants_last(answers[row])):
                        tips[row] = tree.extend(node, chosen[node])
            tree.truncate(shared)
        return answers

    def _next_tokens(
        self,
        tree: TokenTree,
        memory: KeyValues,
        nodes: range,
        spots: dict[int, list[Spot]],
        tile: int,
        trail: Trail | None,
    ) -> dict[int, int]:
        """Compute the nodes in one pass. For those among them that have `spots`, return the likeliest next token."""
        here = [node for node in nodes if node in spots]
        rows = torch.tensor(here, dtype=torch.long, device=input_device(self.model)) - nodes.start
        with recording(self.model, trail.sites if trail else [], rows) as recorded:
            logits = self.forward(tree, memory, nodes.start, nodes.stop, tile, here)
        if logits is None:
            return {}
        best = logits.max(-1)
        self.require_finite(best.values, "logits")
        tokens = best.indices.tolist()
        if trail:
            ratings = rate(logits, tokens)
            self.require_finite(ratings, "logits")
            trail.add([spots[node] for node in here], self._stacked(recorded), ratings)
        return dict(zip(here, tokens, strict=True))

    def _stacked(self, recorded: dict[str, list[Tensor]]) -> dict[str, Tensor]:
        """What `recording` has kept, as [layers, rows, width] on the CPU."""
        found = {site: torch.stack([layer.cpu() for layer in layers]) for site, layers in recorded.items()}
        for site, values in found.items():
            self.require_finite(values, f"{site} activations")
        return found
