"""Grades a response by the kind of its gold answer, and says by which rule."""

from collections.abc import Iterable
from typing import NamedTuple

import regex

from anchorprobe.answers.supplied import split_reasoning
from anchorprobe.config.options import Kind
from anchorprobe.labels.rules.closed import gold_polarity, stated_letters, stated_polarity
from anchorprobe.labels.rules.hedges import is_hedge
from anchorprobe.labels.rules.matching import text_rule
from anchorprobe.labels.rules.quantities import gold_quantity, is_equal, stated_numbers
from anchorprobe.labels.rules.terms import terms
from anchorprobe.text import parts_of, split_options


class Rule(NamedTuple):
    correct: bool
    doubt: int  # from 0 to 3: how soon a person should look at a label that it gave


# In order of precedence among a question's aliases.
RULES = {
    "exact": Rule(True, 0),
    "same_number": Rule(True, 0),
    "same_choice": Rule(True, 0),
    "same_polarity": Rule(True, 0),
    "alias": Rule(True, 1),
    "one_of_several_numbers": Rule(True, 2),
    "part_of_alias": Rule(True, 2),
    "entailed": Rule(True, 3),  # only from `entailed.with_entailment`
    "several_candidates": Rule(False, 2),
    "part_missing": Rule(False, 2),
    "denied": Rule(False, 2),
    "longer_name": Rule(False, 2),
    "other_number": Rule(False, 0),
    "other_choice": Rule(False, 0),
    "other_polarity": Rule(False, 0),
    "near_miss": Rule(False, 3),
    "no_single_choice": Rule(False, 2),
    "no_match": Rule(False, 1),
}

_BOXED = regex.compile(r"\\boxed\s*(\{((?:[^{}]++|(?1))*)\})")
_MARKED = regex.compile(r"(?i)(?:^|\s)####(?!#)|\bfinal answer(?: is)?\s*:?")
_INTRODUCED = regex.compile(
    r"(?i)\b(?:answer|option|choice)(?: is(?! not| incorrect| wrong)\s*:?|\s*:)|答案[是为]?[:：]?"
)
_INLINE_OPTIONS = regex.compile(r"(?si)(?<![\w.])A[.):]\s.*?(?<![\w.])B[.):]\s")
_MARKUP = regex.compile(
    r"\*\*|__|`|(?<!\w)\*(?=\S)|(?<=\S)\*(?!\w)|\\(?:text\w{0,2}|math[a-z]{2})\b|\\[()\[\]]|\$(?![\d.])"
)


def is_correct(
    response: str, gold: Iterable[str], question: str = "", loose: bool = True, kind: Kind | None = None
) -> bool:
    return RULES[grade(response, gold, question, loose, kind)].correct


def grade(response: str, gold: Iterable[str], question: str = "", loose: bool = True, kind: Kind | None = None) -> str:
    """The name of the rule that decides. Without a `kind`, each alias is taken for the kind that it looks like."""
    aliases = [alias for alias in gold if alias.strip()]
    if response.strip() in map(str.strip, aliases):
        return "exact"
    answer, (stem, options) = _final(split_reasoning(response)[1]), split_options(question)
    aliases = list(map(_final, aliases))
    if (kind or kind_of(aliases, question)) == "choice":
        return _choice_rule(answer, aliases, stem, options, loose)

    def best(text: str) -> str:
        return _first(_rule_for_parts(text, parts_of(alias), question, loose, kind) for alias in aliases)

    rule = best(answer)
    hedged = (
        RULES[rule].correct
        and rule != "exact"
        and is_hedge(answer, aliases, question, lambda text: RULES[best(text)].correct)
    )
    return "several_candidates" if hedged else rule


def kind_of(gold: Iterable[str], question: str = "") -> Kind:
    """The kind of answer that all of a question's aliases look like."""
    aliases = list(map(_final, gold))
    lettered = aliases and all(regex.fullmatch(r"\(?[A-J]\)?", alias) for alias in aliases)
    if split_options(question)[1] or (lettered and _INLINE_OPTIONS.search(question)):
        return "choice"
    if aliases and all(gold_polarity(alias) is not None for alias in aliases):
        return "boolean"
    return "number" if aliases and all(map(gold_quantity, aliases)) else "text"


def _first(rules: Iterable[str]) -> str:
    return min(rules, key=list(RULES).index, default="no_match")


def _rule_for_parts(answer: str, parts: list[list[str]], question: str, loose: bool, kind: Kind | None) -> str:
    """Every part must be there, by any of its aliases. The least sure of them gives the rule."""
    rules = [_first(_rule(answer, alias, question, loose, kind) for alias in part) for part in parts]
    found = [RULES[rule].correct for rule in rules]
    return "part_missing" if any(found) and not all(found) else max(rules, key=list(RULES).index)


def _final(text: str) -> str:
    """The text without markup, and of a worked solution only its result."""
    if boxed := _BOXED.findall(text):
        text = boxed[-1][1]
    return _MARKUP.sub("", _after(_MARKED, text)).replace("\\%", "%").strip() or text


def _after(mark: regex.Pattern[str], text: str) -> str:
    return mark.split(text)[-1].strip() or text


def _rule(answer: str, alias: str, question: str, loose: bool, kind: Kind | None) -> str:
    if kind in (None, "boolean") and (wanted := gold_polarity(alias, digits=kind == "boolean")) is not None:
        said = gold_polarity(answer, digits=True) if kind else None
        said = stated_polarity(_after(_INTRODUCED, answer)) if said is None else said
        return "no_match" if said is None else "same_polarity" if said == wanted else "other_polarity"
    if kind in (None, "number") and (quantity := gold_quantity(alias)):
        introduced = _after(_INTRODUCED, answer)
        answer = introduced if any(term.is_number for term in terms(introduced)) else answer
        numbers = stated_numbers(answer, question)
        if any(equal := [is_equal(number, quantity) for number in numbers]):
            return "same_number" if all(equal) else "one_of_several_numbers"
        if any(is_equal(number, quantity) for number in stated_numbers(answer, question, denied=True)):
            return "denied"
        return "other_number" if numbers else "no_match"
    return text_rule(answer, alias, question, loose)


def _choice_rule(answer: str, aliases: list[str], stem: str, options: dict[str, str], loose: bool) -> str:
    def named(text: str, loosely: bool) -> set[str]:
        rules = {letter: _rule(text, option, stem, loosely, None) for letter, option in options.items()}
        found = {letter: options[letter].casefold() for letter, rule in rules.items() if RULES[rule].correct}
        # "Blue whale" chooses that option, and not also "whale".
        return {letter for letter, own in found.items() if not any(own in other != own for other in found.values())}

    wanted = {found[1].upper() for alias in aliases if (found := regex.fullmatch(r"\(?([A-Za-z])[.)]?", alias))}
    wanted = wanted or {letter for alias in aliases for letter in stated_letters(alias, options) if options}
    if not wanted:
        return _first(_rule(answer, alias, stem, loose, None) for alias in aliases)
    answer = _after(_INTRODUCED, answer)
    chosen = stated_letters(answer, options) or named(answer, False) or named(answer, loose)
    return "no_single_choice" if len(chosen) != 1 else "same_choice" if chosen <= wanted else "other_choice"
