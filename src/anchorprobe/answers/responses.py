"""Decides where an answer starts and ends among the generated tokens."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from operator import eq

import pandas as pd
from jinja2 import TemplateError
from transformers import PreTrainedTokenizerBase

from anchorprobe.answers.supplied import THINK_END, THINK_START, has_reasoning, shown, split_reasoning
from anchorprobe.engine.forcing import Finished, Forcing

_WORD = "Paris"  # stands for any answer
OPENING, CLOSING = f"{THINK_START}\n", f"\n{THINK_END}"  # of a thought that has a budget


@dataclass(frozen=True)
class Response:
    ids: list[int]  # as generated, up to the answer's last token
    text: str
    offsets: list[list[int]]  # each token's characters, counted from the start of `text`
    truncated: bool
    excluded: str | None
    reasoning: str = ""  # the tokens' text before `text`, if that has more than space and tags
    reasoning_truncated: bool = False  # the thought was closed at its budget


@dataclass(frozen=True)
class ResponseFormat:
    """Finds the answer among a model's tokens.

    The answer is one line: the first after a plain prompt, or in a chat the first with any text after the reasoning.
    """

    tokenizer: PreTrainedTokenizerBase
    end_ids: frozenset[int]
    chat: bool
    starts_in_thought: bool = False  # the template has already opened a think block
    prompt_end: str = ""  # the prompt's last character
    thinking_budget: int | None = None  # if given, a thought is opened, and closed after this many tokens at the most

    @classmethod
    def of(cls, prompts: pd.DataFrame, tokenizer: PreTrainedTokenizerBase, end_ids: frozenset[int]) -> "ResponseFormat":
        """The format of answers to `prompts`, a table from `tokenize_prompts`."""
        prompt, chat = prompts.attrs["prompt"], prompts.attrs["style"] == "chat"
        in_thought = prompt.rstrip().endswith(THINK_START)
        return cls(tokenizer, end_ids, chat, in_thought, prompt[-1:], prompts.attrs.get("thinking_budget"))

    @property
    def identity(self) -> list[object]:
        """What shapes the generated tokens, beside the model, the prompt and their limit."""
        return [self.chat, self.starts_in_thought, *([self.thinking_budget] if self.thinking_budget else [])]

    @cached_property
    def spaced(self) -> bool:
        """Whether the model's answers begin with a space, as they do after "A:" and after Mistral's [/INST]."""
        if not self.chat:
            return self.prompt_end != "\n"
        if self.prompt_end in ("", " "):
            return False
        # A SentencePiece model was trained on answers that were encoded alone, which gave each a space.
        if not self.prompt_end.isspace() and self._encode(_WORD, "")[0] == self._encode(f" {_WORD}", ":")[0]:
            return True
        with suppress(TemplateError, ValueError):
            turns = [{"role": "user", "content": "?"}, {"role": "assistant", "content": _WORD}]
            text = self.tokenizer.apply_chat_template(turns, tokenize=False)
            return self._decode(self._encode(text[: text.rindex(_WORD)] + _WORD, "")[0]).endswith(f" {_WORD}")
        return False

    def given(self, response: str) -> Response:
        """Tokenize a response that the user supplied, as the model would most likely have written it.

        The answer is put on one line. Reasoning keeps its lines. Unless it is a chat's think block, its tags stay text.
        """
        reasoning, answer = split_reasoning(response)
        if not answer and response.strip():
            return Response([], response, [], False, "empty_answer" if reasoning else "unfinished_thinking")
        lead = f"{THINK_END}\n\n" if self.starts_in_thought else " " * self.spaced
        rest, as_text = response[len(reasoning) :], False
        gap = rest[: len(rest) - len(rest.lstrip())]
        if self.chat and reasoning.endswith(THINK_END) and reasoning.count(THINK_END) == 1:
            thought = reasoning.lstrip().removeprefix(THINK_START)
            lead = (thought.lstrip() if self.starts_in_thought else lead + THINK_START + thought) + gap
        elif has_reasoning(reasoning):
            lead = f"{reasoning.lstrip()}\n{lead}" if self.starts_in_thought else lead + reasoning.lstrip() + gap
            as_text = not self.starts_in_thought
        line = " ".join(answer.split())
        ids, spans = self._encode(lead + line, split_special_tokens=as_text)
        if not self.end_ids.isdisjoint(ids):
            return Response([], response, [], False, "special_token_in_response")
        if not (line and ids):
            return Response([], response, [], False, "empty_answer")
        offsets = [[start - len(lead), end - len(lead)] for start, end in spans]
        return Response(ids, line, offsets, False, None, lead * has_reasoning(lead))

    def whole(self, response: str) -> Response:
        """Tokenize all of a supplied response, with its line breaks. What looks like a special token stays text."""
        lead = f"{THINK_END}\n\n" if self.starts_in_thought else " " * self.spaced
        ids, spans = self._encode(lead + response, split_special_tokens=not self.starts_in_thought)
        offsets = [[start - len(lead), end - len(lead)] for start, end in spans]
        return Response(ids, response, offsets, False, None if response.strip() and ids else "empty_answer")

    def parse_whole(self, generated: list[int]) -> Response:
        """All that was generated before the end marker."""
        ids = list(takewhile(lambda token: token not in self.end_ids, generated))
        text = self._decode(ids)
        lead = len(text) - len(text.lstrip())
        offsets = [[start - lead, end - lead] for start, end in self._offsets(ids, text)]
        return Response(
            ids, text.strip(), offsets, len(ids) == len(generated), None if text.strip() else "empty_answer"
        )

    def leaves_out(self, response: str) -> bool:
        """Whether a reader of a supplied response would see more than the answer that `given` takes from it."""
        return shown(response, self.starts_in_thought).split() != split_reasoning(response)[1].split()

    def goes_on(self, generated: list[int]) -> bool:
        """Whether the generated tokens have any text after the answer that `parse` takes from them."""
        ids = list(takewhile(lambda token: token not in self.end_ids, generated))
        text, later = self._decode(ids), [token for token in generated[len(ids) :] if token not in self.end_ids]
        after = self.tokenizer.backend_tokenizer.decode(later, skip_special_tokens=True)  # such as the padding
        return bool((text[self._locate(text)[1] :] + after).strip())

    @property
    def finished(self) -> Finished:
        """For the engine: whether the tokens so far hold a whole answer. It also holds a thought to its budget."""
        return Forcing(self._has_answer, self._forced) if self.thinking_budget else self._has_answer

    def ended(self, ids: list[int]) -> bool:
        """For the engine: whether a whole reply has reached its end marker."""
        return ids[-1] in self.end_ids

    def _has_answer(self, ids: list[int]) -> bool:
        if self.ended(ids):
            return True
        return "\n" in self._decode(ids[-1:]) and self._locate(self._decode(ids))[2]

    @cached_property
    def _tags(self) -> tuple[list[int], list[int]]:
        """The tokens that open a thought, unless the template has done so, and those that close it."""
        return [] if self.starts_in_thought else self._encode(OPENING)[0], self._encode(CLOSING, _WORD)[0]

    def _forced(self, ids: list[int]) -> int | None:
        """The next token of OPENING, or of CLOSING if the thought was still open at its budget."""
        opening, closing = self._tags
        if len(ids) < len(opening):  # after examples without reasoning, a model would not open one itself
            return opening[len(ids)]
        done = len(ids) - self._thought_end
        return closing[done] if 0 <= done < len(closing) and self._ran_over(ids) else None

    @property
    def _thought_end(self) -> int:
        assert self.thinking_budget
        return len(self._tags[0]) + self.thinking_budget

    def _ran_over(self, ids: list[int]) -> bool:
        """Whether there is a budget, and the thought was still open at its end."""
        return bool(self.thinking_budget) and self._locate(self._decode(ids[: self._thought_end]))[0] is None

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
        reasoning = text[:start] * has_reasoning(text[:start])
        return Response(ids[: len(offsets)], text[start:end], offsets, truncated, None, reasoning, self._ran_over(ids))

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
        """Each token's characters in `text`. Tokens are decoded, since encoding it again may give other ones.

        How a token decodes depends on those just before it, so it is decoded together with the last whole characters.
        """
        offsets, settled = [], 0
        window, whole, known, before = 0, 0, 0, ""  # ids[:whole] are text[:known], and ids[window:whole] are `before`
        for count in range(1, len(ids) + 1):
            piece = self._decode(ids[window:count])
            new = piece[len(before) :] if piece.startswith(before) else "\0"
            agreeing = sum(1 for _ in takewhile(bool, map(eq, new, text[known : known + len(new)])))
            start, settled = settled, max(settled, known + agreeing)
            # A piece that stops inside a multi-byte character decodes to a replacement mark.
            offsets.append((start, settled if agreeing == len(new) else settled + 1))
            if agreeing == len(new) and not new.endswith("\ufffd"):
                window, whole, known = whole, count, known + agreeing
                before = self._decode(ids[window:whole])
        return offsets

    def _encode(
        self, text: str, context: str | None = None, **options: bool
    ) -> tuple[list[int], list[tuple[int, int]]]:
        """The tokens of a text after a `context`, and their characters. Alone, it may gain a leading space."""
        context = (":" if text.startswith(" ") else "\n") if context is None else context
        encoded = self.tokenizer(context + text, add_special_tokens=False, return_offsets_mapping=True, **options)
        spans = [(start - len(context), end - len(context)) for start, end in encoded.offset_mapping]
        first = next((number for number, (_, end) in enumerate(spans) if end > 0), len(spans))
        return encoded.input_ids[first:], spans[first:]

    def _decode(self, ids: list[int]) -> str:
        return self.tokenizer.backend_tokenizer.decode(ids, skip_special_tokens=False)
