"""The options of a server that judges answers or extracts spans."""

import json
import re
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, model_serializer, model_validator

from anchorprobe.config.validation import Count, Options, Text, as_switch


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


class Endpoint(Options):
    """A server that speaks OpenAI's chat protocol."""

    url: Annotated[str, AfterValidator(_plain_url)]
    model: Text
    key_variable: Annotated[str, AfterValidator(_variable_name)] = "OPENAI_API_KEY"
    parallel: Annotated[Count, Field(le=64)] = 4
    # Merged into the body of each request. None drops a field.
    request: Annotated[dict[str, Any], BeforeValidator(_request_fields)] = Field(default={})

    @model_validator(mode="after")
    def _request_can_be_sent(self) -> Self:
        for name in ("messages", "model", "stream"):
            if name in self.request:
                raise ValueError(f"anchorprobe decides the field {name!r} of a request. Remove it from `request`")
        try:
            json.dumps(self.request, allow_nan=False, sort_keys=True)
        except (TypeError, ValueError) as error:
            raise ValueError(f"`request` cannot be sent as JSON ({error}). Put that value in quotes") from None
        return self

    @model_serializer(mode="wrap")
    def _without_empty_request(self, dump: Any) -> dict[str, Any]:
        """Results and detectors made without `request` keep their settings, and so stay current."""
        return {name: value for name, value in dump(self).items() if name != "request" or value}
