"""Finds what a response names only to deny it, as the Lisbon of "It is not Lisbon, it is Porto"."""

from anchorprobe.labels.rules.terms import Term, blanked
from anchorprobe.text import FUNCTION_WORDS

_DENIALS = [("not",), ("never",), ("neither",), ("nor",), ("rather", "than"), ("instead", "of"), ("other", "than")]
_DENIALS += [
    ("unlike",),
    ("nicht",),
    ("pas",),
    ("nao",),
    ("no", "es"),
    ("не",),
    ("不是",),
    ("并非",),
    ("ليست",),
    ("ليس",),
]
_BETWEEN = frozenset(
    [
        "a",
        "an",
        "the",
        "in",
        "on",
        "at",
        "of",
        "from",
        "by",
        "to",
        "be",
        "been",
        "actually",
        "really",
        "called",
        "located",
        "exactly",
    ]
)
_DENIED_AFTERWARDS = [("is", "not", "the"), ("was", "not", "the"), ("is", "wrong"), ("is", "incorrect")]
_DENIED_AFTERWARDS += [("is", "not", "correct"), ("is", "not", "right"), ("is", "not", "it")]


def without_denials(said: list[Term], alias: list[Term]) -> list[Term]:
    """The answer's terms, without those of the alias where they are denied. An alias may itself hold a denial."""
    own, heard = {term.plain for term in alias}, [term.plain for term in said]
    if own & {"not", "never", "no", "nor"}:
        return said
    for start in (at for at, word in enumerate(heard) if word in own and word not in FUNCTION_WORDS):
        end, first = start + 1, start
        while end < len(said) and heard[end] in own and not said[end].opens:
            end += 1
        while first and heard[first - 1] in _BETWEEN and not said[first].opens:
            first -= 1
        before = not said[first].opens and any(
            tuple(heard[max(0, first - len(one)) : first]) == one for one in _DENIALS
        )
        after = any(tuple(heard[end : end + len(one)]) == one for one in _DENIED_AFTERWARDS)
        if before or (after and said[first].opens and not said[end].opens and "only" not in heard[end : end + 4]):
            said = blanked(said, start, end)
    return said
