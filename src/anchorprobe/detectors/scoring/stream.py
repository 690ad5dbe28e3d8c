"""Scores tokens while `generate` writes them, as one of its stopping criteria."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import StoppingCriteria

from anchorprobe.detectors.scores import calibrated
from anchorprobe.detectors.scoring.scorer import Scorer
from anchorprobe.engine.every_token import Reading
from anchorprobe.engine.model.arithmetic import full_float32
from anchorprobe.engine.watching import Generation, Watcher
from anchorprobe.errors import AnchorprobeError
from anchorprobe.long_answers.features import Copies
from anchorprobe.long_answers.methods import METHODS
from anchorprobe.long_answers.probe import TokenProbe


class ScoredToken(NamedTuple):
    """Both probabilities are those that the answer would get if it ended with this token."""

    row: int
    position: int  # among the generated tokens, from 0
    token: int
    text: str
    p_token_unsupported: float
    p_hallucination: float  # of the answer so far


Callback = Callable[[ScoredToken], object]


@dataclass
class _Rows:
    """Those of one call of `generate` that are still being written."""

    generation: Generation
    going: list[int]
    copies: list[Copies]
    features: Tensor = field(default_factory=lambda: torch.empty(0))  # [all rows, tokens, features]


class Stream(StoppingCriteria):
    """A token is scored once the model has read it, which is when the next one has been chosen."""

    def __init__(self, scorer: Scorer, watcher: Watcher, callback: Callback | None, stop_above: float | None) -> None:
        self._scorer, self._watcher, self._callback = scorer, watcher, callback
        self._probe, self._limit = TokenProbe(METHODS[0], scorer.weights), 1 if stop_above is None else stop_above
        self._rows: _Rows | None = None

    def __call__(self, input_ids: Tensor, scores: Any, **more: Any) -> Tensor:
        generation, stop = self._watcher.under_way(), torch.zeros(len(input_ids), dtype=torch.bool)
        steps = input_ids.shape[1] - generation.length if generation else -1
        if (
            not generation
            or generation.reordered
            or (steps, len(input_ids)) != (len(generation.hidden), len(generation.fed[0]))
        ):
            raise AnchorprobeError(
                "Scores stream only within `watch`, from greedy decoding or sampling on a model that is not compiled. "
                "Otherwise give the finished responses to `score`."
            )
        if self._rows is None or self._rows.generation is not generation:
            mask = (
                generation.mask if generation.mask is not None else torch.ones_like(input_ids[:, : generation.length])
            )
            prompts = [
                ids[own.bool()].tolist() for ids, own in zip(input_ids[:, : generation.length], mask, strict=True)
            ]
            self._rows = _Rows(generation, list(range(len(prompts))), list(map(Copies, prompts)))
        if steps > 1:
            stop[self._score(self._rows, input_ids[:, -2].tolist())] = True
        return stop.to(input_ids.device)

    def _score(self, rows: _Rows, tokens: list[int]) -> list[int]:
        """Score the last token that was read of each row, and return the rows to stop."""
        scorer, generation = self._scorer, rows.generation
        rows.going = [row for row in rows.going if tokens[row] not in scorer.about.end_ids]
        reading = Reading(generation.hidden[-1]["resid"].transpose(0, 1), generation.ratings[-1], torch.empty(0, 0, 2))
        with full_float32():
            new = self._probe.features(reading, torch.tensor(list(map(Copies.add, rows.copies, tokens))))
            rows.features = torch.cat([rows.features, new[:, None]], dim=1)
            each, whole = self._probe.logits(rows.features[rows.going])
        p = calibrated(whole, scorer.weights[f"{self._probe.method.name}.calibration"]).tolist()
        stopped = []
        for row, p_token, p_answer in zip(rows.going, each[:, -1].sigmoid().tolist(), p, strict=True):
            text = scorer.tokenizer.backend_tokenizer.decode([tokens[row]]) if self._callback else ""
            found = ScoredToken(row, each.shape[1] - 1, tokens[row], text, p_token, p_answer)
            if (self._callback and self._callback(found)) or p_answer > self._limit:
                stopped.append(row)
        rows.going = [row for row in rows.going if row not in stopped]
        return stopped
