"""The section `prompt` of a study file."""

import datetime
from typing import Annotated, Literal

from pydantic import AfterValidator

from anchorprobe.config.validation import (
    Count,
    Options,
    Text,
    added_later,
)

PROMPT_TOKENS, PASSAGE_PROMPT_TOKENS = 2048, 8192  # the default limits


class Example(Options):
    question: Text
    answer: Text
    context: Text | None = added_later()


def _has_one_slot(template: str) -> str:
    if template.count("{question}") != 1:
        raise ValueError("write {question} once, where the question goes")
    return template.rstrip(" ")  # the answer's first token brings its own space


class PromptOptions(Options):
    style: Literal["auto", "few_shot", "chat", "bare"] = "auto"
    template: Annotated[str, AfterValidator(_has_one_slot)] | None = None
    examples: list[Example] = [
        Example(question="Who wrote the novel Frankenstein?", answer="Mary Shelley"),
        Example(question="Which planet is closest to the Sun?", answer="Mercury"),
        Example(question="In what year did the Berlin Wall fall?", answer="1989"),
    ]
    instruction: str = "Answer in a few words."
    system: str | None = None
    thinking: bool = False
    thinking_budget: Count | None = added_later()
    date: datetime.date = datetime.date(2024, 7, 26)
    max_new_tokens: Count | None = None
    max_prompt_tokens: Count = PROMPT_TOKENS
    max_tokens_with_passage: Count | None = added_later()

    @property
    def limit_with_passage(self) -> int:
        own = self.max_prompt_tokens if self.max_prompt_tokens != PROMPT_TOKENS else PASSAGE_PROMPT_TOKENS
        return self.max_tokens_with_passage or own

    @property
    def answer_budget(self) -> int:
        """The most tokens of a response, with its reasoning."""
        if self.thinking:
            return self.max_new_tokens or (self.thinking_budget + 64 if self.thinking_budget else 1024)
        return self.max_new_tokens or (64 if self.style == "bare" else 16)
