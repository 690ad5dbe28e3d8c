"""Splits a response into sentences: Markdown gives the blocks, and ICU the breaks within them."""

from collections.abc import Iterator
from itertools import accumulate

import regex
from icu4py.breakers import SentenceBreaker
from markdown_it import MarkdownIt

from anchorprobe.errors import AnchorprobeError
from anchorprobe.text import FUNCTION_WORDS, Span, words

_MARKDOWN = MarkdownIt("commonmark", {"html": False}).enable("table").disable(["code", "inline", "reference"])
_UNMARKED = regex.compile(r"[\p{Thai}\p{Lao}\p{Tibetan}]")  # scripts in which ICU finds no end of a sentence
# ICU's list of abbreviations lacks these, after which a name or a number may follow.
_BEFORE_A_NUMBER = "Jan|Feb|Mar|Apr|Jun|Jul|Aug|Sept?|Oct|Nov|Dec|No|Vol|Fig|pp?|ca?|approx"
_ABBREVIATION = regex.compile(
    rf"(?<![\w'’])(?:\p{{Lu}}|e\.g|i\.e|cf|vs|Dr|Prof|St|Mt|(?:{_BEFORE_A_NUMBER})(?=\. \d))\. +"
)
_OPENERS = FUNCTION_WORDS - set("dmst")  # after which a sentence begins all the same. Those four may be initials


def sentences(text: str) -> list[Span]:
    """Each one's characters, without the space around it. The marks of lists, headings and tables are in none."""
    found: list[Span] = []
    for first, last in _lines(text):
        line, start = text[first:last], 0
        abbreviated = {one.end() for one in _ABBREVIATION.finditer(line)}
        for end in accumulate(map(len, SentenceBreaker(line, "en@ss=standard"))):  # its own offsets count UTF-16
            following = words(line[end : end + 30])[:1]
            if not (end in abbreviated and following and following[0].plain not in _OPENERS):
                found.append((first + start, first + len(line[:end].rstrip())))
                start = end
    return [(start, end) for start, end in found if start < end]


def require_sentences(text: str) -> None:
    if 2 * len(_UNMARKED.findall(text)) > sum(map(str.isalpha, text)):
        raise AnchorprobeError(
            "This response is in Thai, Lao or Tibetan, whose sentences cannot be told apart here. Score each of its "
            "sentences as a response of its own, or use a detector that was trained on spans."
        )


def _lines(text: str) -> Iterator[Span]:
    """The text of each line of each block. The parser says on which line a block begins, and not where in it."""
    starts, at = [0, *(found.end() for found in regex.finditer(r"\r\n?|\n", text))], 0
    for block in _MARKDOWN.parse(text):
        if block.type in ("inline", "fence") and block.map:
            at = max(at, starts[min(len(starts) - 1, block.map[0] + (block.type == "fence"))])
            # The parser turns NUL into U+FFFD, and drops the backslash before a table's bar.
            for line in filter(None, map(str.strip, regex.split(r"[\n\ufffd|]", block.content))):
                if (start := text.find(line, at)) >= 0:
                    yield start, (at := start + len(line))
