"""Whether a response declines to answer."""

import re

from anchorprobe.answers.supplied import split_reasoning
from anchorprobe.text import words

_TEXT = r"(passage|context|text|document|article|source|excerpt|paragraph|information)s?"
_DECLINES = re.compile(
    r"\bi (do not|don t|dont|cannot|can t|can not) (really )?(know|answer|say|tell|help|provide|have|find|determine)\b"
    r"|\bi (am|m) (not sure|not certain|unsure|unable|not able|sorry)\b|\bi have no (idea|information)\b"
    r"|^(unknown|not known|no idea|not sure|don t know|unanswerable|no answer present)$"
    rf"|\b{_TEXT} (\w+ )?(does not|doesn t|do not|don t) (\w+ly )?"
    r"(mention|say|state|specify|provide|contain|give|include|indicate|tell|answer|address)\b"
    rf"|\bnot (\w+ly )?(mentioned|stated|specified|provided|given|found) in (the|this|these|any) (\w+ ){{0,3}}{_TEXT}\b"
    r"|^(it is |this is |that is )?not (mentioned|stated|specified|provided)$"
    r"|^(there is |there s )?(no|not enough|insufficient) (mention|information)\b"
    r"|\b(cannot|can t|can not) be (determined|answered)\b|\bunable to (answer|determine)\b"
)
# What stands around a refusal, and answers nothing.
_COURTESY = re.compile(
    r"\b(please|sorry|apologi[sz]e|unfortunately|as an ai|language model|my knowledge|recommend|suggest|consult"
    rf"|(could|can|if|would) you|you (could|can|may|might)|let me know|happy to|glad to)\b"
    rf"|^(based on|according to) .*{_TEXT}$|^(it|the {_TEXT}) (only|just|discusses|focuses|talks)\b"
)
_GUESS = re.compile(
    r"\b(i (think|believe|guess)|my (best )?guess|probably|perhaps|maybe|likely|(might|may|could) be)\b"
)
_SENTENCE_END = re.compile(r"(?<=\w\w[.!?])\s+|\n|;|,? (?=(?:but|though|although|however)\b)")
EXPLAINING_WORDS = 25  # a refusal may go on for so many words about why


def is_refusal(response: str) -> bool:
    """Whether it declines, as "I don't know" and "The passage does not say" do, and gives no answer beside that."""
    parts = _SENTENCE_END.split(split_reasoning(response)[1])
    said = [plain for part in parts if (plain := " ".join(word.plain for word in words(part)))]
    telling = [one for one in said if _DECLINES.search(one) or not _COURTESY.search(one)]
    if not telling or not _DECLINES.search(telling[0]):
        return False
    rest = [one for one in telling if not _DECLINES.search(one)]
    goes_on = any(_GUESS.search(one) or re.match(r"(but|though|although|however)\b", one) for one in rest)
    return not goes_on and sum(len(one.split()) for one in rest) <= EXPLAINING_WORDS
