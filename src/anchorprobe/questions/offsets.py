"""Notices spans whose offsets were counted in other units than characters, and so are shifted."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import accumulate
from unicodedata import combining

from anchorprobe.text import UNSPACED, Span

# How many units a program may count for the character at a place.
_UNITS: dict[str, Callable[[str, int], int]] = {
    "UTF-16 units, as JavaScript does, where an emoji is two": lambda text, at: 1 + (text[at] > "\uffff"),
    "a line break of CR and LF as one character": lambda text, at: text[at : at + 2] != "\r\n",
    "bytes of UTF-8": lambda text, at: len(text[at].encode(errors="replace")),
    "a letter and its accent as one character": lambda text, at: not combining(text[at]),
    "a line break as CR and LF, where the response has only LF": lambda text, at: 1 + (text[at] == "\n"),
}
_SHIFTS = {
    "from 1": (1, 1),
    "up to the last character, and not the one after it": (0, -1),
    "from 1 up to the last character": (1, 0),
}
_FEWEST_SHIFTED = 5  # spans that show one of the latter, or a line break that is no longer there
_SURE = list(_UNITS)[:-1]  # the text itself says where these differ, so one span is enough
_MANY, _TOO_OFTEN = 20, 0.2  # in data that people have marked, under 1% of spans split a word


def other_readings(response: str, spans: list[Span]) -> Iterator[tuple[str, list[Span]]]:
    """For each way of counting, the characters that the spans would then mean."""
    for name, units in _UNITS.items() if not response.isascii() or "\n" in response else ():
        places = [0, *accumulate(units(response, at) for at in range(len(response)))]
        yield name, [(bisect_left(places, start), bisect_left(places, end)) for start, end in spans]
    for name, (before, after) in _SHIFTS.items():
        yield name, [(start - before, end - after) for start, end in spans]


def fits_words(response: str, span: Span) -> bool:
    """Whether the span lies in the response, and splits no word."""

    def splits(at: int) -> bool:
        around = response[max(0, at - 1) : at + 1]
        return bool(re.fullmatch(r"[^\W_]{2}", around)) and not UNSPACED.search(around)

    return 0 <= span[0] <= span[1] <= len(response) and not any(map(splits, span))


def advice(counted: str) -> str:
    return f"They seem to count {counted}. Count characters as Python does: from 0, with the end after the last one"


class Offsets:
    """Compares the spans of a whole file with the words of its responses."""

    def __init__(self) -> None:
        self._differ, self._mended = Counter[str](), Counter[str]()
        self._spans = self._splitting = 0
        self._example: dict[str, str] = {}

    def note(self, response: str, spans: list[Span]) -> None:
        fitting = [fits_words(response, span) for span in spans]
        self._spans, self._splitting = self._spans + len(spans), self._splitting + fitting.count(False)
        for name, others in other_readings(response, spans) if spans else ():
            for span, fits, other in zip(spans, fitting, others, strict=True):
                if other != span:
                    self._differ[name] += 1
                    self._mended[name] += fits_words(response, other) - fits
                    if not fits and fits_words(response, other):
                        shown = (repr(response[slice(*one)][:40]) for one in (span, other))
                        self._example.setdefault(name, " for ".join(shown))

    def require_characters(self) -> None:
        """Raise if another way of counting makes whole words of a good part of the spans that it would move."""
        for name, mended in self._mended.most_common():
            if mended >= max(1 if name in _SURE else _FEWEST_SHIFTED, self._differ[name] / 3):
                raise ValueError(f"the spans split words, as in {self._example[name]}. {advice(name)}")

    @property
    def warning(self) -> str | None:
        if self._spans >= _MANY and self._splitting > _TOO_OFTEN * self._spans:
            return f"{self._splitting} of {self._spans} spans split a word, so their offsets may be shifted"
        return None
