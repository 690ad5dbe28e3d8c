"""What all sections of a study file share: checked types, and a base that names the nearest key to a misspelt one."""

import difflib
import io
import re
from collections.abc import Iterable, Sequence
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator


def suggest(word: object, choices: Iterable[object]) -> str:
    """A sentence that lists the choices, after the nearest one if `word` looks like a slip of the pen for it."""
    names, typed = [str(choice) for choice in choices], str(word).casefold()
    folded = {name.casefold(): name for name in names}
    close = difflib.get_close_matches(typed, folded, n=1, cutoff=0.75 if len(typed) > 3 else 0.66)
    nearest = [folded[name] for name in close or folded if close or sorted(name) == sorted(typed)]
    return (f"Did you mean {nearest[0]!r}? " if nearest else "") + f"Valid: {', '.join(names)}."


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("give a number, not true or false")
    return value


def as_switch(value: object) -> object:
    """The texts true and false as booleans, since Snakemake's --config passes them on as texts."""
    return {"true": True, "false": False}.get(value.lower(), value) if isinstance(value, str) else value


def text_encoding(name: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), name)
    except (LookupError, ValueError):
        raise ValueError(
            f"{name!r} is no encoding of text. Give one such as utf-8, windows-1250 or shift_jis"
        ) from None
    return name


def section_or_switch(value: object) -> object:
    """Let `true` stand for a section with its defaults, and `false` for none."""
    value = as_switch(value)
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


def added_later(default: Any = None) -> Any:
    """The default of an option that is stored only where it is set, so that earlier results keep their settings."""
    return Field(default=default, exclude_if=lambda value: value == default)


Name = Annotated[str, AfterValidator(_safe_name)]


class Options(BaseModel):
    """A frozen group of typed options, as a pydantic model. An unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: object) -> object:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}. {suggest(key, cls.model_fields)}")
        return {} if given is None else given  # `popqa:` with nothing after it


def problems(error: ValidationError) -> list[str]:
    """A sentence for each mistake, after the key at which it is."""
    found = []
    for problem in error.errors():
        where = ".".join(str(part) for part in problem["loc"] if part != "[key]")
        message = problem["msg"].removeprefix("Value error, ").rstrip(".")
        if problem["type"] in ("model_type", "dict_type"):
            message = "give keys and values here, as in {key: value}"
        if problem["type"] not in ("value_error", "missing"):
            message += f" (got {problem['input']!r})"
        found.append(f"{where}: {message}." if where else f"{message}.")
    return found


def require_identifier(name: str) -> None:
    """The name of an experiment or method is also a key in the study file, a target and a file's name."""
    if not (isinstance(name, str) and re.fullmatch(r"[a-z][a-z0-9_]{0,59}", name)):
        raise ValueError(f"{name!r} cannot be a name: use up to 60 of a-z, 0-9 and '_', and start with a letter")


def require_known(what: str, given: Iterable[str], valid: Sequence[str]) -> None:
    if isinstance(given, str):
        raise TypeError(f"`{what}` must be a list, as in [{given!r}]")
    for item in set(given) - set(valid):
        raise ValueError(f"`{what}` has the unknown value {item!r}. {suggest(item, valid)}")
