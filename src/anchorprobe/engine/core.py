"""`Engine`: reads a model's activations, with or without attention knockouts and edits, and generates greedily."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Self

import torch
from torch import Tensor
from transformers import PreTrainedModel

from anchorprobe.engine import decoding, plain_decoding
from anchorprobe.engine.activation_cache import ActivationCache, Stacked, stacked
from anchorprobe.engine.batching import Batch, batches, passes
from anchorprobe.engine.model.arithmetic import require_finite
from anchorprobe.engine.model.devices import input_device
from anchorprobe.engine.model.mapped import require_own_weights
from anchorprobe.engine.model.sites import site_width
from anchorprobe.engine.ratings import rate
from anchorprobe.engine.runner import Runner, checked
from anchorprobe.engine.selfcheck import choose_backend
from anchorprobe.engine.trace import Trace
from anchorprobe.engine.unembedding import unembed
from anchorprobe.runtime.progress import aside
from anchorprobe.runtime.shards import in_blocks
from anchorprobe.runtime.timing import host_work

Prompt = Sequence[int] | Trace
Guess = tuple[int, int]  # a position, and a token that might follow it
Hidden = dict[str, Tensor]
Take = Callable[[list[int], Stacked], None]  # some traces' numbers, and the activations at their read positions


class Engine(Runner):
    """Runs many token sequences through a causal language model, and computes what they share only once.

    `model` is a transformers model in eval mode, on any devices. It is left as it was after every call, and hub
    kernels, TF32 and autocast are off during one. `batch_tokens` is about the number of tokens in one forward pass.
    It is halved whenever the GPU runs out of memory. Threads may share an engine.

    A model that the token tree cannot follow runs on the plain backend, as `backend` tells. One on which knockouts
    would be wrong in both is refused here, after a few short passes.
    """

    def __init__(self, model: PreTrainedModel, batch_tokens: int | None = None) -> None:
        super().__init__(model)
        checked[self.model] = self.architecture = choose_backend(self)
        self.batch_tokens = batch_tokens or self.batch_tokens

    @classmethod
    def of_checked(cls, model: PreTrainedModel, batch_tokens: int | None = None) -> Self:
        """An engine for a model that has passed the check before, and has not changed since."""
        engine = cls.__new__(cls)
        Runner.__init__(engine, model, batch_tokens)
        return engine

    @property
    def backend(self) -> str:
        """`tree` or `plain`."""
        return "plain" if self.is_plain else "tree"

    def read(self, traces: Sequence[Trace], sites: Sequence[str], last_layer: int = -1) -> dict[str, Tensor]:
        """Return, for each site, the activations [layers, traces, read positions, width].

        They are on the CPU, in the model's dtype. A site is "attn", "mlp", "resid" or "heads". All traces must read the
        same number of positions. Layers after `last_layer` are neither run nor returned.

        Layer k depends on layers 0..k alone, so row k is also the result of cutting in no layer after k.
        """
        shape = _same_reads(traces)
        hidden, _ = self.read_unequal(traces, sites, [[] for _ in traces], last_layer)
        return {site: values.unflatten(1, shape) for site, values in hidden.items()}

    def logits(self, traces: Sequence[Trace], layer: int = -1) -> Tensor:
        """Return the next-token logits [traces, read positions, vocabulary], on the CPU and in float32.

        They are what the final norm and the LM head make of that layer's output. Later layers are not run.
        """
        found = self.read_reduced(traces, ["resid"], lambda hidden: {"last": hidden["resid"][-1:].clone()}, layer)
        stream = found["last"][0]
        return unembed(self, stream.flatten(0, 1), lambda logits, _: logits.float()).unflatten(0, stream.shape[:2])

    def read_reduced(
        self, traces: Sequence[Trace], sites: Sequence[str], reduce: Callable[[Hidden], Hidden], last_layer: int = -1
    ) -> Hidden:
        """Return `reduce(read(...))` on the CPU. Batches are reduced on the device, so that only the results leave it.

        `reduce` must treat each trace by itself, and return tensors that have the traces as their second axis.
        """
        kept, sites = _same_reads(traces)[1], list(dict.fromkeys(sites))
        self._require_possible(traces, last_layer)

        def attempt() -> Hidden:
            order, parts = list[int](), defaultdict(list)

            def take(rows: list[int], hidden: Stacked) -> None:
                order.extend(rows)
                by_trace = {site: own.unflatten(1, (-1, kept)) for site, own in hidden.by_site().items()}
                for name, values in reduce(by_trace).items():
                    parts[name].append(values)

            self._read(traces, sites, [[] for _ in traces], last_layer, take)
            places = torch.tensor(order, device="cpu").argsort()
            return {
                name: torch.cat(own, 1).index_select(1, places.to(own[0].device)).cpu() for name, own in parts.items()
            }

        return self.within_memory(attempt)

    def read_and_rate(
        self, traces: Sequence[Trace], sites: Sequence[str], guesses: Sequence[Sequence[Guess]]
    ) -> tuple[dict[str, Tensor], list[Tensor]]:
        """Return what `read` does, and how likely the model finds some next tokens.

        `guesses` has a list of (position, token) for each trace. No position may lie before the trace's first read
        position. The second result has a tensor [guesses, 3] for each trace. Its columns describe the next-token
        distribution at that position: the token's log-probability, the entropy, and the gap between the two highest
        log-probabilities.
        """
        shape = _same_reads(traces)
        hidden, ratings = self.read_unequal(traces, sites, guesses)
        return {site: values.unflatten(1, shape) for site, values in hidden.items()}, ratings

    def read_unequal(
        self, traces: Sequence[Trace], sites: Sequence[str], guesses: Sequence[Sequence[Guess]], last_layer: int = -1
    ) -> tuple[Hidden, list[Tensor]]:
        """The same for traces that may read different numbers of positions, as [layers, all read positions, width]."""
        self._require_possible(traces, last_layer)
        return self.within_memory(lambda: self._read_to_host(traces, sites, guesses, last_layer))

    def generate(
        self, prompts: Sequence[Prompt], max_new_tokens: int, finished: Callable[[list[int]], bool]
    ) -> list[list[int]]:
        """Return the new token ids for each prompt, taking the likeliest token at every step.

        A prompt is token ids, or a trace, whose cut and edits hold for the new tokens too and whose `read` is not used.
        An answer ends after `max_new_tokens`, or as soon as `finished(its tokens so far)` is true. That last token is
        kept. The checkpoint's generation settings are not used.
        """
        return self.generate_with_cache(prompts, max_new_tokens, finished, None)

    def generate_with_cache(
        self,
        prompts: Sequence[Prompt],
        max_new_tokens: int,
        finished: Callable[[list[int]], bool],
        recorded: ActivationCache | None,
        uniforms: Tensor | None = None,
    ) -> list[list[int]]:
        """Return what `generate` does, and fill `recorded` on the way.

        With `uniforms`, uniform numbers [prompts, max_new_tokens + 1], tokens are sampled, in any batch the same ones.
        Both are for untouched prompts.
        """
        answers: decoding.Answers = {}
        self._generate(prompts, max_new_tokens, finished, answers.update, len(prompts), recorded, uniforms)
        return [answers[row] for row in range(len(prompts))]

    def stream(
        self,
        prompts: Sequence[Prompt],
        max_new_tokens: int,
        finished: Callable[[list[int]], bool],
        deliver: decoding.Deliver,
        most_rows: int,
        recorded: ActivationCache | None = None,
    ) -> None:
        """Generate for `most_rows` prompts at a time, and `deliver` finished answers as they come, by their numbers.

        `recorded` has their steps during that call, and drops them afterwards.
        """

        def hand_over(answers: decoding.Answers) -> None:
            with host_work():
                deliver(answers)
            if recorded:
                recorded.forget(answers)

        self._generate(prompts, max_new_tokens, finished, hand_over, most_rows, recorded, None)

    def _generate(
        self,
        prompts: Sequence[Prompt],
        max_new_tokens: int,
        finished: Callable[[list[int]], bool],
        deliver: decoding.Deliver,
        most_rows: int,
        recorded: ActivationCache | None,
        uniforms: Tensor | None,
    ) -> None:
        size = self.batch_tokens
        traces = (one if isinstance(one, Trace) else Trace(one, [0]) for one in prompts)
        left = {row: replace(one, read=[len(one.ids) - 1]) for row, one in enumerate(traces)}
        self._require_possible(list(left.values()))

        def hand_over(answers: decoding.Answers) -> None:
            require_own_weights(self.model)
            deliver(answers)
            for row in answers:
                del left[row]

        def attempt() -> None:
            if recorded:
                recorded.forget(left)
                if self.batch_tokens < size:  # memory has run out, and the cache may be what took it
                    recorded.move_to_host()
            if not self.is_plain:
                given = max_new_tokens, finished, hand_over, most_rows, recorded, uniforms
                return decoding.generate(self, dict(left), *given)
            for rows in in_blocks(list(left), most_rows):
                traces, own = [left[row] for row in rows], None if uniforms is None else uniforms[rows]
                answers = plain_decoding.generate(self, traces, max_new_tokens, finished, own)
                found = dict(zip(rows, answers, strict=True))
                if recorded:
                    self._record(left, found, recorded)
                hand_over(found)

        if left:
            self.within_memory(attempt)

    def _require_possible(self, traces: Sequence[Trace], last_layer: int = -1) -> None:
        if not -self.layers <= last_layer < self.layers:
            raise ValueError(f"The model's layers are 0..{self.layers - 1}, and {last_layer} was asked for.")
        for trace in traces:
            trace.require_within(self.layers, self.heads)
            self.architecture.require_default_cut(trace.removes_tokens or not len(trace.cut))
        edits = [edit for trace in traces for edit in trace.edits]
        self.architecture.require_sites(sites := {edit.site for edit in edits})
        widths = {site: site_width(self.model, site) for site in sites}
        for edit in edits:
            edit.require_within(self.layers, self.heads, widths[edit.site])

    def _read_to_host(
        self, traces: Sequence[Trace], sites: Sequence[str], guesses: Sequence[Sequence[Guess]], last_layer: int
    ) -> tuple[Hidden, list[Tensor]]:
        sizes, sites = [len(trace.read) for trace in traces], list(dict.fromkeys(sites))
        starts, results = [0, *accumulate(sizes)], dict[str, Tensor]()

        def take(rows: list[int], hidden: Stacked) -> None:
            for site, values in hidden.on_host().items():
                if site not in results:
                    results[site] = values.new_empty(len(values), starts[-1], values.shape[2])
                for row, own in zip(rows, values.split([sizes[row] for row in rows], dim=1), strict=True):
                    results[site][:, starts[row] : starts[row + 1]] = own

        return results, self._read(traces, sites, guesses, last_layer, take)

    def _read(
        self,
        given: Sequence[Trace],
        sites: Sequence[str],
        guesses: Sequence[Sequence[Guess]],
        last_layer: int,
        take: Take,
    ) -> list[Tensor]:
        """Hand each batch's activations to `take`, while they are on the device. Return the ratings."""
        traces = [
            replace(trace, read=[*trace.read, *(at for at, _ in own)]) if own else trace
            for trace, own in zip(given, guesses, strict=True)
        ]
        ratings = [torch.empty(0, 3, device="cpu")] * len(traces)
        for batch in batches(self, traces, list(map(len, guesses))):
            rows = list(batch.nodes)
            read = [node for row in rows for node in batch.nodes[row][: len(given[row].read)]]
            rated = [node for row in rows for node in batch.nodes[row][len(given[row].read) :]]
            tokens = [token for row in rows for _, token in guesses[row]]
            hidden, rating = self._compute(batch, sites, read, rated, tokens, last_layer)
            for row, part in zip(rows, rating.split([len(guesses[row]) for row in rows]), strict=True):
                ratings[row] = part
            if hidden is not None:
                take(rows, hidden)
            del hidden  # before the next pass needs the room
        return ratings

    def _record(self, prompts: dict[int, Trace], answers: decoding.Answers, recorded: ActivationCache) -> None:
        """Fill the cache from a second pass over answers that the plain backend has generated."""
        by_steps = defaultdict(list)
        for row, answer in answers.items():
            by_steps[len(answer) + recorded.wants_last(answer)].append(row)
        for steps, rows in by_steps.items():
            ids = [[*prompts[row].ids, *answers[row][: steps - 1]] for row in rows]
            read = [range(len(own) - steps, len(own)) for own in ids]
            guesses = [list(zip(at, [*answers[row], 0], strict=False)) for row, at in zip(rows, read, strict=True)]
            with aside():
                hidden, ratings = self._read_to_host(
                    list(map(Trace, ids, map(list, read))), recorded.sites, guesses, -1
                )
            recorded.add([[(row, step)] for row in rows for step in range(steps)], hidden, torch.cat(ratings))

    def _compute(
        self, batch: Batch, sites: Sequence[str], read: list[int], rated: list[int], tokens: list[int], last_layer: int
    ) -> tuple[Stacked | None, Tensor]:
        """Return the `stacked` activations of the nodes `read`, and the ratings of the `tokens` after those `rated`."""
        hidden, ratings = None, torch.empty(len(rated), 3, device="cpu")
        for nodes in passes(self, batch, rated):
            kept, guessed = ([i for i, node in enumerate(own) if node in nodes] for own in (read, rated))
            own, device, places = (
                [read[i] - nodes.start for i in kept],
                input_device(self.model),
                batch.sharing.places(),
            )
            rows = [torch.tensor(layer[own], device=device) for layer in places] if places else None
            with self.recording(sites, rows or torch.tensor(own, dtype=torch.long, device=device)) as recorded:
                logits = self.forward(
                    batch.tree,
                    batch.memory,
                    nodes.start,
                    nodes.stop,
                    logits_at=[rated[i] for i in guessed],
                    last_layer=last_layer,
                    places=places,
                    length=batch.length,
                    wanted=[read[i] for i in kept],
                )
            if logits is not None:
                ratings[guessed] = rate(logits, [tokens[i] for i in guessed]).cpu()
                require_finite(ratings[guessed], "logits", self.model.dtype)
            if not kept or (part := stacked(recorded)) is None:
                continue
            if len(kept) == len(read):
                hidden = part
            else:
                layers, _, width = part.values.shape
                hidden = hidden or part._replace(values=part.values.new_empty(layers, len(read), width))
                hidden.values[:, kept] = part.values
        return hidden, ratings


def _same_reads(traces: Sequence[Trace]) -> tuple[int, int]:
    """The number of traces, and of the positions that each reads."""
    if len({len(trace.read) for trace in traces}) != 1:
        raise ValueError("Give at least one trace, and the same number of read positions in each.")
    return len(traces), len(traces[0].read)
