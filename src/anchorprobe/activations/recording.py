"""Records a run's untouched pass while its answers are generated, so that no token is computed twice."""

from dataclasses import dataclass, field

import pandas as pd

from anchorprobe.activations.untouched import Rows, UntouchedPass, answered, distinct, guesses
from anchorprobe.answers.responses import ResponseFormat
from anchorprobe.engine.activation_cache import ActivationCache
from anchorprobe.runtime.shards import SHARD_ROWS, in_blocks
from anchorprobe.runtime.timing import arithmetic
from anchorprobe.spans.answer import Reader, whole_answer
from anchorprobe.spans.exact_tokens import overlapping
from anchorprobe.text import Span

# E_A is not known before the answer ends, so a block's every step is held. That may take this much memory, and a byte
# for every four parameters.
CACHE_BYTES = 2e9


@dataclass
class GenerationRecorder:
    """`answer` generates one block. It must find E_A to know which tokens to keep, and notes it in `spans`."""

    untouched: UntouchedPass
    prompts: pd.DataFrame
    max_new_tokens: int
    reader: Reader | None
    spans: dict[tuple[str, str], Span] = field(default_factory=dict)

    @property
    def possible(self) -> bool:
        """False if the user supplied responses, or if the answers may be too long to hold."""
        held = min(SHARD_ROWS, len(self.prompts)) * (self.max_new_tokens + 1) * self.untouched.vector_bytes
        room = CACHE_BYTES + self.untouched.session.checkpoint.parameters / 4
        return held <= room and not ("given" in self.prompts and self.prompts.given.ne("").any())

    def answer(self, form: ResponseFormat, block: list[list[int]]) -> list[list[int]]:
        engine = self.untouched.session.engine
        recorded = ActivationCache(self.untouched.sites, form.ends_on_last)
        with arithmetic():
            generated = engine.generate_with_cache(block, self.max_new_tokens, form.finished, recorded)
        responses = list(map(form.parse, generated))
        questions = dict(zip(map(tuple, self.prompts.prompt_ids), self.prompts.question, strict=True))
        spans = self.find([(questions[tuple(ids)], one.text) for ids, one in zip(block, responses, strict=True)])
        rows = [
            answered([*ids, *one.ids], len(ids), overlapping(map(tuple, one.offsets), [span], len(ids)))  # type: ignore[arg-type]
            for ids, one, span in zip(block, responses, spans, strict=True)
        ]
        for number, part in enumerate(in_blocks(rows, self.untouched.size)):
            self._save(part, number * self.untouched.size, recorded)
        return generated

    def find(self, pairs: list[tuple[str, str]]) -> list[Span]:
        if not self.reader:
            return [whole_answer(response) for _, response in pairs]
        new = [pair for pair in pairs if pair not in self.spans]
        self.spans |= zip(new, self.reader.spans(new), strict=True)
        return [self.spans[pair] for pair in pairs]

    def _save(self, rows: Rows, first: int, recorded: ActivationCache) -> None:
        read, ratings = [], []
        for number, row in enumerate(rows, first):
            if row:
                start = row["prompt_length"] - 1
                read += [(number, position - start) for position in distinct(row)]
                ratings.append(recorded.ratings([(number, at - start) for at, _ in guesses(row["ids"], start + 1)]))
        with arithmetic():
            hidden = recorded.hidden(read)
        self.untouched.save(rows, hidden, ratings)
