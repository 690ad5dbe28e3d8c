"""The options of a server that judges answers or extracts spans."""

import json
import re
from collections.abc import Iterator
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, model_serializer, model_validator

from anchorprobe.config.validation import Count, Options, Positive, Text, added_later, as_switch

# Fields such as max_tokens, eos_token and prompt_cache_key have like names, and hold no secret.
_KEY_FIELD = re.compile(
    r"(api|access|auth|bearer|hf|private|secret|session|subscription)[_-]?(key|token)s?$"
    r"|(authorization|credentials?|password|secret)$|^(auth|key|token)$",
    re.IGNORECASE,
)
_KEY_TEXT = re.compile(
    r"\b(sk-|gsk_|hf_|xai-|nvapi-|AIza|eyJ|Bearer )(?=\S*[A-Z\d])[\w.-]{16,}"  # as providers' keys begin
    r"|^(?=.*\d)(?=.*[A-Za-z])[A-Za-z\d]{32,}$"  # a long random word
    r"|://[^/\s]+:[^/\s]+@"  # a password in an address
)


def _plain_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or "@" in parts.netloc or parts.query:
        raise ValueError("give an address like http://localhost:8000/v1, and put any key in the environment")
    return url.rstrip("/")


def _variable_name(name: str) -> str:
    if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", name):
        raise ValueError("give the name of an environment variable, in capitals, and not the key itself")
    return name


def _request_fields(given: Any) -> Any:
    if isinstance(given, dict):
        return {name: _request_fields(as_switch(value)) if value is not None else None for name, value in given.items()}
    return {} if given is None else given


def _fields_with_keys(value: Any, path: tuple[str, ...] = ()) -> Iterator[str]:
    """The fields at any depth whose name or text is like that of a key, as in `extra_headers.Authorization`."""
    if isinstance(value, dict):
        for name, part in value.items():
            yield from _fields_with_keys(part, (*path, str(name)))
    elif isinstance(value, list):
        for part in value:
            yield from _fields_with_keys(part, path)
    elif isinstance(value, str) and value and (_KEY_FIELD.search(path[-1]) or _KEY_TEXT.search(value)):
        yield ".".join(path)


class Endpoint(Options):
    """A server that speaks OpenAI's chat protocol."""

    url: Annotated[str, AfterValidator(_plain_url)]
    model: Text
    key_variable: Annotated[str, AfterValidator(_variable_name)] = "OPENAI_API_KEY"
    parallel: Annotated[Count, Field(le=64)] = 4
    timeout_seconds: Annotated[Positive, Field(le=86_400)] = added_later(600.0)
    system_role: bool = added_later(True)  # without it, the instruction opens the user's message
    # Merged into the body of each request. None drops a field.
    request: Annotated[dict[str, Any], BeforeValidator(_request_fields)] = Field(default={})

    @model_validator(mode="after")
    def _request_can_be_sent(self) -> Self:
        for name in ("messages", "model", "stream"):
            if name in self.request:
                raise ValueError(f"anchorprobe decides the field {name!r} of a request. Remove it from `request`")
        for field in _fields_with_keys(self.request):
            raise ValueError(
                f"`request.{field}` looks like a key, and `request` is stored with the results. Remove it, put the key "
                "in the environment, and name its variable as `key_variable`"
            )
        try:
            json.dumps(self.request, allow_nan=False, sort_keys=True)
        except (TypeError, ValueError) as error:
            raise ValueError(f"`request` cannot be sent as JSON ({error}). Put that value in quotes") from None
        return self

    @model_serializer(mode="wrap")
    def _without_empty_request(self, dump: Any) -> dict[str, Any]:
        """Results and detectors made without `request` keep their settings, and so stay current."""
        return {name: value for name, value in dump(self).items() if name != "request" or value}
