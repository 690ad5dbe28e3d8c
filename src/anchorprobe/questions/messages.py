"""Reads a chat log: a list of messages, each with a role and a content."""

from typing import Any

from anchorprobe.text import canonical

CHAT_NAMES = ("messages", "conversation", "conversations")
_ROLES = {"human": "user", "gpt": "assistant", "model": "assistant"}


def role_of(message: Any) -> str | None:
    role = message.get("role", message.get("from")) if isinstance(message, dict) else None
    return _ROLES.get(canonical(role), canonical(role)) if isinstance(role, str) else None


def last_turn(messages: list[Any], role: str) -> Any:
    """The text of the user's last message, or of the assistant's reply to it. None if there is none."""
    roles = list(map(role_of, messages))
    asked = max((at for at, one in enumerate(roles) if one == "user"), default=len(roles))
    found = [message for message, one in zip(messages[asked:], roles[asked:], strict=True) if one == role]
    content = found[-1].get("content", found[-1].get("value")) if found else None
    if isinstance(content, list):
        return "\n".join(
            part["text"] for part in content if isinstance(part, dict) and isinstance(part.get("text"), str)
        )
    return content
