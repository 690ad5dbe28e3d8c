"""What all sections of a study file share: checked types, and a base that names the nearest key to a misspelt one."""

import difflib
import re
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator


def suggest(word: object, choices: Any) -> str:
    """A sentence that names the choice nearest to `word`, and lists them all."""
    names = [str(choice) for choice in choices]
    nearest = difflib.get_close_matches(str(word), names, n=1, cutoff=0)
    return (f"Did you mean {nearest[0]!r}? " if nearest else "") + f"Valid: {', '.join(names)}."


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("give a number, not true or false")
    return value


def section_or_switch(value: Any) -> Any:
    return ({} if value else None) if isinstance(value, bool) else value


Count = Annotated[int, BeforeValidator(_not_boolean), Field(ge=1)]
Positive = Annotated[float, BeforeValidator(_not_boolean), Field(gt=0, allow_inf_nan=False)]
Share = Annotated[Positive, Field(lt=1)]
Text = Annotated[str, Field(min_length=1)]
Distinct = AfterValidator(lambda values: list(dict.fromkeys(values)))


def _safe_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}", name) or name.endswith(".companion"):
        raise ValueError(
            "a name becomes a file name: use up to 100 letters, digits, '.', '_' and '-', start with a letter "
            "or digit, and do not end in .companion. Put any other text in `title`"
        )
    return name


Name = Annotated[str, AfterValidator(_safe_name)]


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}. {suggest(key, cls.model_fields)}")
        return {} if given is None else given  # `popqa:` with nothing after it
