"""Generates an answer to each prompt."""

import json
import math
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Protocol

import pandas as pd
from transformers import PreTrainedTokenizerBase

from anchorprobe.answers.prompts import load_tokenizer, special_ids
from anchorprobe.answers.responses import Response, ResponseFormat
from anchorprobe.answers.supplied import THINK_END, THINK_START
from anchorprobe.engine.decoding import Deliver
from anchorprobe.models.checkpoints import Checkpoint
from anchorprobe.models.session import Session
from anchorprobe.runtime.progress import working_on
from anchorprobe.runtime.shards import JsonRows, Layout, RowStore, Shards, in_blocks
from anchorprobe.runtime.timing import arithmetic


class Recorder(Layout, Protocol):
    """Generates in its own way, and stores more of a new answer than its tokens."""

    def answer(self, form: ResponseFormat, prompts: list[list[int]], deliver: Deliver) -> None: ...


def generate_answers(
    prompts: pd.DataFrame,
    session: Session,
    max_new_tokens: int,
    shards: Shards,
    recorder: Recorder | None = None,
    whole: bool = False,
) -> pd.DataFrame:
    """Return `prompts` with the columns of `with_answers`. The model's identity and dtype go into its attrs."""
    form = response_format(session.checkpoint, prompts)
    given = [session.identity, max_new_tokens, *form.identity]
    finished = form.ended if whole else form.finished

    def answer(asked: list[list[int]], deliver: Deliver) -> None:
        if recorder:
            return recorder.answer(form, asked, deliver)
        engine = session.engine
        with arithmetic():
            return engine.stream(asked, max_new_tokens, finished, deliver, session.rows_at_once)

    def generate(rows: list[list[int]]) -> list[list[int]]:
        store = RowStore(shards, in_blocks(rows), given, recorder or JsonRows())
        if missing := store.missing:
            with working_on(store.meter, len(missing)):
                answer([rows[row] for row in missing], lambda new: store.add({missing[at]: new[at] for at in new}))
        store.finish()
        return store.results()

    answers = with_answers(prompts, form, generate, whole)
    answers.attrs = {**prompts.attrs, **session.identity, "device": session.device}
    answers.attrs |= {"backend": session.backend, "quantisation": session.checkpoint.quantisation}
    answers.attrs |= {"offloaded": True} if session.room else {}
    return answers


def with_answers(
    prompts: pd.DataFrame,
    form: ResponseFormat,
    generate: Callable[[list[list[int]]], list[list[int]]],
    whole: bool = False,
) -> pd.DataFrame:
    """Add `answer_ids`, `response`, `answer_offsets`, `truncated` and `reasoning`, and exclude rows without an answer.

    Under a budget for the thought it adds `reasoning_truncated` too. A row with text in the column `given` has that
    for its response. That is one line, unless it is read `whole`.
    """
    given = prompts.given if "given" in prompts else pd.Series("", prompts.index)
    parsed = {row: Response([], given[row], [], False, reason) for row, reason in prompts.excluded.dropna().items()}
    asked = prompts[prompts.excluded.isna() & (given == "")]
    generated = generate([[int(token) for token in ids] for ids in asked.prompt_ids])
    parsed |= zip(asked.index, map(form.parse_whole if whole else form.parse, generated), strict=True)
    for row in prompts.index.difference(list(parsed)):
        parsed[row] = (form.whole if whole else form.given)(given[row])
        if len(prompts.prompt_ids[row]) + len(parsed[row].ids) > (prompts.attrs.get("max_positions") or math.inf):
            parsed[row] = Response([], given[row], [], False, "response_too_long")
    responses = pd.DataFrame(asdict(parsed[row]) for row in prompts.index)
    return prompts.assign(
        answer_ids=responses.ids,
        response=responses.text,
        answer_offsets=responses.offsets,
        truncated=responses.truncated,
        reasoning=responses.reasoning,
        **({"reasoning_truncated": responses.reasoning_truncated} if form.thinking_budget else {}),
        excluded=responses.excluded.astype("str"),
    )


def response_format(checkpoint: Checkpoint, prompts: pd.DataFrame) -> ResponseFormat:
    """How this model's answers to these prompts start and end."""
    tokenizer = load_tokenizer(checkpoint)
    return ResponseFormat.of(prompts, tokenizer, _end_ids(tokenizer, checkpoint.folder))


def _end_ids(tokenizer: PreTrainedTokenizerBase, folder: Path) -> frozenset[int]:
    """The tokens that end an answer. Nothing else is taken from the generation config, so decoding stays greedy."""
    ends = special_ids(tokenizer)
    if (config := folder / "generation_config.json").exists():
        stated = json.loads(config.read_bytes()).get("eos_token_id")
        ends |= {stated} if isinstance(stated, int) else set(stated or ())
    added = tokenizer.get_added_vocab()
    return frozenset(ends - {added.get(THINK_START), added.get(THINK_END)})
