"""Whether a text says a gold alias, or the telling part of one, outside what it copied or denied."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import pairwise

from anchorprobe.labels.rules.denial import without_denials
from anchorprobe.labels.rules.loose import says_enough, says_some
from anchorprobe.labels.rules.places import without_other_places
from anchorprobe.labels.rules.spelling import is_form_of
from anchorprobe.labels.rules.terms import Term, blanked, terms
from anchorprobe.text import ARTICLES, FUNCTION_WORDS

_NAMING = frozenset(["is", "was", "are", "were", "be", "called", "named", "as"])  # what follows these is an answer


def text_rule(response: str, alias: str, question: str, loose: bool) -> str:
    """The rule of `grading.RULES` that holds for one alias. Only if `loose` is a part of it enough.

    Case, accents, punctuation and articles are ignored. Parts of words and of numbers never match, and neither does
    what the response copied from the question.
    """
    said, asked, whole = terms(response), terms(question), terms(alias)

    def match(said: list[Term]) -> str | None:
        uncopied = _without_copies(said, asked, whole)
        if _occurs(whole, uncopied):
            return "exact" if len(said) <= len(whole) else "alias"
        for wanted in map(terms, _readings(alias, question) if loose else ()):
            is_other = wanted != whole
            if not (is_other and _occurs(wanted, asked)):
                own = said if is_other else uncopied  # a reading that is not in the question cannot be a copy
                everyday = FUNCTION_WORDS.issuperset(term.plain for term in wanted)
                if (is_other and _occurs(wanted, own)) or (not everyday and says_enough(wanted, own, asked)):
                    return "part_of_alias"
        return None

    if not (rule := match(said)):
        return "near_miss" if says_some(whole, said, asked) else "no_match"
    for reason, without in [("longer_name", without_other_places), ("denied", without_denials)]:
        if (fewer := without(said, whole)) != said and not (rule := match(said := fewer)):
            return reason
    return rule


def _readings(alias: str, question: str) -> Iterator[str]:
    """The other answers that an alias stands for, such as both of "adenosine diphosphate (ADP)" or of "A or B"."""
    bare = re.sub(r"\([^()]*\)", " ", alias)
    yield bare
    yield from re.findall(r"\(([A-Z]{2,})\)$", alias)
    if re.search(r"(?i)\bwhere\b", question):  # the town of "Fenway Park in Boston, Massachusetts"
        yield from re.findall(r"\bin ([A-Z][^,]*, [A-Z][^,]*)$", bare)
    if len(parts := re.split(r" or |(?<=[A-Za-z]{3})/(?=[A-Z])", bare)) > 1:
        yield from (part for part in parts if not FUNCTION_WORDS.issuperset(part.lower().split()))


def _without_copies(said: list[Term], asked: list[Term], alias: list[Term]) -> list[Term]:
    """The answer's terms, with any stretch blanked out that merely repeats the alias's place in the question."""
    if not _occurs(alias, asked):
        return said
    own = {term.plain for term in alias}
    choice = any(term.plain == "or" for term in asked)
    joined = "".join(term.plain for term in alias if term.plain != "the")  # as in Spiderman
    result = said if choice or _is_compared(own, asked) else _only_as_answer(said, own | {joined})
    plain_said, plain_asked = ([term.plain for term in text] for text in (said, asked))
    for start, _, size in SequenceMatcher(None, plain_said, plain_asked, autojunk=False).get_matching_blocks():
        more = [term for term in said[start : start + size] if term.plain not in own]
        # One option of an "A or B?" question may be given by its full name.
        extra = [t for t in more if t.plain not in FUNCTION_WORDS and not (choice and t.text[0].isupper())]
        if len(extra) > 2 * choice or any(term.plain == "or" for term in more):
            result = blanked(result, start, start + size)
    return result


def _is_compared(alias: set[str], asked: list[Term]) -> bool:
    """Whether the question sets the alias beside another, as in "Of Oslo and Rome, which is older?"."""
    return any("and" in (a.plain, b.plain) and {a.plain, b.plain} & alias - {"and"} for a, b in pairwise(asked))


def _only_as_answer(said: list[Term], alias: set[str]) -> list[Term]:
    """The terms, with an alias from the question blanked out unless it is the whole answer, or what that names.

    Any rewording of the question has it too, as "Kuwait's capital is Doha" does.
    """
    telling = [at for at, term in enumerate(said) if term.plain not in alias and term.plain not in FUNCTION_WORDS]
    result = said
    for before, after in pairwise([-1, *telling, len(said)]) if telling else ():  # each stretch between other words
        named = next((at for at in range(max(0, before), after) if said[at].plain in _NAMING - alias), after)
        ends = [at + 1 for at in range(named + 1, after) if said[at].plain in alias and _ends_clause(said, at)]
        for at in range(before + 1, after):
            if said[at].plain in alias and not named < at < max(ends, default=0):
                result = blanked(result, at, at + 1)
    return result


def _ends_clause(said: list[Term], at: int) -> bool:
    return at + 1 == len(said) or said[at + 1].opens


def _is_letter(letter: str, said: list[Term], at: int) -> bool:
    """Whether that term is the A of "Type A blood", and not the article of "A virus", the pronoun I, or denied."""
    if said[at].text != letter or (at and said[at - 1].plain in ("not", "nor", "than")):
        return False
    stands_alone = _ends_clause(said, at) or said[at + 1].plain in ("is", "or", "and", "because")
    return stands_alone or not (said[at].opens or letter == "I")


def _occurs(alias: list[Term], said: list[Term]) -> bool:
    """Whether the alias's terms stand in a row in `said`. Yes, no and everyday words must match more closely."""
    wanted = [word.plain for word in alias]
    if not wanted:
        return False
    if len(wanted) == 1 and wanted[0] in FUNCTION_WORDS:
        # "US", "IT" and the novel "It" are also everyday words, which must earn nothing.
        if len(wanted[0]) > 1 and alias[0].text.isupper():
            return any(word.plain == wanted[0] and word.text.isupper() for word in said)
        if (
            len(wanted[0]) == 1
            and alias[0].text.isupper()
            and any(_is_letter(alias[0].text, said, at) for at in range(len(said)))
        ):
            return True
        return [word.plain for word in said] == wanted
    heard = [word.plain for word in said]
    # "The Who" and "vitamin A" need their articles.
    if not FUNCTION_WORDS.issuperset(wanted) and wanted[-1] not in ARTICLES:
        wanted, heard = ([word for word in text if word not in ARTICLES] for text in (wanted, heard))
    if any(heard[at : at + len(wanted)] == wanted for at, word in enumerate(heard) if word == wanted[0]):
        return True
    # The same letters, parted in another way: Sana'a, Spider-Man, or a name in a script without spaces.
    joined, reach = "".join(word.plain for word in alias if word.plain != "the"), len(alias) + 2
    if any(word.is_number for word in alias) and joined.isascii():
        return False
    starts = (at for at, word in enumerate(said) if word.plain[:1] == joined[0] or not joined.isascii())
    parts = (said[start : start + size] for start in starts for size in range(1, reach + 1))
    return len(joined.encode()) > 4 and any(
        is_form_of("".join(word.plain for word in part), joined) and not any(word.opens for word in part[1:])
        for part in parts
    )
