"""Finds the records in JSON that is not a plain list of them."""

from collections.abc import Callable, Iterator
from typing import Any

Record = dict[str, Any]
_INHERITED = ("context", "passage", "title")  # what SQuAD states once for the questions inside


def nested_records(value: Any, is_question_column: Callable[[str], bool]) -> Iterator[Any]:
    """The value itself or, if it has a single list that leads to questions, the records in that."""

    def leads_to_questions(items: Any) -> bool:
        if not (isinstance(items, list) and items and isinstance(first := items[0], dict)):
            return False
        return any(map(is_question_column, first)) or any(map(leads_to_questions, first.values()))

    if (
        not isinstance(value, dict)
        or any(is_question_column(name) and isinstance(one, str) for name, one in value.items())
        or len(lists := list(filter(leads_to_questions, value.values()))) != 1
    ):
        yield value
    else:
        shared = {name: one for name, one in value.items() if name.lower() in _INHERITED and isinstance(one, str)}
        for item in lists[0]:
            if isinstance(item, dict):  # the other fields go with it too, under names that give them no role
                lost = {
                    name: one
                    for name, one in value.items()
                    if one is not lists[0] and (name not in shared or name in item)
                }
                item = shared | item | {_outer(name, item): one for name, one in lost.items()}
            yield from nested_records(item, is_question_column)


def _outer(name: str, taken: Record) -> str:
    name = name if name.startswith("outer.") else f"outer.{name}"
    return name if name not in taken else _outer(f"outer.{name}", taken)


def frame_records(value: Any, is_question_column: Callable[[str], bool]) -> Iterator[Record] | None:
    """The rows of a whole table in one of the layouts of pandas' `to_json` and `to_dict`, or None if it is none."""
    if not isinstance(value, dict) or not value:
        return None
    parts = list(value.values())
    if set(value) - {"index"} == {"columns", "data"} and all(
        isinstance(part, list) for part in [*parts, *value["data"]]
    ):
        return (dict(zip(map(str, value["columns"]), row, strict=False)) for row in value["data"])
    asking = next((one for name, one in value.items() if is_question_column(name)), None)
    if asking is None:
        by_index = all(isinstance(part, dict) and any(map(is_question_column, part)) for part in parts)
        return iter(parts) if by_index else None
    if all(isinstance(part, dict) and part.keys() == parts[0].keys() for part in parts):
        return ({name: column[key] for name, column in value.items()} for key in asking)
    if all(isinstance(part, list) and len(part) == len(parts[0]) for part in parts):
        flat = not any(isinstance(item, dict) for item in asking)
        return (dict(zip(value, row, strict=True)) for row in zip(*parts, strict=True)) if flat else None
    return None
