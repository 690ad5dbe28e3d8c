"""Scores tokens while `generate` writes them, as one of its stopping criteria."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import StoppingCriteria

from anchorprobe.detectors.scores import calibrated
from anchorprobe.detectors.scoring.base import BaseScorer
from anchorprobe.engine.every_token import Answer, Reading
from anchorprobe.engine.watching import Generation, Watcher
from anchorprobe.errors import AnchorprobeError
from anchorprobe.long_answers.features import Copies
from anchorprobe.long_answers.probe import TokenProbe
from anchorprobe.long_answers.scoring import read
from anchorprobe.runtime.precision import full_float32


class ScoredToken(NamedTuple):
    """Both probabilities are those that the answer would get if it ended with this token."""

    row: int
    position: int  # among the generated tokens, from 0
    token: int
    text: str  # what the answer has gained. Space and the first bytes of a character wait for what follows them
    p_token_unsupported: float
    p_hallucination: float  # of the answer so far


Callback = Callable[[ScoredToken], object]


@dataclass
class _Rows:
    """Those of one call of `generate`."""

    generation: Generation
    prompts: list[list[int]]
    copies: list[Copies]
    output: Tensor  # [rows, tokens] so far. The last token has not been scored
    going: list[int]
    stopped: set[int] = field(default_factory=set)  # whose next token was chosen already, and is their last
    sent: dict[int, int] = field(default_factory=dict)  # the characters of each answer that the callback has had
    features: Tensor = field(default_factory=lambda: torch.empty(0))  # [all rows, tokens, features]


class Stream(StoppingCriteria):
    """A token is scored once the model has read it, which is when the next one has been chosen."""

    def __init__(
        self, scorer: BaseScorer, watcher: Watcher, callback: Callback | None, stop_above: float | None
    ) -> None:
        if scorer.about.kind != "long":
            raise AnchorprobeError("This detector scores whole short answers. To stream, use one trained on spans.")
        if stop_above is not None and not 0 <= stop_above <= 1:
            raise AnchorprobeError(f"stop_above is a probability between 0 and 1, and not {stop_above!r}.")
        self._scorer, self._watcher, self._callback = scorer, watcher, callback
        self._probe, self._limit = TokenProbe(scorer.weights), 1 if stop_above is None else stop_above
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
            self.finish()
            padded = input_ids[:, : generation.length]
            mask = torch.ones_like(padded) if generation.mask is None else generation.mask
            prompts = [ids[own.bool()].tolist() for ids, own in zip(padded, mask, strict=True)]
            self._rows = _Rows(generation, prompts, list(map(Copies, prompts)), input_ids, list(range(len(prompts))))
        if steps > 1:
            reading = Reading(generation.hidden[-1]["resid"].transpose(0, 1), generation.ratings[-1])
            stop[self._score(self._rows, reading, input_ids[:, -1].tolist())] = True
        self._rows.output = input_ids
        return stop.to(input_ids.device)

    def finish(self, only: Generation | None = None) -> None:
        """Score the last token of each answer that was cut off. `generate` never has the model read that one."""
        if only and self._rows and self._rows.generation is not only:  # another call may be under way
            return
        rows, self._rows = self._rows, None
        if not (rows and self._callback):
            return
        generation, answers = rows.generation, rows.output[:, rows.generation.length :].tolist()
        if not (going := [row for row in rows.going if answers[row][-1] not in self._scorer.about.end_ids]):
            return
        steps, recorded = len(answers[0]), self._watcher.recorded(generation, rows.output, going.__contains__)
        if recorded.has((going[0], steps)):
            last = recorded.hidden([(row, steps) for row in going])["resid"].transpose(0, 1)
        else:  # the model's cache cannot be extended
            whole = [Answer(rows.prompts[row] + answers[row], len(rows.prompts[row])) for row in going]
            last = torch.stack([one.hidden[-1] for one in read(self._scorer.engine, whole, attention=False)])
        hidden = last.new_zeros(len(answers), *last.shape[1:])
        hidden[going] = last
        self._score(rows, Reading(hidden, recorded.ratings([(row, steps - 1) for row in range(len(answers))])), None)

    def _score(self, rows: _Rows, reading: Reading, following: list[int] | None) -> list[int]:
        """Score the last token of `rows.output`, given each row's next one if there is any. Return the rows to stop."""
        scorer, tokens = self._scorer, rows.output[:, -1].tolist()
        rows.going = [row for row in rows.going if tokens[row] not in scorer.about.end_ids]
        with full_float32():
            new = self._probe.features(reading, torch.tensor(list(map(Copies.add, rows.copies, tokens))))
            rows.features = torch.cat([rows.features, new[:, None]], dim=1)
            each, whole = self._probe.logits(rows.features[rows.going])
        p = calibrated(whole, scorer.weights[f"{self._probe.name}.calibration"]).tolist()
        stopping = []
        for row, p_token, p_answer in zip(rows.going, each[:, -1].sigmoid().tolist(), p, strict=True):
            is_last = following is None or row in rows.stopped or following[row] in scorer.about.end_ids
            text = self._gained(rows, row, is_last) if self._callback else ""
            found = ScoredToken(row, each.shape[1] - 1, tokens[row], text, p_token, p_answer)
            if (self._callback and self._callback(found)) or p_answer > self._limit:
                stopping.append(row)
        rows.going = [row for row in rows.going if row not in rows.stopped]
        rows.stopped.update(stopping)
        return stopping

    def _gained(self, rows: _Rows, row: int, is_last: bool) -> str:
        """How a token decodes depends on its neighbours, so the whole answer is decoded, as `scores` does it."""
        ids = rows.output[row, rows.generation.length :].tolist()
        text = self._scorer.tokenizer.backend_tokenizer.decode(ids, skip_special_tokens=False)
        text, sent = (text if is_last else text.rstrip("\ufffd")).strip(), rows.sent.get(row, 0)
        rows.sent[row] = max(sent, len(text))
        return text[sent:]
