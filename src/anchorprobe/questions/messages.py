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


def has_more_than_a_turn(messages: Any) -> bool:
    """Whether the log has any text beside one message of the user's and one reply, such as a system message."""
    listed = [one for one in messages if isinstance(one, dict)] if isinstance(messages, list | tuple) else []
    roles = [role_of(one) for one in listed if one.get("content", one.get("value"))]
    return roles not in ([], ["user"], ["assistant"], ["user", "assistant"])
