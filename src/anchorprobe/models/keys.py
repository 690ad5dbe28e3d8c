"""Decides which server is sent which key. That is the user's choice alone, and never a study's or a detector's."""

import os
import shlex

from anchorprobe.config.endpoint import Endpoint
from anchorprobe.errors import AnchorprobeError

KEYS_VARIABLE = "ANCHORPROBE_KEYS"  # pairs of VARIABLE=URL, with spaces or commas between them
OPENAI_URL = "https://api.openai.com/v1"


def key_for(server: Endpoint) -> str:
    """The key to send to the server. It is empty unless the user has set it, and has allowed it for that server."""
    allowed = (url for variable, url in _allowed() if variable == server.key_variable)
    if not any(_covers(url, server.url) for url in allowed):
        return ""
    key = os.environ.get(server.key_variable, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise AnchorprobeError(f"{server.key_variable} holds characters that no key has. Set it again.")
    return key


def describe_key(server: Endpoint) -> str:
    return f"the key in {server.key_variable}" if key_for(server) else "no key"


def how_to_send_key(server: Endpoint) -> str:
    pair = shlex.quote(f"{server.key_variable}={server.url}")
    return f"If you trust it with the key in {server.key_variable}, set that variable, and {KEYS_VARIABLE}={pair}."


def _allowed() -> list[tuple[str, str]]:
    """Each (variable, URL). OpenAI's variable goes where OpenAI's own client would send it."""
    pairs = [("OPENAI_API_KEY", os.environ.get("OPENAI_BASE_URL") or OPENAI_URL)]
    for number, entry in enumerate(os.environ.get(KEYS_VARIABLE, "").replace(",", " ").split(), 1):
        variable, _, url = entry.partition("=")
        if not url.startswith(("http://", "https://")):  # it is not repeated, since it may be the key itself
            raise AnchorprobeError(
                f"Entry {number} of {KEYS_VARIABLE} is not a variable's name and a server's address. Write it as in "
                "MY_KEY=https://llm.example.org/v1."
            )
        pairs.append((variable, url))
    return pairs


def _covers(allowed: str, url: str) -> bool:
    """An address without a path covers its whole host. One with a path covers only itself, as a gateway's tenant does.

    The texts are compared as they stand, since URL parsers disagree about what the host of an odd address is.
    """
    allowed = allowed.rstrip("/")
    return url == allowed or (allowed.count("/") == 2 and url.startswith(f"{allowed}/"))
