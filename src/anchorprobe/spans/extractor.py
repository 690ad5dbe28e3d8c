"""Has a language model point out E_Q and E_A. It is shown no gold answer, and may only quote."""

import json
import logging
from collections.abc import Sequence

from anchorprobe.answers.supplied import split_reasoning
from anchorprobe.models.chat import Chat
from anchorprobe.spans.answer import whole_answer
from anchorprobe.spans.question import QuestionSpans, find, from_fields
from anchorprobe.text import Span

log = logging.getLogger(__name__)

_QUESTION = (
    "The user sends a question; do not answer it. Copy from it, letter for letter, the entity that it is about and "
    'the words for the property that it asks for. Reply with JSON alone: {"subject": "...", "property": "..."}'
)
_ANSWER = (
    "The user sends JSON with a question and a response. Copy from the response, letter for letter, the shortest "
    'phrase that it offers as the answer, whether that is right or wrong. Reply with JSON alone: {"answer": "..."}'
)


def question_spans(chat: Chat, questions: Sequence[str]) -> list[QuestionSpans | None]:
    """The subject and property of each question. None where there is no reply that quotes the question."""
    found = [
        from_fields(question, _field(reply, "subject"), _field(reply, "property"), source="llm")
        for question, reply in zip(questions, chat.ask(_QUESTION, questions), strict=True)
    ]
    _warn(found.count(None), len(found), "questions, which get key words")
    return found


def answer_spans(chat: Chat, pairs: Sequence[tuple[str, str]]) -> list[Span]:
    asked = [pair for pair in pairs if pair[1]]
    messages = [json.dumps({"question": question, "response": text}, ensure_ascii=False) for question, text in asked]
    replies = zip(asked, chat.ask(_ANSWER, messages), strict=True)
    found = {pair: find(_field(reply, "answer"), pair[1]) for pair, reply in replies}
    _warn(list(found.values()).count(None), len(found), "responses, which are taken whole")
    return [found.get(pair) or whole_answer(pair[1]) for pair in pairs]


def _field(reply: str, name: str) -> str:
    reply = split_reasoning(reply)[1]
    try:
        value = json.loads(reply[reply.index("{") : reply.rindex("}") + 1], parse_int=str, parse_float=str)[name]
    except (ValueError, KeyError, RecursionError):
        return ""
    return value.strip() if isinstance(value, str) else ""


def _warn(failed: int, total: int, what: str) -> None:
    if failed:
        log.warning("The extractor quoted nothing from %d of %d %s.", failed, total, what)
