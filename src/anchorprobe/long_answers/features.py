"""What a token probe reads of each of an answer's tokens, and how a run stores that."""

from collections.abc import Collection, Iterator, Sequence
from itertools import accumulate, pairwise
from pathlib import Path

import pandas as pd
import torch
from torch import Tensor

from anchorprobe.activations.store import listed_tensors
from anchorprobe.engine.every_token import Answer, Reading, read_every_token
from anchorprobe.models.session import Session
from anchorprobe.runtime.shards import RowStore, Shards
from anchorprobe.runtime.storage import read_json, write_json
from anchorprobe.runtime.tensor_rows import TensorRows
from anchorprobe.runtime.timing import arithmetic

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


def store_readings(session: Session, samples: pd.DataFrame, shards: Shards, index: Path) -> None:
    """Store a shard for each of the `blocks`, with the fields of its answers' `Reading`s one below the other."""
    answers, layers = answers_of(samples), layers_read(session.checkpoint.layers)
    attention = not session.checkpoint.default_cut_only

    def compute(rows: list[Answer]) -> list[dict[str, Tensor]]:
        engine = session.engine
        with arithmetic():
            return list(map(vars, read_every_token(engine, rows, layers, attention)))

    parts, layout = [answers[rows] for rows in blocks(answers)], TensorRows(session.device, axis=0)
    paths = RowStore(shards, parts, [session.identity, layers], layout).fill(compute)
    write_json(
        index, {**session.identity, "layers": layers, "shards": [path.name for path in paths], "ids": list(samples.id)}
    )


class StoredReadings(Sequence[Reading]):
    """Each answer's, mapped from its shard when it is asked for."""

    def __init__(self, index: Path, answers: Sequence[Answer]) -> None:
        self._index, self._places = index, list[tuple[str, slice]]()
        for rows, shard in zip(blocks(answers), read_json(index)["shards"], strict=True):
            ends = accumulate((len(one.ids) - one.prompt_length for one in answers[rows]), initial=0)
            self._places += [(shard, slice(*tokens)) for tokens in pairwise(ends)]

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, row: int) -> Reading:  # type: ignore[override]
        shard, tokens = self._places[row]
        return Reading(
            *(next(listed_tensors(self._index, [shard], name))[tokens] for name in Reading.__dataclass_fields__)
        )
