"""Reads the answer to a closed question: the letter of a choice, or yes or no."""

import regex

from anchorprobe.labels.rules.terms import terms
from anchorprobe.text import canonical

_YES, _NO = (
    "yes true correct yeah oui ja si sim да 是 是的 对 はい نعم",
    "no false incorrect wrong nope non nein nao нет 否 不是 不 いいえ لا",
)
_POLARITY = dict.fromkeys(_YES.split(), True) | dict.fromkeys(_NO.split(), False)
_TRUTH = ("true", "false", "correct", "incorrect", "wrong")
# A capital that stands alone. Before a small word, A and I are words themselves, unless that word is such as "is".
_LETTER = regex.compile(
    r"(?<![\w'’.+#-]|\b(?:not|nor|than|n't) \(?)(?!(?:A|I) (?!(?:is|was|or|and|because)\b)\p{L}|I['’])"
    r"([A-Z])(?![\w'’+#-]|\.\p{L}|\)? is (?:not|wrong|incorrect))"
)
_LEADING_LETTER = regex.compile(
    r"(?i)\s*(?:option |choice )?[(\[]?([a-z])(?:[)\]:]|\.(?!\p{L})|\s*$)(?!,? ?(?:or|and) )"
)


def gold_polarity(alias: str, digits: bool = False) -> bool | None:
    """What a gold answer of yes or no says, with `digits` also 1 or 0. None for any other."""
    known = {"yes": True, "true": True, "no": False, "false": False}
    known |= {"1": True, "0": False, "y": True, "n": False, "t": True, "f": False} | _POLARITY if digits else {}
    return known.get(canonical(alias))


def stated_polarity(response: str) -> bool | None:
    """Yes or no, from the response's first word or else from the first "true" or "false" in it."""
    said = terms(response)
    heard = [term.plain for term in said]
    if heard[:2] in (["no", "idea"], ["no", "one"], ["no", "1"], ["yes", "or"], ["yes", "and"], ["true", "or"]):
        return None
    if heard and heard[0] in _POLARITY:
        return _POLARITY[heard[0]]
    for at, word in enumerate(heard):
        alone = said[at].opens and (at + 1 == len(said) or said[at + 1].opens)
        if word in _TRUTH or (word in ("yes", "no") and (alone or at + 1 == len(said))):
            return _POLARITY[word] != ("not" in heard[max(0, at - 2) : at])
    return None


def stated_letters(response: str, options: dict[str, str]) -> set[str]:
    """The letters that a response chooses. One that is just an option's text chooses that option."""
    heard = [term.plain for term in terms(response)]
    valid = set(options) or set("ABCDEFGHIJ")
    if (leading := _LEADING_LETTER.match(response)) and leading[1].upper() in valid:
        return {leading[1].upper()}
    by_text = {letter for letter, text in options.items() if [term.plain for term in terms(text)] == heard}
    return by_text or set(_LETTER.findall(response)) & valid
