"""Keeps a server's replies in files, which any number of processes may share."""

import json
import os
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from anchorprobe.runtime.storage import FORMAT, digest, read_json, replacing, with_checksum

# The fields that cap a reply's tokens. OpenAI's reasoning models refuse the first, and Mistral refuses the second.
CAPS = ("max_tokens", "max_completion_tokens")
SHORT_CHARACTERS = 1000


@dataclass(frozen=True)
class Replies:
    """The finished replies of the server at `url`, by request. Without a `folder`, none is kept.

    A cap on tokens changes no finished reply, so one is kept without its cap, and serves under any other.
    """

    url: str
    folder: Path | None

    def get(self, request: dict[str, Any]) -> str:
        """The reply to the request, or "" if there is none yet."""
        paths = map(self._path, [request, _without_cap(request)])
        return next((read_json(path)["reply"] for path in paths if path and path.exists()), "")

    def keep(self, request: dict[str, Any], reply: str) -> str:
        """Store the reply and return it. If another process has stored one first, return that one."""
        if (path := self._path(_without_cap(request))) is None:
            return reply
        with suppress(FileExistsError), replacing(path) as scratch:
            with scratch.open("w") as file:
                json.dump({"format": FORMAT, **with_checksum({"reply": reply, "finished": True})}, file)
                file.flush()
                os.fsync(file.fileno())
            try:
                os.link(scratch, path)  # unlike a rename, this fails if the file exists, also on NFS
            except OSError:  # the file exists, or this file system has no hard links and the rename must do
                if path.exists():
                    raise FileExistsError(path) from None
        return read_json(path)["reply"]

    def _path(self, request: dict[str, Any]) -> Path | None:
        """A file is never replaced, so one with an unfinished reply is passed over for the next name."""
        if self.folder is None:
            return None
        name = digest(self.url, request)
        first = self.folder / name[:2] / f"{name[:32]}.json"
        paths = (first.with_suffix(f".{number}.json") if number > 1 else first for number in count(1))
        return next(path for path in paths if not path.exists() or _is_finished(read_json(path)))


def has_unfinished(folder: Path) -> bool:
    """Whether any reply that is kept there may have been cut off."""
    return not all(_is_finished(read_json(path)) for path in folder.glob("*/*.json"))


def _without_cap(request: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in request.items() if name not in CAPS}


def _is_finished(stored: dict[str, Any]) -> bool:
    """A file that does not say so may hold reasoning that was cut off. That is long, or stops inside a sentence."""
    reply = stored["reply"]
    ends = len(reply.split()) == 1 or (len(reply) < SHORT_CHARACTERS and reply.endswith(tuple(".!}`*。")))
    return stored.get("finished", ends and "<think>" not in reply)
