"""Scores the answers of the user's own `generate`, from what it computed anyway."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pandas as pd
from torch import Tensor
from transformers import StoppingCriteriaList

from anchorprobe.answers.responses import ResponseFormat
from anchorprobe.detectors.scoring.asked import Asked
from anchorprobe.detectors.scoring.base import OTHER_PROMPT, Answers
from anchorprobe.detectors.scoring.stream import Callback, Stream
from anchorprobe.engine.watching import Generation, Watcher
from anchorprobe.errors import AnchorprobeError

log = logging.getLogger(__name__)


@dataclass(repr=False)
class Watched:
    """What `Detector.watch` has seen. It holds every step's activations, so use a new one for each batch."""

    _asked: Asked
    _watcher: Watcher
    _reader: bool
    _tabulate: Callable[..., pd.DataFrame]
    _lock: AbstractContextManager[object]  # the detector's
    _is_plain: bool  # the engine's backend
    _streams: list[Stream] = field(default_factory=list)

    def stream(self, callback: Callback | None = None, *, stop_above: float | None = None) -> StoppingCriteriaList:
        """Give this to `generate` as its `stopping_criteria`, to get each token's score one step after it is written.

        `callback` gets a `ScoredToken` for each, and stops that row by returning true. A row also stops once the
        probability of its answer so far is over `stop_above`. The last token of an answer that was cut off is sent
        when the block ends, or when `scores` is called.
        """
        self._streams.append(Stream(self._asked.scorer, self._watcher, callback, stop_above))
        return StoppingCriteriaList(self._streams[-1:])

    def _finish_streams(self) -> None:
        with self._lock:
            for stream in self._streams:
                stream.finish()

    def scores(
        self, output: Any, *, method: str | None = None, risk: float | None = None, confidence: float = 0.9
    ) -> pd.DataFrame:
        """What `Detector.score` gives, for each row of what `generate` returned."""
        tokens = getattr(output, "sequences", output)
        if not (isinstance(tokens, Tensor) and tokens.ndim == 2):
            raise AnchorprobeError("Give what `generate` returned, whole: a tensor [rows, tokens] with the prompts.")
        generation = self._watcher.generation_of(tokens)
        with self._lock:
            for stream in self._streams:
                stream.finish(generation)
            if not (length := generation.length if generation else self._asked.prompt_length(tokens)):
                raise AnchorprobeError(
                    "Hooks do not see a compiled model's prompt. Generate from `detector.inputs`, or give the "
                    "conversations to `score`."
                )
            # A static cache turns the mask into a form that is taken on trust.
            rows = self._asked.rows_of(tokens[:, :length], generation.mask if generation else None)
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
        prompts, form = self._prompts(rows)
        samples = scorer.samples(prompts, form, lambda _: generated, key_words, self._reader)
        endings = [scorer.ending(form, own) for own in generated]
        samples["partial"] = [goes_on for goes_on, _ in endings]
        samples[OTHER_PROMPT] = prompts[OTHER_PROMPT]
        if not generation or self._is_plain:  # whose padding or neighbours may have changed the activations
            return Answers(samples)
        recorded = self._watcher.recorded(generation, tokens, lambda row: endings[row][1])
        return Answers(samples, recorded, dict(enumerate(range(len(rows)))))

    def _prompts(self, rows: pd.DataFrame) -> tuple[pd.DataFrame, ResponseFormat]:
        """In a prompt of the user's own, it is not known where the question's words are."""
        prompts, form = self._asked.scorer.prompts(rows.drop(columns="own_ids", errors="ignore"))
        own = rows.get("own_ids", pd.Series()).dropna()
        prompts[OTHER_PROMPT] = prompts.index.isin(own.index)
        for number, ids in own.items():
            prompts.at[number, "prompt_ids"], prompts.at[number, "prompt_offsets"] = ids, [[-1, -1]] * len(ids)
            prompts.at[number, "excluded"] = None
        if len(own):
            log.warning(
                "Warning: %d of these prompts are not of the kind that the detector was trained on, so their "
                "probabilities may be off, and they have the note other_prompt. Its own is:\n%s",
                *(len(own), prompts.attrs["prompt"]),
            )
        return prompts, form
