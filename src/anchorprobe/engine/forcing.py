"""Tokens that generation must take, whatever the model finds likeliest."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

Finished = Callable[[list[int]], bool]


@dataclass(frozen=True)
class Forcing:
    """Stands wherever generation takes a `finished`, and also decides some of the tokens.

    `forced(an answer's tokens so far)` is its next token, or None to leave that to the model.
    """

    finished: Finished
    forced: Callable[[list[int]], int | None]

    def __call__(self, ids: list[int]) -> bool:
        return self.finished(ids)


def with_forced(finished: Finished, answers: Iterable[list[int]], chosen: Sequence[int]) -> list[int]:
    """The next token of each answer: the one that is forced, or else the one that the model has `chosen`."""
    if not isinstance(finished, Forcing):
        return list(chosen)
    forced = map(finished.forced, answers)
    return [own if token is None else token for token, own in zip(forced, chosen, strict=True)]
