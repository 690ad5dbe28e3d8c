"""Reads a chat log, in the layouts of OpenAI's two APIs, Anthropic, Gemini, ShareGPT and their relatives.

A message or part is told by its role, its type or its keys. One that cannot be told, and has any text, is refused.
"""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from anchorprobe.questions.cells import unpacked
from anchorprobe.questions.values import clean_text
from anchorprobe.text import canonical

CHAT_NAMES = ("messages", "conversation", "conversations")
# Why a reply cannot be scored.
EMPTY_RESPONSE, TOOL_CALL = "empty_response", "tool_call"

_ROLES = {"human": "user", "developer": "system"} | dict.fromkeys(["gpt", "model", "ai", "bot", "chatbot"], "assistant")
_SPEAKERS = ("system", "user", "assistant")
# In this order, for a name without case and underscores.
_KINDS = {
    "reasoning": re.compile(r"reason|think|thought"),
    "text": re.compile(r"^((input|output)?text|refusal|message)$"),
    "media": re.compile(r"image|picture|audio|video|file(data|url)?$|inlinedata|blob|base64|^url$"),
    "evidence": re.compile(r"result|output|response|document|observation|^(tool|function|ipython)$"),
    "call": re.compile(r"(?<!re)calls?$|tooluse"),
}
_CONTENTS = ("content", "parts", "value", "text", "refusal")  # the keys of what a message or part says
_FINDINGS = ("title", *_CONTENTS, "context", "output", "result", "response", "source", "data", "document")


class Piece(NamedTuple):
    kind: str  # a speaker, or else reasoning, call or evidence
    text: str


class Conversation(NamedTuple):
    question: str | None
    reply: str | None  # as a reader saw it. None if the log ends before it
    history: str  # the system message and the earlier turns, as JSON pairs of role and text, or "" without any
    passage: str  # all that tools have returned, and all documents
    ends_in_call: bool

    @property
    def unscorable(self) -> str:
        """Why the reply cannot be scored, if there is one that cannot."""
        return TOOL_CALL if self.ends_in_call else "" if self.reply is None or self.reply.strip() else EMPTY_RESPONSE


def role_of(message: Any) -> str | None:
    if not isinstance(message, dict):
        return None
    role = message.get("role") or message.get("from")
    if role is None and message.get("type") in ("human", "ai", "system"):  # as LangChain writes it
        role = message["type"]
    return _ROLES.get(canonical(role), canonical(role)) if isinstance(role, str) else None


def is_chat(value: Any) -> bool:
    return isinstance(value := unpacked(value), list | tuple) and "user" in map(role_of, value)


def kind_of(name: str) -> str | None:
    """What a role, a type or a key of this name stands for."""
    plain = re.sub(r"[\W_]", "", name).casefold()
    return next((kind for kind, pattern in _KINDS.items() if pattern.search(plain)), None)


def read_conversation(messages: Any, system: Any = None) -> Conversation:
    """The reply is what the assistant says after the last question, and after its last use of a tool.

    `system` is a system message that stands beside the list.
    """
    listed = list(messages) if isinstance(messages := unpacked(messages), list | tuple) else []
    pieces = [
        piece for one in [{"role": "system", "content": system}] * bool(system) + listed for piece in _pieces(one)
    ]
    passage = "\n".join(piece.text.strip() for piece in pieces if piece.kind == "evidence" and piece.text.strip())
    asked = max((at for at, piece in enumerate(pieces) if piece.kind == "user"), default=None)
    if asked is None:
        return Conversation(None, None, "", passage, False)
    after = pieces[asked + 1 :]
    used = [at for at, piece in enumerate(after) if piece.kind in ("evidence", "call")]
    last = after[max(used, default=-1) + 1 :]
    said = [piece for piece in last if piece.kind in _SPEAKERS and piece.text.strip()]
    ends_in_call = bool(used) and after[used[-1]].kind == "call" and not said
    if len(said) > 1 or any(piece.kind == "system" and piece.text.strip() for piece in after):
        kinds = ", ".join(piece.kind for piece in after if piece.kind in _SPEAKERS)
        raise ValueError(f"after the last question come messages of {kinds}, and only one reply can be read. Keep one")
    reply = said[0].text if said else "" if last or ends_in_call else None
    return Conversation(pieces[asked].text, reply, _history(pieces[:asked]), passage, ends_in_call)


def as_reply(value: Any) -> Conversation:
    """A reply that stands alone, as a message or as parts."""
    items = list(value) if isinstance(value, list | tuple) else [value]
    messages = items if any(map(role_of, items)) else [{"role": "assistant", "content": items}]
    return read_conversation([{"role": "user", "content": "?"}, *messages])


def is_in_parts(value: Any) -> bool:
    """Whether a response is a message or its parts, and not some other JSON that a model has written."""
    items = value if isinstance(value, list | tuple) else [value]
    return bool(items) and all(
        isinstance(one, dict)
        and (role_of(one) or kind_of(str(one.get("type"))) or set(one) <= {"parts", "text", "thought"})
        for one in items
    )


def conversation(before: str, question: str, response: str | None) -> list[dict[str, str]]:
    """The messages of a row, given its `history`."""
    turns = [*json.loads(before or "[]"), ("user", question), *([] if response is None else [("assistant", response)])]
    return [{"role": role, "content": text} for role, text in turns]


def _history(pieces: list[Piece]) -> str:
    """What the assistant said before and after using a tool is one turn."""
    turns, used_tool = list[list[str]](), False
    for kind, text in pieces:
        if kind not in _SPEAKERS:
            used_tool |= kind != "reasoning"
        elif text := clean_text(text, "message"):
            if used_tool and turns and turns[-1][0] == kind == "assistant":
                turns[-1][1] += f"\n\n{text}"
            else:
                turns.append([kind, text])
            used_tool = False
    return json.dumps(turns, ensure_ascii=False) if turns else ""


def _pieces(message: Any) -> Iterator[Piece]:
    """Of one message. The texts of its parts between two findings are one piece."""
    role = role_of(message)
    if role not in _SPEAKERS:
        name = role or (message.get("type") if isinstance(message, dict) else None)
        if not isinstance(name, str) or (kind := kind_of(name)) not in ("reasoning", "call", "evidence"):
            raise ValueError(
                f"a message {f'of the kind {name!r}' if name else 'without a role'} cannot be read. Give each the role "
                "system, user, assistant or tool"
            )
        yield Piece(kind, _finding(message) if kind == "evidence" else "")
        return
    parts = [part for name in _CONTENTS for part in _parts(message.get(name))]
    parts += [Piece("call", "")] * any(kind_of(name) == "call" and one for name, one in message.items())
    texts, calls = list[str](), list[Piece]()
    for part in parts:
        if part.kind == "text":
            texts.append(part.text)
        elif part.kind == "call":  # it ends its message, unless its result is there too
            calls.append(part)
        elif part.kind == "evidence" and role == "assistant":  # what it said before was not yet its reply
            yield from [Piece(role, "".join(texts)), part]
            texts, calls = [], []
        else:
            yield part
    if role != "user" or texts or not parts:  # a user's message may only carry a tool's result
        yield Piece(str(role), ("" if role == "assistant" else "\n").join(texts))
    yield from calls


def _parts(content: Any) -> Iterator[Piece]:
    if isinstance(content, list | tuple):
        for part in content:
            yield from _parts(part)
    elif isinstance(content, dict):
        filled = {name: one for name, one in content.items() if one not in (None, "", [])}
        name, kind = _kind_of_part(filled)
        if kind == "text":
            for key in _CONTENTS:
                yield from _parts(filled.get(key))
        elif kind == "evidence":
            yield Piece(kind, _finding(filled.get(name, filled)))
        elif kind == "media":
            raise ValueError(_not_text(name))
        elif kind:
            yield Piece(kind, "")
        elif fields := ", ".join(key for key in filled if key != "type"):
            raise ValueError(
                f"a part of the kind {name!r}, with {fields}, cannot be read. Give its text the type text, or remove it"
            )
    elif content is not None:
        yield Piece("text", str(content))


def _kind_of_part(part: dict[str, Any]) -> tuple[str, str | None]:
    """Its type says it, or else the key that holds its content. Returns that name too."""
    if str(part.get("thought")).lower() == "true":
        return "thought", "reasoning"
    if isinstance(name := part.get("type"), str):
        # Such a part is named after its tool, and has the result once there is one.
        is_tool = name.startswith("tool-") and not kind_of(name)
        return name, ("evidence" if "output" in part else "call") if is_tool else kind_of(name)
    if set(part) & set(_CONTENTS):
        return "text", "text"
    return next(((name, kind) for name in part if (kind := kind_of(name))), (", ".join(part), None))


def _finding(value: Any, is_data: bool = False) -> str:
    """All text of a tool's result or a document. What the tool itself has returned `is_data`, and is read whole."""
    if isinstance(value, list | tuple):
        return "\n".join(filter(None, (_finding(one, is_data) for one in value)))
    if not isinstance(value, dict):
        return "" if value is None else str(value)
    name = value.get("type")
    if isinstance(name, str) and kind_of(name) == "media":
        raise ValueError(_not_text(value.get("media_type") or name))
    is_part = isinstance(name, str) and kind_of(name) in ("text", "evidence")
    if (is_data and not is_part) or not any(value.get(key) is not None for key in _FINDINGS):
        return json.dumps(value, ensure_ascii=False, default=str) if is_data else ""
    return "\n".join(filter(None, (_finding(value.get(key), True) for key in _FINDINGS)))


def _not_text(name: str) -> str:
    return f"a part of the kind {name!r} is a picture, a sound or a file, and the model reads only text. Remove it"
