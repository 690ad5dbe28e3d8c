"""Which rows belong together. A group lies in one split and one fold, and every interval takes it as one unit."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import pandas as pd

from anchorprobe.runtime.storage import digest
from anchorprobe.text import canonical

# An instruction, such as "Summarise this.", comes with at least so many passages.
FEWEST_PASSAGES = 5
INSTRUCTION_SHARE = 0.05  # and, if no gold answer tells it from a question, with this share of all passages


def default_groups(rows: pd.DataFrame) -> list[str]:
    """A name for each row's group. Rows are linked by their `subject` or else `question`, and by their `context`."""
    questions = list(map(canonical, rows.question))
    passages = [text and digest(canonical(text)) for text in rows.get("context", [""] * len(rows))]
    if not any(passages):
        return [canonical(subject) or question for subject, question in zip(rows.subject, questions, strict=True)]
    from scipy.cluster.hierarchy import DisjointSet

    generic = _instructions(questions, passages, list(rows.get("gold", [[]] * len(rows))))
    questions = [
        f"{one} {passage[:16]}" if one in generic else one for one, passage in zip(questions, passages, strict=True)
    ]
    own = [canonical(subject) or question for subject, question in zip(rows.subject, questions, strict=True)]
    joined, first = DisjointSet(own), dict[tuple[str, str], str]()
    for name, question, passage in zip(own, questions, passages, strict=True):
        for shared in [("question", question), ("passage", passage)]:
            if shared[1]:
                joined.merge(first.setdefault(shared, name), name)
    names = {name: least for subset in joined.subsets() for least in [min(subset)] for name in subset}
    return [names[name] for name in own]


def facts(samples: pd.DataFrame) -> pd.Series:
    """A number for the fact that each row asks for. Wordings of one fact have the same subject and gold answers."""
    keys = [
        (canonical(row.subject), *sorted(map(canonical, row.gold))) if row.subject and len(row.gold) else number
        for number, row in enumerate(samples.itertuples())
    ]
    return pd.Series(pd.factorize(pd.Series(keys, dtype=object))[0], samples.index)


def with_groups(samples: pd.DataFrame) -> pd.DataFrame:
    """The samples with the column `group`, which is worked out for a stored run that lacks it."""
    return samples if "group" in samples else samples.assign(group=pd.array(default_groups(samples), dtype="str"))


def _instructions(questions: list[str], passages: list[str], golds: list[Sequence[str]]) -> set[str]:
    """The questions whose answer depends on the passage that they come with, and which so link no rows."""
    answers: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for question, passage, gold in zip(questions, passages, golds, strict=True):
        answers[question][passage].update(map(canonical, gold))
    found, total = set(), len(set(passages))
    for question, by_passage in answers.items():
        if len(by_passage) >= FEWEST_PASSAGES:
            counts = Counter(alias for gold in by_passage.values() for alias in gold)
            if 2 * max(counts.values()) <= len(by_passage) if counts else len(by_passage) >= INSTRUCTION_SHARE * total:
                found.add(question)
    return found
