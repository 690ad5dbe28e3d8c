"""Finds the claims in a response of several sentences, and shows them shaded by their risk."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from html import escape
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd
import regex

from anchorprobe.answers.supplied import shown
from anchorprobe.text import FUNCTION_WORDS, Span, Word, words, zipf

COMMON_ZIPF = 5.0  # a capital word that opens a sentence is a name only if it is rarer than this
_SENTENCE_END = regex.compile(r"(?<!\b(?:\p{Lu}|Mrs?|Dr|St|Mt|vs|No))[.!?]+[\"'”)]*(?=\s|$)|[。！？]")
_INSIDE_A_NAME = regex.compile(r"[ '’-]|\. |,? (?=\d)| (?:of|the|de|van|von|da|la|al) ")


@dataclass(frozen=True)
class Claims:
    """A response, and a row for each of its claims: `start`, `end`, `text` and `p_hallucination`."""

    response: str
    table: pd.DataFrame

    def _repr_html_(self) -> str:
        parts, at = [], 0
        for claim in self.table.itertuples():
            shade = f"background:rgba(220,50,30,{0.7 * claim.p_hallucination:.2f});color:inherit"
            parts.append(escape(self.response[at : claim.start]))
            parts.append(f'<mark style="{shade}">{escape(claim.text)}</mark><sub>{claim.p_hallucination:.0%}</sub>')
            at = claim.end
        text = "".join(parts) + escape(self.response[at:])
        return f'<p class="tex2jax_ignore mathjax_ignore" style="white-space:pre-wrap">{text}</p>'


def claim_spans(question: str, response: str) -> Iterator[Span]:
    """Each name and number that the question does not have. A sentence without any is a claim as a whole."""
    asked = {word.plain for word in words(question)}
    ends = [found.end() for found in _SENTENCE_END.finditer(response)]
    for _, group in groupby(words(response), lambda word: bisect_right(ends, word.start)):
        sentence = list(group)
        names: list[list[Word]] = []
        for word in (word for word in sentence if _is_name(word, word is sentence[0])):
            if names and _INSIDE_A_NAME.fullmatch(response[names[-1][-1].end : word.start]):
                names[-1].append(word)
            else:
                names.append([word])
        new = [name for name in names if not asked.issuperset(word.plain for word in name)]
        yield from ((one[0].start, one[-1].end) for one in new or [sentence] if one)


def claim_samples(sample: Any) -> pd.DataFrame:
    """A sample for each claim, which ends with it. All that comes before the claim counts as its prompt."""
    rows: list[dict[str, Any]] = []
    ids = np.asarray(sample.input_ids)  # whose slices are no copies
    starts, ends = np.reshape(sample.answer_offsets, (-1, 2)).T.copy()
    for start, end in claim_spans(sample.question, sample.response):
        first, stop = sample.prompt_length + np.array([ends.searchsorted(start, "right"), starts.searchsorted(end)])
        if first < stop:
            own = {"input_ids": ids[:stop], "prompt_length": first, "answer_tokens": list(range(first, stop))}
            own |= {"response": sample.response[start:end], "start": start, "end": end}
            rows.append({**sample, **own, "id": len(rows)})
    return pd.DataFrame(rows, columns=[*sample.index, "start", "end"])


def on_one_line(response: str) -> str:
    """The response in a form of which no part is left out: its think block, and then all the rest on one line."""
    visible = shown(response or "")
    return (response or "")[: len(visible) - len(visible.lstrip())] + " ".join(visible.split())


def as_given(spans: list[Span], response: str) -> list[Span]:
    """Move spans from the line that `on_one_line` makes to the response as it was given."""
    moved = [at for word in re.finditer(r"\S+", shown(response)) for at in range(word.start(), word.end() + 1)]
    return [(moved[start], moved[end - 1] + 1) for start, end in spans]


def _is_name(word: Word, opens: bool) -> bool:
    capital = word.text[0].isupper() and word.plain not in FUNCTION_WORDS
    return word.text.lstrip("-−")[0].isdigit() or (capital and not (opens and zipf(word.plain) > COMMON_ZIPF))
