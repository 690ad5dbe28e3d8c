"""How the page writes numbers, lists and verdicts."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from anchorprobe.tables.describe import lacking

NAMED = 3  # of more models than this, only the count is given


def number(value: float, digits: int = 1) -> str:
    return "–" if pd.isna(value) else f"{value:z,.{digits}f}".replace("-", "−")


def with_unit(text: str, unit: str) -> str:
    return text if text == "–" or not unit else f"{text}{'' if unit == '%' else ' '}{unit}"


def estimate(value: float, low: float, high: float, unit: str = "") -> str:
    digits = 2 if max(abs(value), abs(low), abs(high)) < 2 else 1
    interval = "" if pd.isna(low) else f" ({number(low, digits)} to {number(high, digits)})"
    return with_unit(number(value, digits), unit) + interval


def estimate_in(row: Any, unit: str = "") -> str:
    return estimate(row.value, row.ci_low, row.ci_high, unit)


def p_value(value: float) -> str:
    return "< 0.001" if value < 0.001 else number(value, 3)


def spread(values: Iterable[float], unit: str = "", digits: int = 0) -> str:
    """The lowest to the highest."""
    found = pd.Series(values, dtype=float)
    return with_unit(" to ".join(dict.fromkeys(number(end, digits) for end in (found.min(), found.max()))), unit)


def listed(names: Iterable[str], kind: str) -> str:
    *others, last = names
    if len(others) >= NAMED:
        return f"{len(others) + 1} {kind}"
    return f"{', '.join(others)} and {last}" if others else last


def models_by_conclusion(rows: pd.DataFrame, titles: Mapping[str, str]) -> dict[str, str]:
    """Of one claim's rows in claims.csv: who has each, where the models differ, and how many questions they lack."""
    found = {}
    for conclusion, own in rows.groupby("conclusion", sort=False):
        who = listed(own.model.drop_duplicates().map(titles), "models") if len(own) < len(rows) else ""
        found[str(conclusion)] = "; ".join(filter(None, [who, lacking(own)]))
    return found


def shorten(text: str, characters: int) -> str:
    return text if len(text) <= characters else f"{text[:characters]}…"


def without_markdown(text: str) -> str:
    text = text.replace("**Paper.**", "From the paper.").replace("**Ours.**", "").replace("**Ours:**", "Here:")
    return re.sub(r"\[([^]]*)\]\([^)]*\)|\*\*|`", lambda found: found[1] or "", text).strip()
