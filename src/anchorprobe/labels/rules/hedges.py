"""Whether a response names the gold answer only among several candidates, as "Either Rome or Paris" does."""

from collections.abc import Callable

import regex

from anchorprobe.labels.rules.places import are_rival_places, is_place
from anchorprobe.labels.rules.terms import Term, terms
from anchorprobe.text import FUNCTION_WORDS

LONGEST_CANDIDATE, LONGEST_RESPONSE = 4, 25  # in words. In a longer response, "or" seldom joins answers
_SENTENCE_END = regex.compile(r"(?<=\w{3}[.!?])\s+|\n")
_ASIDE = regex.compile(r"\([^()]*\)")
_OR = regex.compile(r",? (?:or|and/or)(?: maybe| perhaps| possibly)? |,? (?:maybe|perhaps|possibly) ", regex.I)
_LISTED = regex.compile(r"[,;] |(?<=\p{L}{3}) ?/ ?(?=\p{Lu})")
_LEAD = regex.compile(r"(?i)^(?:.*(?:\b(?:either|is|was|be)|:) )?(?:(?:maybe|perhaps|possibly|probably) )?")
_NO_CHOICE = regex.compile(
    r"(?i)\b(not|known as|called|referred to|simply|more|less|so|later|earlier|formerly|on or|a (type|kind|form) of)\b"
)
_SYNONYM = regex.compile(r"(?!.*\b(?:[Ee]ither|[Mm]aybe|[Pp]erhaps|[Pp]ossibly|be)\b)[^,]*, or \p{Ll}[\p{Ll} ]*")
_ASKS_FOR_SEVERAL = regex.compile(
    r"(?i)\b(are|were|two|three|four|five|all|list|names|cast|countries|nations|states|cities|languages|teams"
    r"|members|players|actors|founded|starred|stars|(which|what) (?!does)\w{2,}[^su\W]s)\b"
)


def is_hedge(response: str, gold: list[str], question: str, is_right: Callable[[str], bool]) -> bool:
    """`is_right` says whether a text has the gold answer. One sentence that gives it alone clears the response."""
    if not (_OR.search(response) or _LISTED.search(response)) or any(map(_OR.search, gold)):
        return False
    giving = [one for one in _SENTENCE_END.split(_ASIDE.sub("", response)) if is_right(one)]
    return bool(giving) and all(_has_rivals(one.strip(" .!?"), question, is_right) for one in giving)


def _has_rivals(sentence: str, question: str, is_right: Callable[[str], bool]) -> bool:
    if len(terms(sentence)) > LONGEST_RESPONSE or _NO_CHOICE.search(sentence) or _SYNONYM.fullmatch(sentence):
        return False
    listing = _LEAD.sub("", sentence)
    if len(sides := _OR.split(listing)) > 1:
        if len(sides) == 2 and (_abbreviates(*sides) or _abbreviates(*sides[::-1])):
            return False
        short = all(len(terms(item)) <= LONGEST_CANDIDATE for side in sides for item in _LISTED.split(side))
        verdicts = list(map(is_right, sides))
        return short and any(verdicts) and (not all(verdicts) or _is_list_of_rivals(sides[0], "", is_right))
    return _is_list_of_rivals(listing, question, is_right)


def _is_list_of_rivals(text: str, question: str, is_right: Callable[[str], bool]) -> bool:
    """Without an "or", a comma may part a place from its country or a day from its year, and "and" joins one name."""
    items = _LISTED.split(text)
    if (
        len(items) < 2
        or _ASKS_FOR_SEVERAL.search(question)
        or any(len(terms(one)) > LONGEST_CANDIDATE for one in items)
    ):
        return False
    right, others = ([terms(one) for one in items if is_right(one) == wanted] for wanted in (True, False))
    if not (right and others and all(others)) or any(term.plain == "and" for term in terms(text)):
        return False
    if any(map(is_place, right + others)):
        return any(are_rival_places(right[0], other) for other in others)
    if all(len(one) == 1 and one[0].is_number for one in right + others):
        return len({len(one[0].plain) for one in right + others}) == 1  # unlike "12, 2016"
    return len(items) > 2 and all(map(_is_name, right + others)) and not regex.search(r"(?i)\bwhere\b", question)


def _abbreviates(short: str, long: str) -> bool:
    letters = short.replace(".", "")
    return (
        letters.isupper()
        and not long.isupper()
        and bool(regex.match(".*".join(map(regex.escape, letters[:6])), long, regex.I))
    )


def _is_name(item: list[Term]) -> bool:
    return all(term.text[0].isupper() or term.plain in FUNCTION_WORDS for term in item)
