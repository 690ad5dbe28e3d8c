"""Finds a field inside a record, by the keys that lead to it."""

from typing import Any

from anchorprobe.questions.cells import unpacked
from anchorprobe.questions.messages import read_conversation, role_of


def follow(value: Any, route: list[str]) -> Any:
    """A key is looked up in each item of a list. In a chat log, user is the last question, and assistant the reply."""
    for step in route:
        value = unpacked(value)
        if isinstance(value, list) and step in ("user", "assistant") and any(map(role_of, value)):
            found = read_conversation(value)
            value = found.question if step == "user" else found.reply
        elif isinstance(value, list) and step.isdecimal():
            value = value[int(step)] if int(step) < len(value) else None
        elif isinstance(value, list):
            value = [follow(item, [step]) for item in value]
        else:
            value = value.get(step) if isinstance(value, dict) else None
    return value
