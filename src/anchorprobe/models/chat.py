"""Asks a server that speaks OpenAI's chat protocol. Replies are cached, and `keys` decides whether it gets a key."""

import json
import logging
import os
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import requests
from requests.adapters import HTTPAdapter
from urllib3.util import Retry

from anchorprobe.config.endpoint import Endpoint
from anchorprobe.errors import AnchorprobeError
from anchorprobe.models.keys import how_to_send_key, key_for
from anchorprobe.runtime.progress import progress
from anchorprobe.runtime.storage import FORMAT, digest, read_json, replacing, with_checksum

log = logging.getLogger(__name__)

# Waits as long as Retry-After says, or else twice as long each time: about two minutes in all.
RETRY = Retry(
    total=7,
    connect=2,
    backoff_factor=1,
    backoff_jitter=0.5,
    status_forcelist=[408, 429, *range(500, 600)],
    allowed_methods=["POST"],
    raise_on_status=False,
)
TIMEOUT_SECONDS = 120
FAILURES_IN_A_ROW = 20  # after which the server itself is in doubt
_FILTERED = "a content filter blocked the reply. Turn the filter off, or use another model"


class _NoReply(Exception):
    """The server refused one message or left it empty. The text gives the cause and the fix."""


class Chat:
    """A client for one server. Its replies are kept in the folder `cache`, if one is given."""

    def __init__(self, endpoint: Endpoint, cache: Path | None) -> None:
        self._endpoint, self._cache = endpoint, cache
        self._url = f"{endpoint.url}/chat/completions"
        self._key = key_for(endpoint)

    def ask(self, instruction: str, messages: Sequence[str]) -> list[str]:
        """The reply to each message, with `instruction` as the system prompt.

        A message that the server refuses or leaves empty gets "", is counted in a warning, and is sent again next
        time. If the server does that to every message, this raises an error.
        """
        bodies = {message: self._body(instruction, message) for message in messages}
        replies = {message: self._stored(body) for message, body in bodies.items()}
        missing = [message for message, reply in replies.items() if not reply]
        failures: list[_NoReply] = []
        with requests.Session() as http, ExitStack() as cleanup:
            http.mount(self._endpoint.url, HTTPAdapter(max_retries=RETRY, pool_maxsize=self._endpoint.parallel + 1))
            pool = ThreadPoolExecutor(self._endpoint.parallel)
            cleanup.callback(pool.shutdown, cancel_futures=True)
            futures = [pool.submit(self._fetch, http, bodies[message]) for message in missing]
            in_a_row = 0
            for number, (message, future) in enumerate(zip(missing, futures, strict=True), 1):
                try:
                    replies[message], in_a_row = future.result(), 0
                except _NoReply as failure:
                    failures.append(failure)
                    in_a_row += 1
                    if in_a_row % FAILURES_IN_A_ROW == 0 or number == len(missing):
                        # Messages that were answered before tell bad messages from a server that now refuses all.
                        # Among a few messages, all may be bad, so then a harmless one stands in.
                        controls = [known for known, reply in replies.items() if reply][:3]
                        controls = controls or ["What is the capital of France?"] * (in_a_row < FAILURES_IN_A_ROW)
                        if not any(self._answers(http, self._body(instruction, control)) for control in controls):
                            raise AnchorprobeError(
                                f"{self._url} refuses or leaves empty every message: {failure}, and run again: "
                                "replies so far are kept."
                            ) from None
                if number % 200 == 0:
                    progress.info("%d of %d replies from %s", number, len(missing), self._endpoint.model)
        # Another process may have had a reply where this one had none.
        found = [replies[message] or self._stored(bodies[message]) for message in messages]
        if "" in found:
            log.warning(
                "%s gave no reply to %d of %d messages, which count as unclear. The first: %s.",
                *(self._endpoint.model, found.count(""), len(found), failures[0]),
            )
        return found

    def _body(self, instruction: str, message: str) -> dict[str, Any]:
        turns = [{"role": "system", "content": instruction}, {"role": "user", "content": message}]
        body = {"model": self._endpoint.model, "messages": turns, "temperature": 0} | self._endpoint.request
        return {name: value for name, value in body.items() if value is not None}

    def _path(self, body: dict[str, Any]) -> Path | None:
        """The cache file for a request. A cache file is never replaced, so one with an empty reply is passed over."""
        if self._cache is None:
            return None
        name = digest(self._endpoint.url, body)
        path = self._cache / name[:2] / f"{name[:32]}.json"
        return path.with_suffix(".2.json") if path.exists() and not read_json(path)["reply"] else path

    def _stored(self, body: dict[str, Any]) -> str:
        path = self._path(body)
        return read_json(path)["reply"] if path and path.exists() else ""

    def _fetch(self, http: requests.Session, body: dict[str, Any]) -> str:
        """Ask the server and cache its reply. If another process has cached one first, return that one."""
        if stored := self._stored(body):
            return stored
        reply, path = self._post(http, body), self._path(body)
        if path is None:
            return reply
        with suppress(FileExistsError), replacing(path) as scratch:
            with scratch.open("w") as file:
                json.dump({"format": FORMAT, **with_checksum({"reply": reply})}, file)
                file.flush()
                os.fsync(file.fileno())
            try:
                os.link(scratch, path)  # unlike a rename, this fails if the file exists, also on NFS
            except OSError:  # the file exists, or this file system has no hard links and the rename must do
                if path.exists():
                    raise FileExistsError(path) from None
        return read_json(path)["reply"]

    def _answers(self, http: requests.Session, body: dict[str, Any]) -> bool:
        try:
            return bool(self._post(http, body))
        except _NoReply:
            return False

    def _post(self, http: requests.Session, body: dict[str, Any]) -> str:
        url = self._url
        try:
            response = http.post(url, json=body, auth=self._authorise, timeout=TIMEOUT_SECONDS, allow_redirects=False)
        except requests.RequestException as error:
            raise AnchorprobeError(
                f"Cannot reach {url} ({type(error).__name__}). Check the address and the server, and run again: "
                "replies so far are kept."
            ) from None
        status = response.status_code
        if status == 403 and re.search(r"content.?(filter|policy)|moderation", response.text, re.IGNORECASE):
            raise _NoReply(_FILTERED)
        if status in (401, 403) and not self._key:
            raise AnchorprobeError(
                f"{url} wants a key (HTTP {status}), and got none. {how_to_send_key(self._endpoint)}"
            )
        if status in (401, 403):  # the body may quote a part of the key
            raise AnchorprobeError(f"{url} refused the key (HTTP {status}). Set {self._endpoint.key_variable}.")
        if status != 200:
            problem = f"HTTP {status}: {self._redact(response.text)[:200]!r}"
            if status in (400, 413, 422):
                if "temperature" in body and "temperature" in response.text.lower():
                    raise _NoReply(f"{problem}. Set `request: {{temperature: null}}` beside `url` and `model`")
                raise _NoReply(f"{problem}. Check `url`, `model` and `request`")
            advice = "Lower `parallel`, or wait" if status == 429 else "Check `url` and `model`"
            raise AnchorprobeError(f"{url} answered {problem}. {advice}, and run again: replies so far are kept.")
        try:
            choice = response.json()["choices"][0]
            if choice.get("finish_reason") == "content_filter":
                raise _NoReply(_FILTERED)
            reply = (choice["message"].get("content") or "").rpartition("</think>")[2].strip()
        except (ValueError, LookupError, TypeError, AttributeError):
            raise AnchorprobeError(f"{url} did not answer with a chat completion. Check `url`.") from None
        if not reply:
            raise _NoReply(
                "an empty reply. If the model spends its tokens on reasoning, allow more, as in "
                "`request: {max_completion_tokens: 2000}`"
            )
        return self._redact(reply)

    def _authorise(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        """Without an `auth` of its own, requests would send any server the default password in ~/.netrc."""
        if self._key:
            request.headers["Authorization"] = f"Bearer {self._key}"
        return request

    def _redact(self, text: str) -> str:
        # A local server's key may be a mere word, such as "no".
        return text.replace(self._key, "[key]") if len(self._key) >= 8 else text
