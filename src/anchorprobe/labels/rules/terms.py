"""The terms in which answers are compared: words, with numbers, months and initials in one spelling each."""

import calendar
from functools import lru_cache
from typing import NamedTuple

import regex

from anchorprobe.labels.rules.numerals import han_number, plain_numbers
from anchorprobe.labels.rules.spelling import spelling
from anchorprobe.text import words

_UNITS = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen"
_ORDINALS = "zeroth first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth"
_SMALL = [*_UNITS.split(), "seventeen", "eighteen", "nineteen"]
_TENS = ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"]
_CARDINAL = {word: n for n, word in enumerate(_SMALL)} | {word: 10 * n for n, word in enumerate(_TENS, 2)}
_ORDINAL = {f"{word.replace('ty', 'tie')}th": n for word, n in _CARDINAL.items() if n > 12}
_ORDINAL |= {word: n for n, word in enumerate(_ORDINALS.split())}
_SCALES = {"hundred": 100, "thousand": 1000, "million": 10**6, "billion": 10**9}

with calendar.different_locale(("C", "")):
    MONTHS = [name.lower() for name in calendar.month_name[1:]]
_SHORT_MONTHS = {name[:3]: name for name in MONTHS} | {"sept": "september"}

# Text copied from web pages loses spaces, as in "onMarch 2, 2016by" and "Ledger1".
_GLUED = regex.compile(
    r"(?<=\b\p{Ll}{2,}|\bThe)(?=\p{Lu}\p{Ll})|(?<=\p{Ll}{2})(?=\d)|(?<=\d)(?=\p{Ll})(?!(?:st|nd|rd|th|s|e[-+]?\d+)\b)"
)
_ORDINAL_ENDING = regex.compile(r"^(\d+)(st|nd|rd)$")
_ISO_DATE = regex.compile(r"\b(\d{4})-(0[1-9]|1[0-2])-([0-3]\d)\b")
_YEARS = regex.compile(r"(?<![\d./-])([12]\d{3}) ?[-‐‑–—/] ?(\d\d)(?![\w%]|[-/.,:]\d)")


class Term(NamedTuple):
    """A word or number of a text: `plain` is the form that is compared, and `text` is as it was written."""

    plain: str
    text: str
    opens: bool  # the first of its clause, with punctuation or nothing before it
    hyphened: bool = False  # to the term before it

    @property
    def is_number(self) -> bool:
        return self.plain.lstrip("-")[:1].isdigit()


@lru_cache(maxsize=2048)  # gold answers repeat, and each is read more than once
def terms(text: str) -> list[Term]:
    """The text's words in the form in which they are compared. The list is shared, and must not be changed."""
    text = _ISO_DATE.sub(lambda date: f"{int(date[3])} {MONTHS[int(date[2]) - 1]} {date[1]}", text)
    text = _YEARS.sub(_in_full, text)
    text = regex.sub(r"(?<=\d):00\b", "", _GLUED.sub(" ", text)).replace("&", " and ")
    text = regex.sub(r"\b([ap])\.m\b", r"\1m", regex.sub(r"(?i)(?<=\p{L})n['’]t\b", " not", plain_numbers(text)))
    found: list[Term] = []
    end = 0
    for word in words(text):
        gap = text[end : word.start]
        after_initial = bool(found) and len(found[-1].text.replace(".", "")) < 4 and found[-1].text.isupper()
        opens = not found or bool(gap.strip(" -'’" + "." * after_initial))
        plain = spelling(word.plain) if (number := han_number(word.text)) is None else str(number)
        found.append(Term(plain, word.text, opens, gap == "-"))
        end = word.end
    return _dates(_numbers(found))


def _in_full(years: regex.Match[str]) -> str:
    """1928-32 as 1928-1932, and 1999-00 as 1999-2000. A year and its month, such as 1928-05, stay."""
    first, ahead = int(years[1]), (int(years[2]) - int(years[1])) % 100
    return f"{first}-{first + ahead}" if ahead and (first % 100 + ahead < 100 or ahead <= 20) else years[0]


def blanked(said: list[Term], start: int, end: int) -> list[Term]:
    """The terms, with those from `start` to `end` put out of the reach of any alias."""
    return [*said[:start], *[Term("", "_", True)] * (end - start), *said[end:]]


def _numbers(found: list[Term]) -> list[Term]:
    """The terms with spelt numbers as digits. Every ordinal ends in th: twenty-first and 21st both become "21th"."""
    result, at = [], 0
    while at < len(found):
        first, total, group, room, suffix = at, 0, 0, 100, ""
        while at < len(found) and not suffix:
            plain, begun = found[at].plain, at > first
            value = _CARDINAL.get(plain, _ORDINAL.get(plain))
            if value is not None and value < room and not (begun and found[at].opens and not total):
                group, room = group + value, 10 if value >= 20 else 0
                suffix = "th" * (plain in _ORDINAL)
            elif plain in _SCALES and group:
                total, group = (total, 100 * group) if plain == "hundred" else (total + group * _SCALES[plain], 0)
                room = 100
            elif not (plain == "and" and begun and room == 100 and _spelt(found, at + 1)):
                break
            at += 1
        term = found[first]
        if at == first or [t.plain for t in found[first : first + 2]] == ["one", "of"]:
            result.append(term._replace(plain=_ORDINAL_ENDING.sub(r"\1th", term.plain)))
        else:
            result.append(term._replace(plain=f"{total + group}{suffix}"))
        at = max(at, first + 1)
    return result


def _spelt(found: list[Term], at: int) -> bool:
    return at < len(found) and (found[at].plain in _CARDINAL or found[at].plain in _ORDINAL)


def _dates(found: list[Term]) -> list[Term]:
    """The terms with dates in one spelling: a short month next to a number is spelt out, and "4th" next to one is 4."""
    result = []
    for at, term in enumerate(found):
        near = found[max(0, at - 2) : at] + found[at + 1 : at + 3]
        if term.plain in _SHORT_MONTHS and any(other.is_number for other in near):
            term = term._replace(plain=_SHORT_MONTHS[term.plain])
        elif term.is_number and any(other.plain in MONTHS or other.plain in _SHORT_MONTHS for other in near):
            term = term._replace(plain=term.plain.removesuffix("th").lstrip("0") or "0")
        result.append(term)
    return result
