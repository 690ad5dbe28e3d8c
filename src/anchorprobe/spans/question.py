"""E_Q: the subject and property words of a question."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from anchorprobe.text import FUNCTION_WORDS, QUESTION_WORDS, UNSPACED, Span, Word, words, zipf

RARE_ZIPF = 4.5  # about 30 uses in a million words of English
# In "what kind of tree" the property is "tree".
_VAGUE = frozenset(["kind", "kinds", "type", "types", "sort", "name", "named", "called", "known", "one", "first"])


@dataclass(frozen=True)
class QuestionSpans:
    subject: list[Span]
    property: list[Span]
    source: str  # "fields", "key_words" or "llm"


def from_fields(question: str, subject: str, asked: str, source: str = "fields") -> QuestionSpans | None:
    """E_Q from a dataset's subject and property. None if the question does not contain the subject."""
    span = find(subject, question)
    if span is None:
        return None
    others = [word for word in _content(words(question)) if word.end <= span[0] or word.start >= span[1]]
    stated = {word.plain for word in words(asked)}
    chosen = [word for word in others if word.plain in stated]
    if not chosen and others:  # "place of birth" is asked as "In what city was X born?"
        first = _asked_word(words(question), others) or others[0]
        chosen = [first, *sorted((word for word in others if word != first), key=_zipf)[:1]]
    return QuestionSpans([span], [(word.start, word.end) for word in sorted(chosen)], source)


def from_key_words(question: str, fits: Callable[[list[Span]], bool]) -> QuestionSpans:
    """E_Q from the question alone: the rarest name or word, the asked property, then other names and rare words.

    A word is taken only if `fits` accepts the spans of all taken so far together with it.
    """
    everything = words(question)
    content = _content(everything)
    asked = _asked_word(everything, content)
    phrases: list[list[Word]] = []
    for word in content:
        if word == asked:
            continue
        last = phrases[-1][-1] if phrases else None
        if last and _is_name(last) and _is_name(word) and question[last.end : word.start] in (" ", "-", ". ", "'"):
            phrases[-1].append(word)
        else:
            phrases.append([word])
    phrases.sort(key=lambda phrase: (not _is_name(phrase[-1]), min(map(_zipf, phrase))))
    key = [phrase for phrase in phrases[1:] if _is_name(phrase[-1]) or _zipf(phrase[0]) < RARE_ZIPF]

    taken: list[Word] = []
    for phrase in phrases[:1] + ([[asked]] if asked else []) + key:
        # Of a name that is too long, as many of the rarest words as fit.
        for word in sorted(phrase, key=_zipf):
            if fits([(other.start, other.end) for other in [*taken, word]]):
                taken.append(word)
    subject = [(word.start, word.end) for word in sorted(taken) if word != asked]
    return QuestionSpans(subject, [(word.start, word.end) for word in taken if word == asked], "key_words")


def find(subject: str, question: str) -> Span | None:
    """The subject's characters in the question, on word boundaries, or None.

    The last occurrence is taken, since templates put their own words first, as in "Who directed Who?".
    """
    if not subject:
        return None
    spaced = (word for word in words(question) if not UNSPACED.match(word.text))  # other boundaries are a guess
    inside = {position for word in spaced for position in range(word.start + 1, word.end)}
    for flags in (re.NOFLAG, re.IGNORECASE):
        spans = [match.span() for match in re.finditer(re.escape(subject), question, flags)]
        if whole := [span for span in spans if inside.isdisjoint(span)]:
            return whole[-1]
    return None


def _content(everything: list[Word]) -> list[Word]:
    return [word for word in everything if word.plain not in FUNCTION_WORDS or (word.text.isupper() and word.text[1:])]


def _asked_word(everything: list[Word], candidates: list[Word]) -> Word | None:
    """The first common word after the question word. In Chinese, which may end on that word, else the last before."""
    asking = next((word for word in everything if word.plain in QUESTION_WORDS), None)
    if asking is None:
        return None
    common = [word for word in candidates if not _is_name(word) and word.plain not in _VAGUE]
    before = reversed(common) if UNSPACED.match(asking.text) and len(common) > 1 else iter([])
    return next((word for word in common if word.start >= asking.end), next(before, None))


def _is_name(word: Word) -> bool:
    """Whether the word starts with a capital or a digit. The question's first word must also be rare."""
    marked = word.text[0].isupper() or word.text[0].isdigit()
    return marked and (word.start > 0 or _zipf(word) < RARE_ZIPF)


def _zipf(word: Word) -> float:
    if word.text[0].isdigit():  # the word list holds no numbers
        return RARE_ZIPF
    return zipf(word.plain)
