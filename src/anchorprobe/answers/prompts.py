"""Puts each question into the model's prompt, and tokenizes it."""

import json
import math
import re
from collections.abc import Sequence
from itertools import compress, pairwise, repeat

import pandas as pd
from jinja2 import TemplateError
from transformers import AutoTokenizer, PreTrainedTokenizerBase

from anchorprobe.config.placeholders import CONTEXT, QUESTION
from anchorprobe.config.prompt import PromptOptions
from anchorprobe.errors import AnchorprobeError
from anchorprobe.models.checkpoints import Checkpoint
from anchorprobe.models.revisions import at_revision

REFUSED = "conversation_refused"  # the chat template rejects a conversation, or leaves one of its turns out
# The reasons for which a question is never put to the model.
NOT_ASKED = ("prompt_too_long", "special_token_in_question", "question_is_an_example", "no_context", REFUSED)
_SLOT, _PASSAGE_SLOT = "\ue000question\ue000", "\ue000context\ue000"
_PASSAGE = "Passage: {}\n"  # before a question, unless a template says where it goes
# Put before a chat template, this hides the strftime_now of transformers, which reads the clock.
_FIXED_CLOCK = (
    "{% macro strftime_now(format) %}{% set now = namespace(text=format) %}"
    "{% for code, value in date_parts.items() %}{% set now.text = now.text.replace(code, value) %}{% endfor %}"
    "{{ now.text }}{% endmacro %}"
)


def load_tokenizer(checkpoint: Checkpoint) -> PreTrainedTokenizerBase:
    """The checkpoint's tokenizer, or its adapter's. It must report each token's characters."""
    with at_revision(checkpoint):
        try:
            # Where mistral-common is installed, transformers would prefer its tokenizer, which has no offsets.
            tokenizer = AutoTokenizer.from_pretrained(
                checkpoint.tokenizer_folder, trust_remote_code=False, mistral_format=False
            )
        except Exception as error:  # the tokenizers library raises plain Exception
            raise AnchorprobeError(f"Cannot load the tokenizer of {checkpoint.id}: {error}") from error
    # Without tokenizer files, transformers builds an empty tokenizer and says nothing.
    if not getattr(tokenizer, "is_fast", False) or len(tokenizer) <= len(tokenizer.all_special_ids):
        raise AnchorprobeError(
            f"{checkpoint.id} has no tokenizer that reports character offsets. Save its tokenizer.json beside the "
            "weights."
        )
    return tokenizer


def special_ids(tokenizer: PreTrainedTokenizerBase) -> set[int]:
    """The tokens that mark structure rather than text."""
    added = {number for number, token in tokenizer.added_tokens_decoder.items() if token.special}
    unknown = {tokenizer.unk_token_id} - {tokenizer.eos_token_id}
    return (added | set(tokenizer.all_special_ids)) - unknown


def prompt_frame(
    tokenizer: PreTrainedTokenizerBase, options: PromptOptions, passage: bool = False, history: str = ""
) -> tuple[str, str, str]:
    """Return the prompt's style (never `auto`), and its text before and after the question.

    With `passage`, one of the two texts has a slot for it. `history` is as a row has it. Its system message takes the
    place of the prompt's, and its other turns follow the examples.
    """
    style, earlier = options.style, [tuple(turn) for turn in json.loads(history or "[]")]
    system = earlier.pop(0)[1] if earlier and earlier[0][0] == "system" else options.system
    if style == "auto":
        style = "chat" if tokenizer.chat_template else "few_shot"

    def asking(question: str, context: str | None) -> str:
        if not options.template:
            return (_PASSAGE.format(context) if context else "") + (
                question if style == "chat" else f"Q: {question}\nA:"
            )
        return question.join(part.replace(CONTEXT, context or CONTEXT) for part in options.template.split(QUESTION))

    last = asking(_SLOT, _PASSAGE_SLOT if passage else None)
    if style != "chat":
        if options.thinking:
            raise AnchorprobeError(f"prompt.thinking needs the chat style, not {style}. Turn it off for this model.")
        examples = options.examples if style == "few_shot" else []
        (start, end), space = last.split(_SLOT), "" if last.endswith("\n") else " "
        parts = [system or "", *(asking(one.question, one.context) + space + one.answer for one in examples)]
        for (before, _), (role, text) in pairwise([("", ""), *earlier]):
            if (before, role) == ("user", "assistant"):
                parts[-1] += space + text
            else:
                parts.append(asking(text, None).replace(CONTEXT, "-") if role == "user" else text)
        return style, "".join(f"{part}\n\n" for part in parts if part) + start, end
    if not tokenizer.chat_template:
        raise AnchorprobeError("This model has no chat template. Set its prompt.style to few_shot or auto.")

    request = f"{options.instruction}\n" if options.instruction else ""
    turns = [("system", system)] if system else []
    for example in options.examples:
        turns += [("user", request + asking(example.question, example.context)), ("assistant", example.answer)]
    try:
        text = tokenizer.apply_chat_template(
            [{"role": role, "content": content} for role, content in [*turns, *earlier, ("user", request + last)]],
            tokenize=False,
            add_generation_prompt=True,
            enable_thinking=options.thinking,
            chat_template=_FIXED_CLOCK + "{{ '' }}" + tokenizer.get_chat_template(),  # keeps a leading line break
            date_string=options.date.strftime("%d %b %Y"),
            date_parts={f"%{code}": options.date.strftime(f"%{code}") for code in "aAbBdeFHIjmMpSyY"},
        )
    except TemplateError as error:
        raise AnchorprobeError(f"The chat template refuses the prompt ({error}). Change the prompt options.") from error
    if text.count(_SLOT) != 1:
        raise AnchorprobeError("The chat template does not show the question once. Set prompt.style to few_shot.")
    before, after = text.split(_SLOT)
    return style, before, after


def unframed(
    text: str, tokenizer: PreTrainedTokenizerBase, options: PromptOptions, passage: bool
) -> dict[str, str] | None:
    """The `question` and `context` that a prompt's text has in the places where `prompt_frame` leaves room for them."""
    frame = _SLOT.join(prompt_frame(tokenizer, options, passage)[1:])
    pattern = re.escape(frame).replace(_SLOT, "(?P<question>.+)").replace(_PASSAGE_SLOT, "(?P<context>.+)", 1)
    found = re.fullmatch(f"(?:{re.escape(tokenizer.bos_token or '')})? ?{pattern}", text, re.DOTALL)
    return found.groupdict() if found else None


def empty_prompt_ids(tokenizer: PreTrainedTokenizerBase, options: PromptOptions) -> list[int]:
    """The tokens of the prompt around an empty question, by which a detector knows its tokenizer."""
    rows = tokenize_prompts(pd.DataFrame({"question": [""]}), tokenizer, options, None, scoring=True)
    return list(rows.prompt_ids[0])


def tokenize_prompts(
    questions: pd.DataFrame,
    tokenizer: PreTrainedTokenizerBase,
    options: PromptOptions,
    max_positions: int | None,
    scoring: bool = False,
) -> pd.DataFrame:
    """Add `prompt_ids`, `excluded`, and `prompt_offsets`: each token's characters, counted from the question.

    If the prompt shows the questions' column `context`, `context_tokens` is added too. If it does not, that column is
    dropped. A column `history` is shown before the question. `scoring` is for a detector's new questions, which are
    not excluded for being among the examples.
    """
    slot = CONTEXT in (options.template or "")
    passages = "context" in questions and (slot or not options.template)
    style, *plain = prompt_frame(tokenizer, options)
    framed = prompt_frame(tokenizer, options, passage=True)[1:] if passages else plain
    bos = [tokenizer.bos_token_id]
    uses_bos = tokenizer("a").input_ids[:1] == bos
    special = special_ids(tokenizer)
    room = max_positions - options.answer_budget if max_positions else math.inf
    shown = {example.question.casefold() for example in options.examples if style != "bare" and not scoring}

    rows = []
    contexts, histories = questions.context if passages else repeat(""), questions.get("history", repeat(""))
    for question, context, history in zip(questions.question, contexts, histories, strict=False):
        own = _frame_with(history, tokenizer, options, bool(context)) if history else None
        before, after, (first, last) = _filled(own or (framed if context else plain), question, context)
        earlier = tokenizer(history, add_special_tokens=False).input_ids if history else []
        encoded = tokenizer(before + question + after, add_special_tokens=False, return_offsets_mapping=True)
        ids, spans = encoded.input_ids, encoded.offset_mapping
        if uses_bos and ids[:1] != bos:
            ids, spans = bos + ids, [(0, 0), *spans]
        offsets = [[start - len(before), end - len(before)] for start, end in spans]
        asked = [at for at, (start, end) in enumerate(offsets) if start < len(question) and end > 0]
        read = [at for at, (start, end) in enumerate(spans) if start < last and end > first]
        holds = (
            len(ids) > min(room, options.limit_with_passage if context or history else options.max_prompt_tokens),
            not special.isdisjoint([*earlier, *(ids[at] for at in asked + read)]),
            question.casefold() in shown,
            passages and slot and not context,
            history and not own,
        )
        rows.append((ids, offsets, next(compress(NOT_ASKED, holds), None), read))

    prompts = questions.drop(columns=["gold", "given_label", *["context"] * (not passages)], errors="ignore")
    prompts["prompt_ids"], prompts["prompt_offsets"], excluded, context_tokens = zip(*rows, strict=True)
    prompts["excluded"] = pd.array(excluded, dtype="str")
    if passages:
        prompts["context_tokens"] = context_tokens
    prompts.attrs = {**questions.attrs, "style": style, "prompt": QUESTION.join(framed).replace(_PASSAGE_SLOT, CONTEXT)}
    prompts.attrs |= {"max_positions": max_positions, "own_responses": "given" in prompts}
    if options.thinking and options.thinking_budget:
        prompts.attrs["thinking_budget"] = options.thinking_budget
    return prompts


def passage_problem(questions: pd.DataFrame, options: PromptOptions, dataset: str) -> str | None:
    """Raise if the template wants passages that the dataset lacks. Return a warning if it leaves the dataset's out."""
    wanted = CONTEXT in (options.template or "")
    if wanted and "context" not in questions:
        raise AnchorprobeError(
            f"prompt.template has {CONTEXT}, and {dataset} has no passages to fill it. Name their column in its "
            f"`columns: {{context: NAME}}`, or take {CONTEXT} out of the template."
        )
    if options.template and not wanted and "context" in questions:
        return f"Warning: the model will not see the passages of {dataset}, since prompt.template has no {CONTEXT}."
    return None


def _frame_with(
    history: str, tokenizer: PreTrainedTokenizerBase, options: PromptOptions, passage: bool
) -> tuple[str, str] | None:
    """The texts around the question. None if the template rejects the conversation, or leaves out one of its turns."""
    marks = [(role, f"\ue000turn {number}\ue000") for number, (role, _) in enumerate(json.loads(history))]
    try:
        marked = "".join(prompt_frame(tokenizer, options, passage, json.dumps(marks)))
        return (
            prompt_frame(tokenizer, options, passage, history)[1:] if all(mark in marked for _, mark in marks) else None
        )
    except AnchorprobeError:
        return None


def _filled(frame: Sequence[str], question: str, context: str) -> tuple[str, str, tuple[int, int]]:
    """The texts around the question with the passage in its slot, and the passage's characters in the whole prompt."""
    before, after = frame
    at = before.find(_PASSAGE_SLOT)
    at = at if at >= 0 else len(before) + len(question) + after.find(_PASSAGE_SLOT)
    span = (at, at + len(context)) if context else (0, 0)
    return before.replace(_PASSAGE_SLOT, context), after.replace(_PASSAGE_SLOT, context), span
