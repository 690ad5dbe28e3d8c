"""Asks a server that speaks OpenAI's chat protocol. Each reply is paid for once, and the key goes nowhere else."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import requests
from requests.adapters import HTTPAdapter
from urllib3.util import Retry

from anchorprobe.config.options import Endpoint
from anchorprobe.errors import AnchorprobeError
from anchorprobe.runtime.progress import progress
from anchorprobe.runtime.storage import digest, read_json, write_json

# Waits as long as Retry-After says, or else twice as long each time: about two minutes in all.
RETRY = Retry(
    total=7,
    connect=2,
    backoff_factor=1,
    backoff_jitter=0.5,
    status_forcelist=[408, 429, 500, 502, 503, 504],
    allowed_methods=["POST"],
    raise_on_status=False,
)
TIMEOUT_SECONDS = 120


class Chat:
    def __init__(self, endpoint: Endpoint, cache: Path | None) -> None:
        self._endpoint, self._cache = endpoint, cache
        self._key = os.environ.get(endpoint.key_variable, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise AnchorprobeError(f"{endpoint.key_variable} holds characters that no key has. Set it again.")

    def ask(self, instruction: str, messages: Sequence[str]) -> list[str]:
        distinct, replies = list(dict.fromkeys(messages)), {}
        with requests.Session() as http:
            http.mount(self._endpoint.url, HTTPAdapter(max_retries=RETRY, pool_maxsize=self._endpoint.parallel))
            with ThreadPoolExecutor(self._endpoint.parallel) as pool:
                found = pool.map(lambda message: self._cached(http, instruction, message), distinct)
                for message, reply in zip(distinct, found, strict=True):
                    replies[message] = reply
                    if len(replies) % 200 == 0:
                        progress.info("%d of %d replies from %s", len(replies), len(distinct), self._endpoint.model)
        return [replies[message] for message in messages]

    def _cached(self, http: requests.Session, instruction: str, message: str) -> str:
        turns = [{"role": "system", "content": instruction}, {"role": "user", "content": message}]
        body = {"model": self._endpoint.model, "messages": turns, "temperature": 0}
        if self._cache is None:
            return self._post(http, body)
        name = digest(self._endpoint.url, body)
        path = self._cache / name[:2] / f"{name[:32]}.json"
        if not path.exists():
            write_json(path, {"reply": self._post(http, body)})
        return read_json(path)["reply"]

    def _post(self, http: requests.Session, body: dict) -> str:
        url = f"{self._endpoint.url}/chat/completions"
        headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        try:
            response = http.post(url, json=body, headers=headers, timeout=TIMEOUT_SECONDS, allow_redirects=False)
        except requests.RequestException as error:
            raise AnchorprobeError(
                f"Cannot reach {url} ({type(error).__name__}). Check the address and the server, and run again: "
                "replies so far are kept."
            ) from None
        status = response.status_code
        if status in (401, 403):  # the body may quote a part of the key
            raise AnchorprobeError(f"{url} refused the key (HTTP {status}). Set {self._endpoint.key_variable}.")
        if status != 200:
            advice = "Lower `parallel`, or wait" if status == 429 else "Check `url` and `model`"
            raise AnchorprobeError(
                f"{url} answered HTTP {status}: {self._redact(response.text)[:200]!r}. {advice}, and run again: "
                "replies so far are kept."
            )
        try:
            reply = response.json()["choices"][0]["message"]["content"] or ""
            return self._redact(reply.rpartition("</think>")[2].strip())
        except (ValueError, LookupError, TypeError, AttributeError):
            raise AnchorprobeError(f"{url} did not answer with a chat completion. Check `url`.") from None

    def _redact(self, text: str) -> str:
        # A local server's key may be a mere word, such as "no".
        return text.replace(self._key, "[key]") if len(self._key) >= 8 else text
