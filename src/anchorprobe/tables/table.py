"""What a table of the whole study is. Each file in gathered/ defines some, and no other file names them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import pandas as pd

from anchorprobe.config.figure import FigureSettings
from anchorprobe.config.paths import RunPaths
from anchorprobe.runtime.plugins import defined_under
from anchorprobe.runtime.progress import counted
from anchorprobe.tables.listing import Listing


@dataclass(frozen=True)
class Runs:
    """What a table is made from."""

    all: Sequence[RunPaths]
    probed: Sequence[tuple[str, str]]  # every (site, token). Most tables have only the first
    fewest: int = 0
    gaps: Mapping[RunPaths, str] = field(default_factory=dict)  # why each cannot be probed, also free-form runs
    answer_budgets: Mapping[str, int] = field(default_factory=dict)  # by model

    @property
    def without_gaps(self) -> list[RunPaths]:
        return [run for run in self.all if run not in self.gaps]

    def each_probe(self) -> Iterator[tuple[RunPaths, str, str]]:
        return ((run, site, token) for run in counted(self.without_gaps, "run") for site, token in self.probed)


class Section(NamedTuple):
    """A table's part of the report, which leaves it out if it has no rows."""

    heading: str
    listing: Callable[[pd.DataFrame, FigureSettings], Listing]
    note: str = ""


@dataclass(frozen=True)
class Table:
    """It becomes tables/NAME.csv, and tables/NAME.tex if it has `latex`."""

    name: str
    rows: Callable[[Runs], pd.DataFrame]
    latex: Callable[[pd.DataFrame, FigureSettings], str] | None = None
    section: Section | None = None
    embedded: bool = True  # whether the report offers it for download


@cache
def gathered_tables() -> dict[str, Table]:
    return {one.name: one for one in defined_under("anchorprobe.tables.gathered", Table)}
