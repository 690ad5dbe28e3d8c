"""Puts each question into the model's prompt, and tokenizes it."""

from itertools import compress

import pandas as pd
from jinja2 import TemplateError
from transformers import AutoTokenizer, PreTrainedTokenizerBase

from anchorprobe.config.options import PromptOptions
from anchorprobe.errors import AnchorprobeError
from anchorprobe.models.checkpoints import Checkpoint

# The reasons for which a question is never put to the model.
NOT_ASKED = ("prompt_too_long", "special_token_in_question", "question_is_an_example")
_SLOT = "\ue000question\ue000"
# Put before a chat template, this hides the strftime_now of transformers, which reads the clock.
_FIXED_CLOCK = (
    "{% macro strftime_now(format) %}{% set now = namespace(text=format) %}"
    "{% for code, value in date_parts.items() %}{% set now.text = now.text.replace(code, value) %}{% endfor %}"
    "{{ now.text }}{% endmacro %}"
)


def load_tokenizer(checkpoint: Checkpoint) -> PreTrainedTokenizerBase:
    """The checkpoint's tokenizer, or its adapter's. It must report each token's characters."""
    checkpoint.require_folders()
    try:
        tokenizer = AutoTokenizer.from_pretrained(checkpoint.tokenizer_folder, trust_remote_code=False)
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


def prompt_frame(tokenizer: PreTrainedTokenizerBase, options: PromptOptions) -> tuple[str, str, str]:
    """Return the prompt's style (never `auto`), and its text before and after the question."""
    style = options.style
    if style == "auto":
        style = "chat" if tokenizer.chat_template else "few_shot"
    if style != "chat":
        if options.thinking:
            raise AnchorprobeError(f"prompt.thinking needs the chat style, not {style}. Turn it off for this model.")
        examples = options.examples if style == "few_shot" else []
        start, end = (options.template or "Q: {question}\nA:").split("{question}")
        space = "" if end.endswith("\n") else " "
        parts = [options.system or "", *(f"{start}{one.question}{end}{space}{one.answer}" for one in examples)]
        return style, "".join(f"{part}\n\n" for part in parts if part) + start, end
    if not tokenizer.chat_template:
        raise AnchorprobeError("This model has no chat template. Set its prompt.style to few_shot or auto.")

    start, end = (options.template or "{question}").split("{question}")
    request = (f"{options.instruction}\n" if options.instruction else "") + start
    turns = [("system", options.system)] if options.system else []
    for example in options.examples:
        turns += [("user", request + example.question + end), ("assistant", example.answer)]
    try:
        text = tokenizer.apply_chat_template(
            [{"role": role, "content": content} for role, content in [*turns, ("user", request + _SLOT + end)]],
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

    `scoring` is for a detector's new questions, which are not excluded for being among the examples.
    """
    style, before, after = prompt_frame(tokenizer, options)
    bos = [tokenizer.bos_token_id]
    uses_bos = tokenizer("a").input_ids[:1] == bos
    special = special_ids(tokenizer)
    limit = options.max_prompt_tokens
    if max_positions:
        limit = min(limit, max_positions - options.answer_budget)
    shown = {example.question.casefold() for example in options.examples if style != "bare" and not scoring}

    rows = []
    for question in questions.question:
        encoded = tokenizer(before + question + after, add_special_tokens=False, return_offsets_mapping=True)
        ids, spans = encoded.input_ids, encoded.offset_mapping
        if uses_bos and ids[:1] != bos:
            ids, spans = bos + ids, [(0, 0), *spans]
        offsets = [[start - len(before), end - len(before)] for start, end in spans]
        inside = {token for token, (start, end) in zip(ids, offsets, strict=True) if start < len(question) and end > 0}
        holds = len(ids) > limit, bool(inside & special), question.casefold() in shown
        rows.append((ids, offsets, next(compress(NOT_ASKED, holds), None)))

    prompts = questions.drop(columns=["gold", "given_label"], errors="ignore")
    prompts["prompt_ids"], prompts["prompt_offsets"], excluded = zip(*rows, strict=True)
    prompts["excluded"] = pd.array(excluded, dtype="str")
    prompts.attrs = {**questions.attrs, "style": style, "prompt": before + "{question}" + after}
    prompts.attrs |= {"max_positions": max_positions, "own_responses": "given" in prompts}
    return prompts
