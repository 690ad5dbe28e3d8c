"""Words: where they lie in a text, and the form in which they are compared."""

import math
import unicodedata
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import accumulate
from string import ascii_uppercase
from typing import NamedTuple

import regex

Span = tuple[int, int]

_AND, _OR = " ⟦and⟧ ", " ⟦or⟧ "  # readable by a person or a judge, and in no answer of its own

ARTICLES = frozenset(["a", "an", "the"])
_ASKING = """
    what which who whom whose when where why how
    什么 什麼 哪 哪个 哪個 哪些 哪里 哪裡 哪一 哪位 哪种 谁 誰 多少 多久 几 幾 何时 如何 怎么 怎样 为什么
    何 どこ いつ どの どれ なぜ อะไร ใคร ที่ไหน ไหน ใด เมื่อไร เท่าไร
"""
QUESTION_WORDS = frozenset(unicodedata.normalize("NFKD", _ASKING).split())
_GRAMMAR = """
    i me my we us our you your he him his she her it its they them their this that these those there here
    am is are was were be been being do does did has have had can could may might must shall should will would
    of in on at to from by for with without about as into onto over under up down out off between among during
    after before since until through against per than and or but nor so if then also not no yes both each any
    all some other many much more most s t d ll re ve
    的 是 在 了 有 和 与 或 被 把 为 对 从 于 由 以 之 其 这 那 个 吗 呢 中 他 她 它 他们 叫
    の は が を に で と も か へ です ます คือ ของ ที่ เป็น ใน มี และ
"""
FUNCTION_WORDS = ARTICLES | QUESTION_WORDS | frozenset(unicodedata.normalize("NFKD", _GRAMMAR).split())

_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
UNSPACED = regex.compile(_UNSPACED)  # a character of a script that puts no spaces between words
_HAN, _KANA = regex.compile(r"\p{Han}+"), regex.compile(r"[\p{Hiragana}\p{Katakana}]")
_OPTION = regex.compile(r"(?m)^[ \t]*\(?([A-Z])[.):][ \t]+(\S.*)$")

_WORD = regex.compile(
    rf"""(?V1x)
      (?P<run>(?:[{_UNSPACED}--\p{{P}}]\p{{M}}*)+)
    | (?:\p{{Lu}}\.)+\p{{Lu}}(?!\w)                                                 # U.S.A
    | (?:(?<!\S)[-−])?\d+(?:[.,]\d+)*(?![\p{{Latin}}\d])                            # -1,024.5
    | [[\p{{L}}\p{{N}}\p{{M}}]--{_UNSPACED}]+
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
    spans = (span for match in _WORD.finditer(text) for span in (_segments(match) if match["run"] else [match.span()]))
    return [Word(start, end, text[start:end], _plain(text[start:end])) for start, end in spans]


def with_options(question: str, options: list[str]) -> str:
    """A multiple-choice question as the model sees it, with a lettered line for each option."""
    lines = (
        f"\n{letter}. {' '.join(option.split())}" for letter, option in zip(ascii_uppercase, options, strict=False)
    )
    return question + "".join(lines)


def split_options(question: str) -> tuple[str, dict[str, str]]:
    """The question without the lettered lines at its end, and their texts by letter."""
    found = list(_OPTION.finditer(question))
    found = found[max((at for at, line in enumerate(found) if line[1] == "A"), default=len(found)) :]
    if len(found) < 2 or not found[0].start() or not ascii_uppercase.startswith("".join(line[1] for line in found)):
        return question, {}
    return question[: found[0].start()].rstrip(), {line[1]: line[2].strip() for line in found}


def all_of(parts: Iterable[Iterable[str]]) -> str:
    """One gold alias that stands for an answer of several parts, each of which has aliases of its own."""
    return _AND.join(map(_OR.join, parts))


def parts_of(alias: str) -> list[list[str]]:
    """Undo `all_of`. Any other alias is its own single part."""
    return [part.split(_OR) for part in alias.split(_AND)]


def canonical(text: str) -> str:
    """The form in which two questions, or two subjects, count as the same."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip("?. ")


def zipf(plain: str) -> float:
    """How common a word is: about 7 for "the", 3 for once in a million words, and 2 for anything rarer.

    The word is taken to be Chinese or Japanese if it is written so, and otherwise English.
    """
    language = "zh" if _HAN.fullmatch(plain) else "ja" if _KANA.search(plain) else "en"
    return math.log10(_frequencies(language, "small").get(unicodedata.normalize("NFC", plain), 1e-7)) + 9


def _frequencies(language: str, size: str) -> dict[str, float]:
    from wordfreq import get_frequency_dict  # takes a moment, and the Snakefile does without it

    return get_frequency_dict(language, size)


def _segments(run: regex.Match[str]) -> Iterator[Span]:
    """The words of a stretch without spaces. ICU cuts up names, as in 印度|尼西亚, which a word list puts right."""
    from icu4py.breakers import WordBreaker

    text, at = run[0], 0
    edges = [0, *accumulate(map(len, WordBreaker(text, "und")))]  # its own offsets count UTF-16
    while at + 1 < len(edges):
        longer = {to: text[edges[at] : edges[to]] for to in range(at + 2, min(at + 5, len(edges)))}
        known = (to for to, word in longer.items() if _HAN.fullmatch(word) and word in _frequencies("zh", "large"))
        to = max(known, default=at + 1)
        yield run.start() + edges[at], run.start() + edges[to]
        at = to


@lru_cache(maxsize=2**16)
def _plain(word: str) -> str:
    word = unicodedata.normalize("NFKD", word).casefold().translate(_PLAIN)
    return regex.sub(r"[\u0300-\u036f]|(?<=\p{L})\.|(?<=\d),(?=\d{3}(?!\d))", "", word)
