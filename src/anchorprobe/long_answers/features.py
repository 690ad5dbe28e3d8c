"""What a token probe reads of each of an answer's tokens."""

from collections.abc import Collection, Container, Iterator, Mapping, Sequence

import pandas as pd
import torch
from torch import Tensor

from anchorprobe.engine.activation_cache import ActivationCache
from anchorprobe.engine.every_token import Answer, Reading

DEPTHS = (0.375, 0.5, 0.625, 0.75)  # of the layers that are read
BLOCK_TOKENS = 4096  # of answers, about the most that are held at once
LONGEST_COPY = 6  # tokens


def layers_read(layers: int) -> list[int]:
    return sorted({int(depth * layers) for depth in DEPTHS})


class Copies:
    """Follows an answer, and tells for each token how many up to it stand just so in the prompt."""

    def __init__(self, prompt: Sequence[int], cut: Collection[int] = ()) -> None:
        seen = [None if at in cut else token for at, token in enumerate(prompt)]
        self._runs = {tuple(seen[at : at + size]) for size in range(1, LONGEST_COPY + 1) for at in range(len(seen))}
        self._last: tuple[int, ...] = ()

    def add(self, token: int) -> int:
        self._last = (*self._last, token)[-LONGEST_COPY:]
        while self._last and self._last not in self._runs:
            self._last = self._last[1:]
        return len(self._last)


def copied(answer: Answer) -> Tensor:
    """[tokens]: what `Copies` says of each."""
    copies = Copies(answer.ids[: answer.prompt_length], set(answer.cut))
    return torch.tensor(list(map(copies.add, answer.ids[answer.prompt_length :])))


def answers_of(samples: pd.DataFrame) -> list[Answer]:
    return [Answer(list(map(int, one.input_ids)), int(one.prompt_length)) for one in samples.itertuples()]


def blocks(answers: Sequence[Answer]) -> Iterator[slice]:
    """Parts of about BLOCK_TOKENS. The answers to one prompt are parted only if they are twice that."""
    first, tokens = 0, 0
    for row, (ids, length, _) in enumerate(answers):
        same_prompt = row and answers[row - 1].ids[: answers[row - 1].prompt_length] == ids[:length]
        if tokens >= BLOCK_TOKENS * (2 if same_prompt else 1):
            yield slice(first, row)
            first, tokens = row, 0
        tokens += len(ids) - length
    if answers:
        yield slice(first, len(answers))


def summary(reading: Reading) -> dict[str, Tensor]:
    """[layers, width] at the prompt's last token and over the whole reply, by which an unfamiliar row is told."""
    return {"prompt": reading.start[0].clone(), "reply": reading.hidden.float().mean(0)}


def stacked(summaries: Sequence[Mapping[str, Tensor]]) -> dict[str, Tensor]:
    return {name: torch.stack([one[name] for one in summaries]) for name in summaries[0]}


def recorder(end_ids: Container[int], layers: Sequence[int], on_host: bool = False) -> ActivationCache:
    """Keeps what `recorded_reading` needs, while the engine generates."""
    return ActivationCache(["resid"], lambda ids: ids[-1] not in end_ids, on_host, layers)


def recorded_reading(recorded: ActivationCache, row: int, tokens: int) -> Reading:
    """Of the first `tokens` that were generated in that row."""
    steps = [(row, step) for step in range(tokens + 1)]
    hidden = recorded.hidden(steps)["resid"].transpose(0, 1)
    return Reading(hidden[1:], recorded.ratings(steps[:-1]), start=hidden[:1])
