"""Reads a chat log: a list of messages, each with a role and a content."""

import json
from typing import Any

from anchorprobe.questions.values import clean_text
from anchorprobe.text import canonical

CHAT_NAMES = ("messages", "conversation", "conversations")
_ROLES = {"human": "user", "gpt": "assistant", "model": "assistant", "developer": "system"}


def role_of(message: Any) -> str | None:
    role = message.get("role", message.get("from")) if isinstance(message, dict) else None
    return _ROLES.get(canonical(role), canonical(role)) if isinstance(role, str) else None


def text_of(message: dict[str, Any]) -> Any:
    content = message.get("content", message.get("value"))
    if isinstance(content, list):
        return "\n".join(
            part["text"] for part in content if isinstance(part, dict) and isinstance(part.get("text"), str)
        )
    return content


def last_turn(messages: list[Any], role: str) -> Any:
    """The text of the user's last message, or of the assistant's reply to it. None if there is none."""
    found = [message for message in messages[_last_question(messages) :] if role_of(message) == role]
    return text_of(found[-1]) if found else None


def history(messages: Any) -> str:
    """The system message and the turns before the last question, as JSON pairs of role and text. "" without any."""
    listed = list(messages) if isinstance(messages, list | tuple) else []
    asked = _last_question(listed)
    before, after = (
        [(role_of(one), clean_text(text_of(one), "message")) for one in part if role_of(one) and text_of(one)]
        for part in (listed[:asked], listed[asked + 1 :])
    )
    if [role for role, _ in after] not in ([], ["assistant"]):
        raise ValueError(
            f"after the last question come messages of {', '.join(str(role) for role, _ in after)}, and only one reply "
            "can be read there. Give what a tool has found as the passage, or in the user's message"
        )
    return json.dumps(before, ensure_ascii=False) if before else ""


def conversation(before: str, question: str, response: str) -> list[dict[str, str]]:
    """The messages of a row, given its `history`."""
    turns = [*json.loads(before or "[]"), ("user", question), *[("assistant", response)] * bool(response)]
    return [{"role": role, "content": text} for role, text in turns]


def _last_question(messages: list[Any]) -> int:
    return max((at for at, one in enumerate(messages) if role_of(one) == "user"), default=len(messages))
