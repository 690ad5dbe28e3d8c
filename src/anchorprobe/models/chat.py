"""Asks a server that speaks OpenAI's chat protocol. Replies are cached, and `keys` decides whether it gets a key."""

import logging
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import requests
from requests.adapters import HTTPAdapter
from urllib3.exceptions import ReadTimeoutError
from urllib3.util import Retry

from anchorprobe.config.endpoint import Endpoint
from anchorprobe.errors import AnchorprobeError
from anchorprobe.models.keys import how_to_send_key, key_for
from anchorprobe.models.replies import CAPS, Replies
from anchorprobe.runtime.progress import progress

log = logging.getLogger(__name__)


class _Retry(Retry):
    """A reply that is too slow is not asked for again: it would be as slow, and the server charges for each try."""

    def increment(self, *given: Any, **named: Any) -> Self:
        if isinstance(error := named.get("error"), ReadTimeoutError):
            raise error
        return super().increment(*given, **named)


# Waits as long as Retry-After says, or else twice as long each time: about two minutes in all.
RETRY = _Retry(
    total=7,
    connect=2,
    backoff_factor=1,
    backoff_jitter=0.5,
    status_forcelist=[408, 429, *range(500, 600)],
    allowed_methods=["POST"],
    raise_on_status=False,
)
CONNECT_SECONDS = 30
MAX_TOKENS = 4096  # of a reply with its reasoning
FAILURES_IN_A_ROW = 20  # after which the server itself is in doubt
_FILTERED = "a content filter blocked the reply. Turn the filter off, or use another model"
_GO_ON = "and run again: replies so far are kept."


class _NoReply(Exception):
    """The server refused one message, or left its reply empty or unfinished. The text gives the cause and the fix."""


class Chat:
    """A client for one server. Its replies are kept in the folder `cache`, if one is given."""

    def __init__(self, endpoint: Endpoint, cache: Path | None) -> None:
        self._endpoint, self._replies = endpoint, Replies(endpoint.url, cache)
        self._url = f"{endpoint.url}/chat/completions"
        self._key = key_for(endpoint)
        self._caps = [] if endpoint.request.keys() & CAPS else list(CAPS)  # in the order in which they are tried

    def ask(self, instruction: str, messages: Sequence[str]) -> list[str]:
        """The reply to each message, with `instruction` as the system prompt.

        A message that the server refuses, or whose reply is empty or cut off, gets "", is counted in a warning, and is
        sent again next time. If that happens to every message, this raises an error.
        """
        bodies = {message: self._body(instruction, message) for message in messages}
        replies = {message: self._replies.get(body) for message, body in bodies.items()}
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
                            problem = f"{self._url} leaves every message without a reply: {failure}, {_GO_ON}"
                            raise AnchorprobeError(problem) from None
                if number % 200 == 0:
                    progress.info("%d of %d replies from %s", number, len(missing), self._endpoint.model)
        # Another process may have had a reply where this one had none.
        found = [replies[message] or self._replies.get(bodies[message]) for message in messages]
        if "" in found:
            log.warning(
                "%s gave no reply to %d of %d messages, which count as unclear. The first: %s.",
                *(self._endpoint.model, found.count(""), len(found), failures[0]),
            )
        return found

    def _body(self, instruction: str, message: str) -> dict[str, Any]:
        turns = [{"role": "system", "content": instruction}, {"role": "user", "content": message}]
        if not self._endpoint.system_role:
            turns = [{"role": "user", "content": f"{instruction}\n\n{message}"}]
        body = {"model": self._endpoint.model, "messages": turns, "temperature": 0} | self._endpoint.request
        return {name: value for name, value in body.items() if value is not None}

    def _fetch(self, http: requests.Session, body: dict[str, Any]) -> str:
        return self._replies.get(body) or self._replies.keep(body, self._reply(http, body))

    def _answers(self, http: requests.Session, body: dict[str, Any]) -> bool:
        try:
            return bool(self._reply(http, body))
        except _NoReply:
            return False

    def _reply(self, http: requests.Session, body: dict[str, Any]) -> str:
        response = self._post_capped(http, body)
        if response.status_code != 200:
            raise self._refusal(response, body)
        try:
            choice = response.json()["choices"][0]
            ending = choice.get("finish_reason")
            if ending == "content_filter":
                raise _NoReply(_FILTERED)
            text = _text(choice["message"].get("content"))
            # A chat template may have written the opening tag. Then only `finish_reason` tells of unfinished reasoning.
            reply = text.rpartition("</think>")[2].partition("<think>")[0].strip()
        except (ValueError, LookupError, TypeError, AttributeError):
            raise AnchorprobeError(f"{self._url} did not answer with a chat completion. Check `url`.") from None
        if (cut_off := ending in ("length", "model_length")) or not reply:
            cap = next(name for name in [*body, *self._caps, *CAPS] if name in CAPS)
            raise _NoReply(
                f"{'a reply that was cut off' if cut_off else 'an empty reply'}. If the model spends its tokens on "
                f"reasoning, allow more, as in `request: {{{cap}: {4 * MAX_TOKENS}}}`"
            )
        return self._redact(reply)

    def _post_capped(self, http: requests.Session, body: dict[str, Any]) -> requests.Response:
        """Send the cap under a name that the server takes. A context that has no room for it is itself a lower cap."""
        for name in self._caps:
            response = self._post(http, body | {name: MAX_TOKENS})
            if response.status_code == 200:
                self._caps = sorted(CAPS, key=lambda other: other != name)
            if not (response.status_code in (400, 422) and "tokens" in response.text):
                return response
        return self._post(http, body)

    def _post(self, http: requests.Session, body: dict[str, Any]) -> requests.Response:
        seconds = self._endpoint.timeout_seconds
        try:
            timeout = CONNECT_SECONDS, seconds
            return http.post(self._url, json=body, auth=self._authorise, timeout=timeout, allow_redirects=False)
        except requests.RequestException as error:
            # requests calls it a ConnectionError if the headers came in time.
            if any(isinstance(cause, ReadTimeoutError) for cause in error.args):
                problem = f"{self._url} gave no reply in {seconds:g} s. Raise `timeout_seconds` or lower `parallel`"
            else:
                problem = f"Cannot reach {self._url} ({type(error).__name__}). Check the address and the server"
            raise AnchorprobeError(f"{problem}, {_GO_ON}") from None

    def _refusal(self, response: requests.Response, body: dict[str, Any]) -> _NoReply | AnchorprobeError:
        """What to raise for a status other than 200. It is `_NoReply` if another message may still be answered."""
        url, status, said = self._url, response.status_code, response.text.lower()
        if status == 403 and re.search(r"content.?(filter|policy)|moderation", said):
            return _NoReply(_FILTERED)
        if status in (401, 403) and not self._key:
            return AnchorprobeError(
                f"{url} wants a key (HTTP {status}), and got none. {how_to_send_key(self._endpoint)}"
            )
        if status in (401, 403):  # the body may quote a part of the key
            return AnchorprobeError(f"{url} refused the key (HTTP {status}). Set {self._endpoint.key_variable}.")
        if status == 429:
            advice = "Lower `parallel`, or wait"
        elif "temperature" in body and "temperature" in said:
            advice = "Set `request: {temperature: null}` beside `url` and `model`"
        elif self._endpoint.system_role and re.search(r"\broles?\b|(system|developer) (message|prompt|instr)", said):
            advice = "Set `system_role: false` beside `url` and `model`"
        else:
            advice = "Check `url`, `model` and `request`"
        problem = f"HTTP {status}: {self._redact(response.text)[:200]!r}. {advice}"
        if status in (400, 413, 422):
            return _NoReply(problem)
        return AnchorprobeError(f"{url} answered {problem}, {_GO_ON}")

    def _authorise(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        """Without an `auth` of its own, requests would send any server the default password in ~/.netrc."""
        if self._key:
            request.headers["Authorization"] = f"Bearer {self._key}"
        return request

    def _redact(self, text: str) -> str:
        # A local server's key may be a mere word, such as "no".
        return text.replace(self._key, "[key]") if len(self._key) >= 8 else text


def _text(content: Any) -> str:
    """A message's content is a text, or a list of parts of which others hold reasoning or a refusal."""
    if isinstance(content, list):
        return "".join(part["text"] for part in content if part["type"] == "text")
    return content or ""
