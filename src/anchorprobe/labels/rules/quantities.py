"""Grades an answer whose gold is a number, with or without a unit."""

import math
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any, NamedTuple

import regex

from anchorprobe.labels.rules.denial import without_denials
from anchorprobe.labels.rules.numerals import plain_numbers
from anchorprobe.labels.rules.terms import terms

_NUMBER = r"-?\d+(?:\.\d+)?"
_UNIT = r"%|(?:degrees? |° ?)?(?:square |cubic |sq )?[\p{Latin}µΩ]+[²³]?(?:(?:/| per )\p{Latin}+[²³]?)?"
_GOLD = regex.compile(rf"\s*[+\p{{Sc}}]?\s*({_NUMBER})\s*({_UNIT})?\.?\s*")
_MEASURE = regex.compile(rf"({_NUMBER})[ -]?({_UNIT})")
# Pint reads these as inches, years, ares and so on.
_NO_UNITS = frozenset(
    ["a", "am", "are", "as", "at", "in", "pm", "to", "us", "ad", "bc", "th", "st", "nd", "rd", "point", "points", "s"]
)
_DEGREES = {"c": "degC", "celsius": "degC", "centigrade": "degC", "f": "degF", "fahrenheit": "degF"}
_LANGUAGES = ("fr", "es", "de", "pt", "it", "nl")


class Quantity(NamedTuple):
    digits: str
    unit: Any = None  # of pint


@lru_cache(maxsize=2048)  # each alias is tried on several answers
def gold_quantity(alias: str) -> Quantity | None:
    """The alias as a number, or None if it is anything else. Digits with a leading zero, such as 007, are a name."""
    found = _GOLD.fullmatch(plain_numbers(alias))
    if not found or regex.match(r"0\d", found[1]) or (found[2] and _unit(found[2]) is None):
        return None
    return Quantity(found[1], found[2] and _unit(found[2]))


def stated_numbers(response: str, question: str, denied: bool = False) -> list[Quantity]:
    """The numbers that a response gives as its answer. Of a calculation, that is its last.

    Those that it repeats from the question count only if it has no others, or has them again.
    """
    said = terms(response)
    if not denied:
        said = without_denials(said, [term for term in said if term.is_number])
    digits = [term.plain.removesuffix("th") for term in said if regex.fullmatch(rf"{_NUMBER}(th)?", term.plain)]
    digits = digits or _spelt_abroad(response)
    if "=" in response:
        digits = digits[-1:]
    own = list(digits)
    for term in terms(question):
        with suppress(ValueError):
            own.remove(term.plain)
    units = dict(_MEASURE.findall(plain_numbers(response)))
    return [Quantity(one, units.get(one)) for one in own or (digits if len(said) <= 3 else [])]


def is_equal(said: Quantity, gold: Quantity) -> bool:
    """Whether the values agree. A unit counts only if both have one, and a percentage also equals its fraction."""
    value, wanted = float(said.digits), float(gold.digits)
    unit = _unit(said.unit) if said.unit and (gold.unit or said.unit in ("%", "percent")) else None
    if unit and gold.unit and unit != gold.unit:
        registry = _registry()
        if not registry.Quantity(1, unit).is_compatible_with(gold.unit):
            return False
        converted = registry.Quantity(value, unit).to(gold.unit).magnitude
        return math.isclose(converted, wanted, rel_tol=0.005, abs_tol=1e-9)  # a conversion is rounded
    in_percent = str(unit) == "percent", str(gold.unit) == "percent"
    if math.isclose(value / 100 ** in_percent[0], wanted / 100 ** in_percent[1], rel_tol=1e-9) and any(in_percent):
        return True
    fewer, more = sorted(len(one.digits.partition(".")[2]) for one in (said, gold))
    endless = more >= 12 and fewer >= 2  # 1/3 is 0.33
    return (
        round(value, fewer) == round(wanted, fewer) if endless else said.digits.lstrip("0") == gold.digits.lstrip("0")
    )


def _spelt_abroad(response: str) -> list[str]:
    from text_to_num import text2num

    for language in _LANGUAGES if 0 < len(response) < 80 else ():
        with suppress(ValueError):
            return [str(text2num(response.strip(" ."), language))]
    return []


@lru_cache(maxsize=1024)
def _unit(text: str) -> Any:
    """The unit that the text names, or None."""
    name = regex.sub(r"^(degrees? |° ?)", "", text)
    if name.lower() in _DEGREES and (name != text or len(name) > 1):
        return _registry().parse_units(_DEGREES[name.lower()])
    if name.lower() in _NO_UNITS or len(name) > 30:
        return None
    with suppress(Exception):  # pint's parser raises errors of many kinds
        return _registry().parse_units(name if name in _registry() else name.lower())
    return None


@cache
def _registry() -> Any:
    import pint

    return pint.UnitRegistry()
