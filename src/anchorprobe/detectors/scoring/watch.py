"""Scores the answers of the user's own `generate`, from what it computed anyway."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from itertools import dropwhile
from typing import Any

import pandas as pd
import torch
from torch import Tensor
from transformers import BatchEncoding

from anchorprobe.detectors.method import DEFAULT_METHOD
from anchorprobe.detectors.scoring.scorer import Answers, Scorer
from anchorprobe.engine.model.devices import input_device
from anchorprobe.engine.watching import Generation, Watcher
from anchorprobe.errors import AnchorprobeError
from anchorprobe.runtime.storage import digest

REMEMBERED = 20_000  # prompts


@dataclass
class Asked:
    """The prompts that `Detector.inputs` has made, by which an output's questions are known."""

    scorer: Scorer
    _rows: dict[str, dict[str, Any]] = field(default_factory=dict)
    _lengths: set[int] = field(default_factory=set)  # of the padded batches

    @property
    def pad(self) -> int:
        tokenizer = self.scorer.tokenizer
        return next(one for one in (tokenizer.pad_token_id, tokenizer.eos_token_id, 0) if one is not None)

    def encode(self, rows: pd.DataFrame) -> BatchEncoding:
        if rows.empty:
            raise AnchorprobeError("There is no question. Give at least one.")
        prompts, _ = self.scorer.prompts(rows)
        for number, reason in prompts.excluded.mask(rows.question == "", "no_question").dropna().items():
            raise AnchorprobeError(f"The question at index {number} cannot be asked: {reason}. Leave it out.")
        for ids, row in zip(prompts.prompt_ids, rows.to_dict("records"), strict=True):
            self._rows.pop(self._key(ids), None)
            self._rows[self._key(ids)] = row
        while len(self._rows) > max(REMEMBERED, len(rows)):
            del self._rows[next(iter(self._rows))]
        longest, device = prompts.prompt_ids.map(len).max(), input_device(self.scorer.engine.model)
        self._lengths.add(int(longest))
        padded = {
            "input_ids": [[self.pad] * (longest - len(ids)) + ids for ids in prompts.prompt_ids],
            "attention_mask": [[0] * (longest - len(ids)) + [1] * len(ids) for ids in prompts.prompt_ids],
        }
        return BatchEncoding({name: torch.tensor(values, device=device) for name, values in padded.items()})

    def prompt_length(self, output: Tensor) -> int:
        """How many of the output's tokens are the padded prompts. If none are, `rows_of` refuses it."""
        first = output[0].tolist()
        return max(
            (one for one in self._lengths if one < len(first) and self._key(first[:one]) in self._rows), default=0
        )

    def rows_of(self, padded: Tensor) -> pd.DataFrame:
        found = [self._rows.get(self._key(ids)) for ids in padded.tolist()]
        if None in found:
            raise AnchorprobeError(
                f"Row {found.index(None)} was generated from another prompt than this detector was trained on, so its "
                "score would mean nothing. Generate from `detector.inputs(questions)`, unchanged."
            )
        return pd.DataFrame(found).assign(id=range(len(found)))

    def _key(self, ids: list[int]) -> str:
        pad = self.pad
        return digest(list(dropwhile(lambda token: token == pad, ids)))


@dataclass(repr=False)
class Watched:
    """What `Detector.watch` has seen. It holds every step's activations, so use a new one for each batch."""

    _asked: Asked
    _watcher: Watcher
    _reader: bool
    _tabulate: Callable[..., pd.DataFrame]
    _lock: AbstractContextManager[object]  # the detector's
    _is_plain: bool  # the engine's backend

    def scores(
        self, output: Any, *, method: str = DEFAULT_METHOD, risk: float | None = None, confidence: float = 0.9
    ) -> pd.DataFrame:
        """What `Detector.score` gives, for each row of what `generate` returned."""
        tokens = getattr(output, "sequences", output)
        if not (isinstance(tokens, Tensor) and tokens.ndim == 2):
            raise AnchorprobeError("Give what `generate` returned, whole: a tensor [rows, tokens] with the prompts.")
        generation = self._watcher.generation_of(tokens)
        with self._lock:
            length = generation.length if generation else self._asked.prompt_length(tokens)
            rows = self._asked.rows_of(tokens[:, :length])
            answers = partial(self._answers, rows, generation, tokens, tokens[:, length:].tolist())
            return self._tabulate(rows, lambda key_words: [answers(key_words)], method, risk, confidence)

    def _answers(
        self,
        rows: pd.DataFrame,
        generation: Generation | None,
        tokens: Tensor,
        generated: list[list[int]],
        key_words: bool,
    ) -> Answers:
        """Without a `generation`, the answers go through the model a second time."""
        scorer = self._asked.scorer
        prompts, form = scorer.prompts(rows)
        mask = generation.mask if generation else None  # a static cache turns it into a form that is taken on trust
        if mask is not None and mask.sum(1).tolist() != list(map(len, prompts.prompt_ids)):
            raise AnchorprobeError("The model attended to the padding. Call `generate(**inputs)`, with attention_mask.")
        samples = scorer.samples(prompts, form, lambda _: generated, key_words, self._reader)
        samples["partial"] = list(map(form.goes_on, generated))
        if not generation or self._is_plain:  # whose padding or neighbours may have changed the activations
            return Answers(samples)
        recorded = self._watcher.recorded(generation, tokens, lambda row: form.ends_on_last(generated[row]))
        return Answers(samples, recorded, dict(enumerate(range(len(rows)))))
