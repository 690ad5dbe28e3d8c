"""Decides where an answer starts and ends among the generated tokens."""

from dataclasses import dataclass, replace
from itertools import takewhile
from operator import eq

import pandas as pd
from transformers import PreTrainedTokenizerBase

from anchorprobe.answers.supplied import THINK_END, THINK_START, split_reasoning


@dataclass(frozen=True)
class Response:
    ids: list[int]  # as generated, up to the answer's last token
    text: str
    offsets: list[list[int]]  # each token's characters, counted from the start of `text`
    truncated: bool
    excluded: str | None


@dataclass(frozen=True)
class ResponseFormat:
    """Finds the answer among a model's tokens.

    The answer is one line: the first after a plain prompt, or in a chat the first with any text after the reasoning.
    """

    tokenizer: PreTrainedTokenizerBase
    end_ids: frozenset[int]
    chat: bool
    starts_in_thought: bool = False  # the template has already opened a think block
    starts_line: bool = False  # the prompt ends in a line break

    @classmethod
    def of(cls, prompts: pd.DataFrame, tokenizer: PreTrainedTokenizerBase, end_ids: frozenset[int]) -> "ResponseFormat":
        """The format of answers to `prompts`, a table from `tokenize_prompts`."""
        in_thought = prompts.attrs["prompt"].rstrip().endswith(THINK_START)
        return cls(
            tokenizer, end_ids, prompts.attrs["style"] == "chat", in_thought, prompts.attrs["prompt"].endswith("\n")
        )

    def given(self, response: str) -> Response:
        """Tokenize a response that the user supplied, on one line, as the model would most likely have written it."""
        reasoning, answer = (" ".join(part.split()) for part in split_reasoning(response))
        if not answer and response.strip():
            return Response([], response, [], False, "empty_answer" if reasoning else "unfinished_thinking")
        unspaced = self.chat or self.starts_line
        lead = f"{THINK_END}\n\n" if self.starts_in_thought else "" if unspaced else " "
        if self.chat and reasoning.endswith(THINK_END) and reasoning.count(THINK_END) == 1:  # a chat model reads it
            lead = THINK_START * (not self.starts_in_thought) + reasoning.removeprefix(THINK_START) + " "
        # Encoded alone, a text gets a leading space from some tokenizers and not from others.
        context, text = "\n" if unspaced else ":", lead + answer
        encoded = self.tokenizer(context + text, add_special_tokens=False, return_offsets_mapping=True)
        ids = [token for token, (_, end) in zip(encoded.input_ids, encoded.offset_mapping, strict=True) if end > 1]
        if not self.end_ids.isdisjoint(ids):
            return Response([], response, [], False, "special_token_in_response")
        return replace(self.parse(ids), truncated=False)

    def finished(self, ids: list[int]) -> bool:
        """Whether the tokens generated so far hold a whole answer."""
        if ids[-1] in self.end_ids:
            return True
        return "\n" in self._decode(ids[-1:]) and self._locate(self._decode(ids))[2]

    def ends_on_last(self, ids: list[int]) -> bool:
        """Whether the last generated token is part of the answer, so that reading it takes one more step."""
        return ids[-1] not in self.end_ids and self.parse(ids).ids == ids

    def parse(self, generated: list[int]) -> Response:
        """The answer among the generated tokens, or the reason why there is none."""
        ids = generated[: next((i for i, token in enumerate(generated) if token in self.end_ids), len(generated))]
        text = self._decode(ids)
        start, end, line_ended = self._locate(text)
        truncated = not line_ended and len(ids) == len(generated)
        if start is None or start == end:
            return Response(ids, "", [], truncated, "unfinished_thinking" if start is None else "empty_answer")
        offsets = [[first - start, last - start] for first, last in self._offsets(ids, text) if first < end]
        return Response(ids[: len(offsets)], text[start:end], offsets, truncated, None)

    def _locate(self, text: str) -> tuple[int | None, int, bool]:
        """The answer's start (None while the model is reasoning), its end, and whether its line has ended."""
        start = 0
        if self.chat:
            if self.starts_in_thought or text.lstrip().startswith(THINK_START):
                if THINK_END not in text:
                    return None, 0, False
                start = text.index(THINK_END) + len(THINK_END)
            start = len(text) - len(text[start:].lstrip())
        line, line_break, _ = text[start:].partition("\n")
        start += len(line) - len(line.lstrip())
        return start, start + len(line.strip()), bool(line_break)

    def _offsets(self, ids: list[int], text: str) -> list[tuple[int, int]]:
        """Each token's characters in `text`. Prefixes are decoded, since encoding it again may give other tokens."""
        offsets, settled = [], 0
        for count in range(1, len(ids) + 1):
            prefix = self._decode(ids[:count])
            agreeing = sum(1 for _ in takewhile(bool, map(eq, prefix, text)))
            start, settled = settled, max(settled, agreeing)
            # A prefix that stops inside a multi-byte character decodes to a replacement mark.
            offsets.append((start, settled if text.startswith(prefix) else settled + 1))
        return offsets

    def _decode(self, ids: list[int]) -> str:
        return self.tokenizer.backend_tokenizer.decode(ids, skip_special_tokens=False)
