"""Finds the claims in a response of several sentences, and shows them shaded by their risk."""

from collections.abc import Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from html import escape
from typing import Any

import pandas as pd
import regex

from anchorprobe.answers.supplied import split_reasoning
from anchorprobe.spans.exact_tokens import overlapping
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
    asked, start = {word.plain for word in words(question)}, 0
    everything = words(response)
    for end in [*(found.end() for found in _SENTENCE_END.finditer(response)), len(response)]:
        sentence, start = [word for word in everything if start <= word.start < end], end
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
    for start, end in claim_spans(sample.question, sample.response):
        if tokens := overlapping(map(tuple, sample.answer_offsets), [(start, end)], sample.prompt_length):
            own = {"input_ids": sample.input_ids[: tokens[-1] + 1], "prompt_length": tokens[0], "answer_tokens": tokens}
            rows.append({**sample, **own, "id": len(rows), "start": start, "end": end})
    return pd.DataFrame(rows, columns=[*sample.index, "start", "end"])


def as_given(spans: pd.DataFrame, read: str, given: str) -> pd.DataFrame:
    """`start` and `end` in the response as the model `read` it, on one line, moved to the text as it was `given`."""
    first = len(split_reasoning(given)[0])
    moved: list[Span] = []  # what each character of `read` stands for; a tokenizer may have changed some
    for change, start, end, low, high in SequenceMatcher(None, read, given[first:], autojunk=False).get_opcodes():
        whole = [(first + low, first + high)] * (end - start)
        moved += [(at, at + 1) for at in range(first + low, first + high)] if change == "equal" else whole
    pairs = [(moved[start][0], moved[end - 1][1]) for start, end in zip(spans.start, spans.end, strict=True)]
    return pd.DataFrame([(*pair, given[slice(*pair)]) for pair in pairs], columns=["start", "end", "text"])


def _is_name(word: Word, opens: bool) -> bool:
    capital = word.text[0].isupper() and word.plain not in FUNCTION_WORDS
    return word.text.lstrip("-−")[0].isdigit() or (capital and not (opens and zipf(word.plain) > COMMON_ZIPF))
