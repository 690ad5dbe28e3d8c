"""Records a run's untouched pass while its answers are generated, so that no token is computed twice."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from anchorprobe.activations.untouched import Answered, UntouchedPass, answered, distinct, guesses
from anchorprobe.answers.responses import ResponseFormat
from anchorprobe.engine.activation_cache import ActivationCache
from anchorprobe.engine.decoding import Answers, Deliver
from anchorprobe.models.placement import recorded_rows
from anchorprobe.runtime.shards import JsonRows, in_blocks
from anchorprobe.runtime.tensor_rows import Named
from anchorprobe.runtime.timing import arithmetic
from anchorprobe.spans.answer import Reader, whole_answer
from anchorprobe.spans.exact_tokens import overlapping
from anchorprobe.text import Span


class _Recording(NamedTuple):
    tokens: list[int]
    row: Answered | None
    tensors: Named


@dataclass
class GenerationRecorder(JsonRows):
    """The layout of the answers' shards, which stores each new answer's untouched pass before the answer itself.

    It must find E_A to know which tokens to keep, and notes it in `spans`.
    """

    untouched: UntouchedPass
    prompts: pd.DataFrame
    max_new_tokens: int
    reader: Reader | None
    spans: dict[tuple[str, str], Span] = field(default_factory=dict)

    @property
    def rows_at_once(self) -> int:
        """0 if the user supplied responses, or if the answers may be too long to hold.

        E_A is not known before an answer ends, so its every step is held.
        """
        if "given" in self.prompts and self.prompts.given.ne("").any():
            return 0
        session, row_gb = self.untouched.session, (self.max_new_tokens + 1) * self.untouched.vector_bytes / 1e9
        billions = session.checkpoint.parameters / 1e9
        return recorded_rows(session.room, session.rows_at_once, len(self.prompts), row_gb, billions)

    def answer(self, form: ResponseFormat, prompts: list[list[int]], deliver: Deliver) -> None:
        """Generate, and `deliver` what `write` takes."""
        recorded = ActivationCache(self.untouched.sites, form.ends_on_last, on_host=bool(self.untouched.session.room))

        def finished(answers: Answers) -> None:
            own = [prompts[row] for row in answers]
            deliver(dict(zip(answers, self._recordings(form, own, answers, recorded), strict=True)))

        engine = self.untouched.session.engine
        with arithmetic():
            engine.stream(prompts, self.max_new_tokens, form.finished, finished, self.rows_at_once, recorded)

    def write(self, path: Path, results: list[Any], keys: list[int]) -> None:
        for part in in_blocks([one for one in results if isinstance(one, _Recording)], self.untouched.size):
            self.untouched.save([one.row for one in part], [one.tensors for one in part])
        super().write(path, [one.tokens if isinstance(one, _Recording) else one for one in results], keys)

    def wait(self) -> None:
        self.untouched.layout.wait()

    def find(self, pairs: list[tuple[str, str]]) -> list[Span]:
        if not self.reader:
            return [whole_answer(response) for _, response in pairs]
        new = [pair for pair in pairs if pair not in self.spans]
        self.spans |= zip(new, self.reader.spans(new), strict=True)
        return [self.spans[pair] for pair in pairs]

    @cached_property
    def _questions(self) -> dict[tuple[int, ...], str]:
        return dict(zip(map(tuple, self.prompts.prompt_ids), self.prompts.question, strict=True))

    def _recordings(
        self, form: ResponseFormat, prompts: list[list[int]], answers: Answers, recorded: ActivationCache
    ) -> list[_Recording]:
        responses = list(map(form.parse, answers.values()))
        spans = self.find(
            [(self._questions[tuple(ids)], one.text) for ids, one in zip(prompts, responses, strict=True)]
        )
        rows = [
            answered([*ids, *one.ids], len(ids), overlapping(map(tuple, one.offsets), [span], len(ids)))  # type: ignore[arg-type]
            for ids, one, span in zip(prompts, responses, spans, strict=True)
        ]
        read, ratings = [], []
        for number, row in zip(answers, rows, strict=True):
            if row:
                start = row["prompt_length"] - 1
                read += [(number, position - start) for position in distinct(row)]
                ratings.append(recorded.ratings([(number, at - start) for at, _ in guesses(row["ids"], start + 1)]))
        with arithmetic():
            hidden = recorded.hidden(read) if read else {}
        tensors = self.untouched.by_row(rows, hidden, ratings)
        return list(map(_Recording, answers.values(), rows, tensors))
