"""Words: where they lie in a text, and the form in which they are compared."""

import math
import unicodedata
from typing import NamedTuple

import regex

Span = tuple[int, int]

ARTICLES = frozenset(["a", "an", "the"])
QUESTION_WORDS = frozenset(["what", "which", "who", "whom", "whose", "when", "where", "why", "how"])
_GRAMMAR = """
    i me my we us our you your he him his she her it its they them their this that these those there here
    am is are was were be been being do does did has have had can could may might must shall should will would
    of in on at to from by for with without about as into onto over under up down out off between among during
    after before since until through against per than and or but nor so if then also not no yes both each any
    all some other many much more most s t d ll re ve
"""
FUNCTION_WORDS = ARTICLES | QUESTION_WORDS | frozenset(_GRAMMAR.split())

_WORD = regex.compile(
    r"""(?V1x)
      [\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]\p{M}*  # scripts without spaces
    | (?:\p{Lu}\.)+\p{Lu}(?!\w)                                                   # U.S.A
    | (?:(?<!\S)[-−])?\d+(?:[.,]\d+)*(?![\p{Latin}\d])                            # -1,024.5
    | [[\p{L}\p{N}\p{M}]--[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]]+
      (?:(?:\+\+|\#)(?!\w))?                                                      # C++, F#
    """
)
# Letters that Unicode does not take apart into a base and an accent.
_PLAIN = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ı": "i", "æ": "ae", "œ": "oe", "−": "-"})


class Word(NamedTuple):
    start: int
    end: int
    text: str
    plain: str


def words(text: str) -> list[Word]:
    return [Word(match.start(), match.end(), match[0], _plain(match[0])) for match in _WORD.finditer(text)]


def canonical(text: str) -> str:
    """The form in which two questions, or two subjects, count as the same."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip("?. ")


def zipf(plain: str) -> float:
    """How common an English word is: about 7 for "the", 3 for once in a million words, and 2 for anything rarer."""
    from wordfreq import get_frequency_dict  # takes a moment, and the Snakefile does without it

    return math.log10(get_frequency_dict("en", "small").get(plain, 1e-7)) + 9


def _plain(word: str) -> str:
    word = unicodedata.normalize("NFKD", word).casefold().translate(_PLAIN)
    return regex.sub(r"[\u0300-\u036f]|(?<=\p{L})\.|(?<=\d),(?=\d{3}(?!\d))", "", word)
