"""Whether an answer says the telling part of an alias, in any order, and nothing that contradicts it."""

import re
from itertools import pairwise

from anchorprobe.labels.rules.terms import MONTHS, Term
from anchorprobe.text import FUNCTION_WORDS, UNSPACED, zipf

ENOUGH = 0.5  # of an alias's information, where a rare word carries more than a common one
_FILLER = frozenset(["around", "approximately", "approx", "roughly", "circa", "near", "nearly", "sir", "dr", "mr"])
_CONTRASTS = """
    north south east west northern southern eastern western central new old upper lower great greater lesser
    not no non never next anti jr junior sr senior bc half
"""
_DECISIVE = frozenset(_CONTRASTS.split())
_ROMAN = re.compile(r"(?=.)x{0,3}(ix|iv|v?i{0,3})")


def says_enough(alias: list[Term], said: list[Term], asked: list[Term]) -> bool:
    """Whether the answer (`said`) has enough of the alias's terms, and no rival in the place of a missing one.

    The terms of the question (`asked`) are no evidence, and an answer need not repeat them.
    """
    if any(UNSPACED.match(term.text) for term in alias):  # where its words part is too unsure
        return False
    content = [
        term
        for term in alias
        if _decisive(term) or _is_initial(term) or not (term.plain in FUNCTION_WORDS or term.plain in _FILLER)
    ]
    initials = "".join(term.plain[0] for term in content if _is_name(term))
    is_shouted = any(term.plain == initials and term.text.isupper() for term in said)  # U.S. for United States
    if len(initials) == len(content) > 1 and is_shouted and all(term.plain != initials for term in asked):
        return True
    if not any(_same(term, wanted) for term in said for wanted in content):
        return False
    telling = [term for term in content if not any(_same(other, term) for other in asked)]
    reach, given = len(alias) + 3, {term.plain for term in asked}
    starts = [at for at, term in enumerate(said) if any(_same(term, wanted) for wanted in telling)]
    return any(_fits(alias, content, telling, said[max(0, at - reach) : at + reach], given) for at in starts)


def says_some(alias: list[Term], said: list[Term], asked: list[Term]) -> bool:
    """Whether the answer has a word like one of the alias's, which makes it worth a person's look."""
    own, theirs = ({term.plain[:5] for term in text if term.plain not in FUNCTION_WORDS} for text in (alias, said))
    return bool((own & theirs) - {term.plain[:5] for term in asked})


def _fits(alias: list[Term], content: list[Term], telling: list[Term], said: list[Term], asked: set[str]) -> bool:
    places = {at for at, term in enumerate(said) if any(_same(term, wanted) for wanted in content)}
    missing = [wanted for wanted in content if not any(_same(said[at], wanted) for at in places)]
    lost = [term for term in missing if term in telling]
    if any(term.plain in MONTHS for term in content) and any(term.is_number for term in content):
        return _date_fits(content, missing, said)
    listing = any(term.opens or term.plain == "and" for term in alias[1:])
    if (
        any(map(_decisive, missing))
        or (content[-1] in lost and _is_name(content[-1]))  # so a shared first name earns nothing
        or (listing and any(map(_is_name, lost)))
        or any(b.hyphened and (a in lost) != (b in lost) and not a.is_number for a, b in pairwise(alias))  # K-pop
    ):
        return False
    rivals = [said[at] for at in _neighbours(places, said) if _rival(said[at], asked)]
    if all(map(_is_name, content)) and not {content[0], content[-1]} & set(missing):
        rivals = list(filter(_is_name, rivals))  # "actress" stands for no middle name
    stand_ins = [term for term in missing if any(_short_for(term, rival) for rival in rivals)]
    # Beside a first name that fits, other names are middle names.
    if missing and content[0] not in stand_ins and any(not any(_short_for(t, r) for t in stand_ins) for r in rivals):
        return False
    lost = [term for term in lost if term not in stand_ins]
    return sum(map(_information, lost)) <= (1 - ENOUGH) * sum(map(_information, telling))


def _date_fits(date: list[Term], missing: list[Term], near: list[Term]) -> bool:
    """Whether the answer agrees with the alias's date. It may leave out the day or month, but get neither wrong."""
    if any(term.is_number and len(term.plain) > 2 for term in missing):
        return False
    has_year = any(term.is_number and len(term.plain) > 2 for term in date)
    known = {term.plain for term in date}
    others = [t for t in near if t.plain not in known and (t.plain in MONTHS or (t.is_number and len(t.plain) < 3))]
    names_a_month = any(term.plain in MONTHS for term in near)
    return not missing or (has_year and not (others and names_a_month))


def _neighbours(places: set[int], said: list[Term]) -> set[int]:
    """The positions in `said` that are next to the matched `places`, with no punctuation between."""
    before = {at - 1 for at in places if at and not said[at].opens}
    while earlier := {at - 1 for at in before if at and _is_initial(said[at]) and _is_initial(said[at - 1])} - before:
        before |= earlier
    after = {at + 2 if at + 1 < len(said) and said[at + 1].plain == "of" else at + 1 for at in places}
    return (before | {at for at in after if at < len(said) and not said[at].opens and _is_name(said[at])}) - places


def _rival(term: Term, asked: set[str]) -> bool:
    """Whether a term may stand in the place of a missing one, as the John of "John Smith" does for "Adam Smith"."""
    everyday = term.plain in FUNCTION_WORDS or term.plain in _FILLER or term.plain in asked
    return _is_initial(term) or not everyday


def _short_for(one: Term, other: Term) -> bool:
    """Whether one is an initial or a clipped form of the other, as in Dave for David."""
    short, long = sorted((one, other), key=lambda term: len(term.plain))
    if _is_initial(short):
        return long.plain.startswith(short.plain[0]) and _is_name(long)
    stem = short.plain.removesuffix("e")
    return _is_name(short) and _is_name(long) and 3 <= len(stem) < len(long.plain) - 1 and long.plain.startswith(stem)


def _same(said: Term, wanted: Term) -> bool:
    """Whether two terms count as one word.

    A plural counts as its singular, but Williams is not William. A long, rare name may be one letter off.
    """
    if said.plain == wanted.plain:
        return True
    short, long = sorted((said.plain, wanted.plain), key=len)
    if len(short) < 3 or not long.isalpha() or len(long) > len(short) + 3:
        return False
    if long in (f"{short}s", f"{short}es", f"{short}ing"):
        return said.text.islower() or wanted.text.islower()
    one_more = len(long) > 6 and any(long[:at] + long[at + 1 :] == short for at in range(1, len(long) - 1))
    return one_more and _is_name(wanted) and max(zipf(short), zipf(long)) < 3.5


def _decisive(term: Term) -> bool:
    return term.is_number or term.plain in _DECISIVE or bool(_ROMAN.fullmatch(term.plain))


def _is_name(term: Term) -> bool:
    return not term.text[0].islower() and not term.is_number


def _is_initial(term: Term) -> bool:
    return term.text.isupper() and (len(term.plain) == 1 or "." in term.text)


def _information(term: Term) -> float:
    return 4 if term.is_number else 1 if _is_initial(term) else max(0.5, 7 - zipf(term.plain))
