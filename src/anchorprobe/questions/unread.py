"""Finds what a record holds beyond what was read from it, by looking for each of its texts in the result.

No reader has to report what it passes over, so none can forget to.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from statistics import median
from typing import Any

from anchorprobe.questions.cells import unpacked
from anchorprobe.questions.messages import kind_of

EXAMPLES = 50  # of a column's or a field's values, by which it is judged
_STRUCTURE = ("role", "from", "type")
_LIKE_PASSAGES = re.compile(
    r"context|passage|ctx|doc(ument)?s?$|evidence|knowledge|paragraph|snippet|chunk|retriev|article|searchresult"
    r"|^(source|sourcetext|sourceinfo|text|story|background|references|support)$"
)
_OTHER_PROSE = re.compile(r"answer|response|reply|question|query|span|label")  # such as a further model's answer
_SENTENCE_END = re.compile(r"""\w{2}[.!]["')\]]?(\s|$)|[。！।]""")
_NAMED_WORDS, _PROSE_WORDS = 6, 8  # an id, a count or a title has fewer


def key(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).casefold()


def _leaves(value: Any, path: str, read: str) -> Iterator[tuple[str, str]]:
    """Each text in a value that `read` lacks, with its field. Reasoning and calls show in that, as in a[thinking].b."""
    if isinstance(value, str) and value.strip() in read:  # a cell of JSON may have been read as text
        return
    value = unpacked(value)
    if isinstance(value, list | tuple):
        for item in value:
            yield from _leaves(item, path, read)
    elif isinstance(value, dict):
        name = "thought" if str(value.get("thought")).lower() == "true" else value.get("type") or value.get("from")
        is_told = isinstance(name, str) and kind_of(name) in ("reasoning", "call")
        is_message = is_told or any(map(value.get, ("role", "from"))) or (isinstance(name, str) and kind_of(name))
        for field, item in value.items():
            if not (is_message and field in _STRUCTURE):
                yield from _leaves(item, f"{path}[{name}].{field}" if is_told else f"{path}.{field}", read)
    elif value is not None and (text := str(value).strip()):
        yield path, text


class Unread:
    """Collects the fields that have a text which was not read, each with what some records have in it."""

    def __init__(self) -> None:
        self.examples: dict[str, list[str]] = {}

    def note(self, values: Mapping[str, Any], read: Iterable[str]) -> None:
        """`values` are some columns of one record, and `read` all the texts that came of it."""
        whole, heard, found = "\n".join(read), None, dict[str, list[str]]()
        for path, text in (leaf for name, value in values.items() for leaf in _leaves(value, name, whole)):
            if len(self.examples.get(path, ())) < EXAMPLES:
                heard = heard or set(re.findall(r"\w+", whole.replace("\\n", " ")))  # it may be parted or spaced anew
                if not heard.issuperset(re.findall(r"\w+", text)):
                    found.setdefault(path, []).append(text)
        for path, texts in found.items():
            self.examples.setdefault(path, []).append("\n".join(texts[:EXAMPLES]))

    def like_passages(self) -> list[str]:
        """The fields that may be evidence: those of sentences, and those of a few words under a passage's name."""
        found = []
        for path, texts in self.examples.items():
            names = [key(name) for name in re.split(r"[.\[\]]", path) if name]
            if any(kind_of(name) in ("reasoning", "call") for name in names[1:]):
                continue
            is_named = _LIKE_PASSAGES.search(names[-1]) if names else None
            is_prose = 2 * sum(bool(_SENTENCE_END.search(text)) for text in texts) >= len(texts)
            is_prose &= not any(map(_OTHER_PROSE.search, names))
            if (is_named or is_prose) and typical_words(texts) >= (_NAMED_WORDS if is_named else _PROSE_WORDS):
                found.append(path)
        return found


def typical_words(values: list[Any]) -> float:
    """About how many words a typical value has. A script without spaces has one for every two characters."""
    return median(
        len(re.findall(r"[^\W\d_\u2e80-\u9fff]{2,}[\s,.]|[\u2e80-\u9fff]{2}", str(one)[:2000] + " "))
        for one in values or [""]
    )
