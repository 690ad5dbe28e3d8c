"""Shows what each column of a file became."""

from collections.abc import Mapping

KEPT, UNREAD = "kept beside the results, and not shown to the model", "not read"
ROLE_NAMES = {"answer": "gold answer", "context": "passage", "correct": "label", "hallucinated": "label, inverted"}
_WIDEST = 32  # of the first column, unless a line has more


def columns_table(fields: Mapping[str, str]) -> list[str]:
    """A line for each fate, with the fields that had it. `fields` is as from `Fields.account`."""
    lines = {fate: ", ".join(repr(name) for name in fields if fields[name] == fate) for fate in fields.values()}
    width = min(_WIDEST, max(map(len, lines.values()), default=0))
    return [f"{names:<{width}}  {fate}" for fate, names in lines.items()]
