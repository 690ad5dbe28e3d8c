"""Maps the spans of question and answer to token positions, and draws the random control."""

from bisect import bisect_left
from collections.abc import Iterable, Mapping
from itertools import accumulate
from pathlib import Path
from typing import Any

import pandas as pd

from anchorprobe.config.options import SpanOptions
from anchorprobe.models.chat import Chat
from anchorprobe.runtime.progress import counted
from anchorprobe.runtime.shards import Shards
from anchorprobe.runtime.storage import digest
from anchorprobe.spans import extractor
from anchorprobe.spans.answer import Reader, whole_answer
from anchorprobe.spans.question import QuestionSpans, from_fields, from_key_words
from anchorprobe.spans.reasoning import reasoning_tokens
from anchorprobe.text import FUNCTION_WORDS, Span, split_options, words


def find_exact_tokens(
    answers: pd.DataFrame,
    options: SpanOptions,
    reader: Reader | None,
    seed: int,
    shards: Shards | None,
    replies: Path | None = None,
    known: Mapping[tuple[str, str], Span] | None = None,
) -> pd.DataFrame:
    """Return a row per answer with its `input_ids`, and the positions of E_Q, E_A and the control among them.

    `answers` has no gold answers and no labels, so that no span can leak them into a probe.
    The reader's work is kept in `shards`, and the extractor's in `replies`. `known` has the spans that the same reader
    has already found, by question and response.
    """
    pairs = list(zip(answers.question, answers.response, strict=True))
    chat = Chat(options.extractor, replies) if options.extractor else None
    spans = key_entities(pairs, options, reader, shards, chat, known)
    if chat and options.question == "llm":
        stated = extractor.question_spans(chat, list(answers.question))
    elif options.question == "auto":
        stated = list(
            map(from_fields, (split_options(one)[0] for one in answers.question), answers.subject, answers.property)
        )
    else:
        stated = [None] * len(answers)
    rows = [
        _exact_tokens(*row, options, seed)
        for row in zip(answers.itertuples(), stated, counted(spans, "row"), strict=True)
    ]
    found = answers.filter(["id", "response", "truncated", "reasoning_truncated", "excluded"]).join(pd.DataFrame(rows))
    found.loc[found.excluded.isna() & (found.question_tokens.map(len) == 0), "excluded"] = "no_key_words"
    found.attrs = answers.attrs
    return found


def key_entities(
    pairs: list[tuple[str, str]],
    options: SpanOptions,
    reader: Reader | None,
    shards: Shards | None,
    chat: Chat | None,
    known: Mapping[tuple[str, str], Span] | None = None,
) -> list[Span]:
    """The characters of E_A in each (question, response)."""
    if chat and options.answer == "llm":
        return extractor.answer_spans(chat, pairs)
    if not reader:
        return [whole_answer(response) for _, response in pairs]
    found = dict(known or {})

    def read(block: list[tuple[str, str]]) -> list[Span]:
        new = [pair for pair in block if pair not in found]
        found.update(zip(new, reader.spans(new), strict=True))
        return [found[pair] for pair in block]

    return shards.map(pairs, read, reader.identity) if shards else read(pairs)


def overlapping(offsets: Iterable[Span], spans: list[Span], first_position: int = 0) -> list[int]:
    """The positions of the tokens that cover any character of the spans."""
    ordered = sorted(spans)
    starts, reach = [start for start, _ in ordered], list(accumulate((end for _, end in ordered), max))
    return [
        position
        for position, (start, end) in enumerate(offsets, first_position)
        if (begun := bisect_left(starts, end)) and reach[begun - 1] > start
    ]


def _exact_tokens(
    row: Any, stated: QuestionSpans | None, answer: Span, options: SpanOptions, seed: int
) -> dict[str, Any]:
    prompt_length = len(row.prompt_ids)
    offsets, passage = (
        [tuple(pair) for pair in row.prompt_offsets],
        [int(at) for at in getattr(row, "context_tokens", ())],
    )
    for position in passage:  # a token that covers an end of both is the passage's
        offsets[position] = (-1, -1)
    stem, _ = split_options(row.question)  # the options of a multiple choice are never cut
    whole_question = overlapping(offsets, [(0, len(stem))])

    def fits(spans: list[Span]) -> bool:
        return len(overlapping(offsets, spans)) <= options.key_word_share * len(whole_question)

    if row.excluded == "prompt_too_long":  # the search for key words grows with the square of the length
        stated = QuestionSpans([], [], "key_words")
    found = stated or from_key_words(stem, fits)
    spans = sorted(found.subject + found.property)
    exact = overlapping(offsets, spans)
    others = [position for position in whole_question if position not in exact]
    others.sort(key=lambda position: digest("control", seed, row.question, position - whole_question[0]))

    exact_words = [row.question[start:end] for start, end in spans]
    key_words = {word.plain for word in words(" ".join(exact_words))} - FUNCTION_WORDS
    # Offsets count from the start of the response, so the reasoning's are negative.
    said = [(words(reasoning := getattr(row, "reasoning", "")), -len(reasoning)), (words(row.response), 0)]
    echoes = [(word.start + at, word.end + at) for own, at in said for word in own if word.plain in key_words]
    return {
        "input_ids": [int(token) for token in (*row.prompt_ids, *row.answer_ids)],
        "prompt_length": prompt_length,
        "question_tokens": exact,
        "subject_tokens": overlapping(offsets, found.subject),
        "property_tokens": overlapping(offsets, found.property),
        "control_tokens": sorted(others[: len(exact)]),
        "answer_tokens": overlapping(row.answer_offsets, [answer], prompt_length),
        "reasoning_tokens": reasoning_tokens(reasoning, row.answer_offsets, prompt_length),
        "echo_tokens": overlapping(row.answer_offsets, echoes, prompt_length),
        "exact_question": exact_words,
        "exact_answer": row.response[answer[0] : answer[1]],
        "span_source": found.source,
        "context": getattr(row, "context", ""),
        "context_tokens": passage,
    }
