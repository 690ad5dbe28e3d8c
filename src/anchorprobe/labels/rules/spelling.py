"""One spelling for the forms of a word: with or without vowel marks, apostrophes, particles and case endings."""

import unicodedata
from functools import cache
from typing import Any

import regex

# Vowel marks that Arabic and Hebrew mostly leave out, the Arabic filler, and letters that are apostrophes.
_OPTIONAL = regex.compile(r"[\u064b-\u065f\u0670\u0640\u0591-\u05c7\u02b9-\u02bf]")
_VARIANTS = str.maketrans({"ى": "ي", "ی": "ي", "ک": "ك", "ة": "ه"})
_SHORT = {"st": "saint", "mt": "mount", "ft": "fort", "bce": "bc"}
_KOREAN = "입니다 이다 이에요 예요 이요 요 이었다 였다 이었습니다 였습니다 이고 이며"
_KOREAN += " 이라고 라고 은 는 이 가 을 를 의 에 에서 에게 로 으로 와 과 시"
_HAN = "市 省 县 縣 区 區 州 都 府 県 国 國 人 队 隊 语 語 岛 島 河 山"
_ENDINGS = frozenset(unicodedata.normalize("NFKD", f"{_KOREAN} {_HAN}").split())
_PREFIXES = frozenset(["و", "ب", "ل", "ف", "ال", "وال", "بال", "لل", "ו", "ב", "ל", "מ", "ה"])  # and, in, to, the
_STEMMED = {"russian": regex.compile(r"\p{Cyrillic}{4,}"), "greek": regex.compile(r"\p{Greek}{4,}")}


def spelling(plain: str) -> str:
    """The form in which a word's `plain` is compared with an answer's."""
    if plain.isascii():
        return _SHORT.get(plain, plain)
    for language, script in _STEMMED.items():
        if script.fullmatch(plain):
            return _stemmer(language).stemWord(plain)
    return _OPTIONAL.sub("", plain).translate(_VARIANTS) or plain


def is_form_of(said: str, wanted: str) -> bool:
    """Whether `said` is `wanted`, alone or with what Korean, Chinese, Arabic or Hebrew attach to a word."""
    if said == wanted or said.isascii() or len(wanted) < 2:
        return said == wanted
    return (said.startswith(wanted) and said[len(wanted) :] in _ENDINGS) or (
        said.endswith(wanted) and len(wanted) > 2 and said[: -len(wanted)] in _PREFIXES
    )


@cache
def _stemmer(language: str) -> Any:
    import snowballstemmer

    return snowballstemmer.stemmer(language)
