"""Whether an answer is right: a gold alias occurs in it, word for word after normalising."""

import re
from collections.abc import Iterable

from anchorprobe.text import ARTICLES, FUNCTION_WORDS, Word, words

_REFUSAL = re.compile(
    r"\bi (do not|don t|dont|cannot|can t|can not) (really )?(know|answer|say|tell|help|provide|have)\b"
    r"|\bi (am|m) (not sure|not certain|unsure|unable|not able|sorry)\b|\bi have no (idea|information)\b"
    r"|^(unknown|not known|no idea|not sure|don t know)$"
)


def is_correct(response: str, gold: Iterable[str]) -> bool:
    """Case, accents, punctuation and articles are ignored; parts of words and of numbers never match."""
    said = words(response)
    return any(_occurs(words(alias), said) or alias.strip() == response.strip() != "" for alias in gold)


def is_refusal(response: str) -> bool:
    return bool(_REFUSAL.search(" ".join(word.plain for word in words(response))))


def _occurs(alias: list[Word], said: list[Word]) -> bool:
    wanted = [word.plain for word in alias]
    if not wanted:
        return False
    if wanted in (["yes"], ["no"]) and not alias[0].text.isupper():
        return [word.plain for word in said[:1]] == wanted
    if len(wanted) == 1 and wanted[0] in FUNCTION_WORDS:
        # "US", "IT" and the novel "It" are also everyday words, which must earn nothing.
        if len(wanted[0]) > 1 and alias[0].text.isupper():
            return any(word.plain == wanted[0] and word.text.isupper() for word in said)
        return [word.plain for word in said] == wanted
    heard = [word.plain for word in said]
    # "The Who" and "vitamin A" need their articles.
    if not FUNCTION_WORDS.issuperset(wanted) and wanted[-1] not in ARTICLES:
        wanted, heard = ([word for word in text if word not in ARTICLES] for text in (wanted, heard))
    return any(heard[start : start + len(wanted)] == wanted for start in range(len(heard)))
