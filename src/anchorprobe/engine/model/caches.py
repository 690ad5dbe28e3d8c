"""Passes transformers' own cache to a model and takes it back. Its name differs between releases."""

import inspect
from collections.abc import Iterable
from typing import Any

from transformers import Cache, PreTrainedModel


def cache_keyword(model: PreTrainedModel) -> str:
    return "cache" if "cache" in inspect.signature(type(model).forward).parameters else "past_key_values"


def cache_among(values: Iterable[Any]) -> Cache | None:
    return next((value for value in values if isinstance(value, Cache)), None)
