"""The names and numbers in a response of several sentences, as samples for a detector of short answers."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import regex

from anchorprobe.answers.supplied import shown
from anchorprobe.long_answers.sentences import require_sentences, sentences
from anchorprobe.text import FUNCTION_WORDS, Span, Word, words, zipf

COMMON_ZIPF = 5.0  # a capital word that opens a sentence is a name if it is rarer than this, or one of these:
_COMMON_NAMES = """
    america american australia british california canada china chinese christmas earth england english europe european
    facebook france french german god google india japan jesus london russian trump uk washington york
    david george james john mark michael paul january february march april june july august september october november
    december monday friday saturday sunday
"""
_INSIDE_A_NAME = regex.compile(r"[ '’-]|\. | (?:of|the|de|van|von|da|la|al) ")


def claim_spans(question: str, response: str) -> Iterator[Span]:
    """Each name and number that the question does not have.

    A sentence without any is a claim as a whole, and so is one in a script that has no capitals to tell names by.
    """
    require_sentences(response)
    asked, everything = {word.plain for word in words(question)}, words(response)
    starts = [word.start for word in everything]
    for start, end in sentences(response):
        sentence = everything[bisect_left(starts, start) : bisect_left(starts, end)]
        names: list[list[Word]] = []
        for word in _names(sentence, response):
            if names and _continues(names[-1], word, response):
                names[-1].append(word)
            else:
                names.append([word])
        new = [name for name in names if not asked.issuperset(word.plain for word in name)]
        uncased = 2 * sum(bool(regex.match(r"\p{Lo}", word.text)) for word in sentence) > len(sentence)
        yield from ((one[0].start, one[-1].end) for one in (new if new and not uncased else [sentence]) if one)


def claim_samples(sample: Any, response: str) -> pd.DataFrame:
    """A sample for each claim, which ends with it. All that comes before the claim counts as its prompt.

    `sample` has the `response` on one line. The columns `start` and `end` are characters of the response itself.
    """
    rows: list[dict[str, Any]] = []
    ids = np.asarray(sample.input_ids)  # whose slices are no copies
    starts, ends = np.reshape(sample.answer_offsets, (-1, 2)).T.copy()
    moved = [at for word in re.finditer(r"\S+", shown(response)) for at in range(word.start(), word.end() + 1)]
    for given_start, given_end in claim_spans(sample.question, shown(response)):
        start, end = bisect_left(moved, given_start), bisect_left(moved, given_end)
        first, stop = sample.prompt_length + np.array([ends.searchsorted(start, "right"), starts.searchsorted(end)])
        if first < stop:
            own = {"input_ids": ids[:stop], "prompt_length": first, "answer_tokens": list(range(first, stop))}
            own |= {"response": sample.response[start:end], "start": given_start, "end": given_end}
            rows.append({**sample, **own, "id": len(rows)})
    return pd.DataFrame(rows, columns=[*sample.index, "start", "end"])


def on_one_line(response: str) -> str:
    """The response in a form of which no part is left out: its think block, and then all the rest on one line."""
    visible = shown(response or "")
    return (response or "")[: len(visible) - len(visible.lstrip())] + " ".join(visible.split())


def _names(sentence: list[Word], response: str) -> Iterator[Word]:
    for at, word in enumerate(sentence):
        if at == 0 and zipf(word.plain) > COMMON_ZIPF and word.plain not in _COMMON_NAMES.split():
            begins_one = sentence[1:] and _is_capital(sentence[1]) and response[word.end : sentence[1].start] == " "
            yield from [word] * bool(word.text[0].isdigit() or (begins_one and _is_capital(word)))  # as in New York
        elif word.text.lstrip("-−")[0].isdigit() or _is_capital(word):
            yield word


def _continues(name: list[Word], word: Word, response: str) -> bool:
    between = response[name[-1].end : word.start]
    is_year = len(name) == 2 and regex.fullmatch(r"\D+ \d\d?, \d{4}", response[name[0].start : word.end])
    return bool(is_year or _INSIDE_A_NAME.fullmatch(between))


def _is_capital(word: Word) -> bool:
    return word.text[0].isupper() and (word.plain not in FUNCTION_WORDS or word.text == "US")
