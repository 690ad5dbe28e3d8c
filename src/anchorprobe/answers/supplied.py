"""The part of a response that is its answer, for responses that were generated elsewhere."""

import re

THINK_START, THINK_END = "<think>", "</think>"
# gpt-oss writes its reasoning and its answer to channels. Decoding without special tokens leaves only their names.
_FINAL_CHANNEL = r"(?:<\|start\|>assistant)?<\|channel\|>final\s*(?:<\|constrain\|>\w+\s*)?<\|message\|>|assistantfinal"
_OTHER_CHANNEL = r"(?:<\|start\|>assistant)?<\|channel\|>(?:analysis|commentary)|\A(?-i:analysis(?=[A-Z]))"
_MESSAGE_END = r"<\|(?:return|end)\|>\s*\Z"
_REASONING_ENDS = re.compile(r"</(?:think|thinking|reasoning|thought)>|\[/THINK\]|" + _FINAL_CHANNEL, re.IGNORECASE)
_REASONING_STARTS = re.compile(r"<(?:think|thinking|reasoning|thought)>|\[THINK\]|" + _OTHER_CHANNEL, re.IGNORECASE)
_TAGS = re.compile(f"{_REASONING_STARTS.pattern}|{_REASONING_ENDS.pattern}|{_MESSAGE_END}", re.IGNORECASE)
_NEXT_TURN = re.compile(r"\n\W{0,6}(?:Q|Question|Passage|User|Human|Instruction|问|问题)\**\s?[:：]", re.IGNORECASE)


def split_reasoning(response: str) -> tuple[str, str]:
    """The reasoning with its tags, and the answer after it, up to where the model goes on to ask itself a question.

    The opening tag may be missing, as it is where a chat template wrote it. Reasoning that never ends has no answer.
    """
    start = max((end.end() for end in _REASONING_ENDS.finditer(response)), default=0)
    answer = _REASONING_STARTS.split(response[start:])[0].strip()
    answer = re.sub(_MESSAGE_END, "", answer) if start else answer
    return response[:start], _NEXT_TURN.split(answer)[0].strip()


def shown(response: str, starts_in_thought: bool = False) -> str:
    """All that a reader would see of the response, with spaces in the place of an opening think block and of any tags.

    Text before a lone closing tag counts as seen, unless the prompt has opened the block.
    """
    opened = starts_in_thought or _REASONING_STARTS.match(response.lstrip())
    start = end.end() if opened and (end := _REASONING_ENDS.search(response)) else 0
    return " " * start + _without_tags(response[start:])


def reasoning_span(before_answer: str) -> tuple[int, int]:
    """From the first to the last character of the text that is neither space nor part of a tag. (0, 0) without any."""
    text = _without_tags(before_answer).rstrip()
    return len(text) - len(text.lstrip()), len(text)


def has_reasoning(before_answer: str) -> bool:
    """Whether the text has more than tags and space."""
    return any(reasoning_span(before_answer))


def _without_tags(text: str) -> str:
    return _TAGS.sub(lambda tag: " " * len(tag[0]), text)
