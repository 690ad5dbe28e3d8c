"""Turns the rows of a CSV file or a worksheet into records."""

from collections import Counter
from collections.abc import Iterable, Iterator

from anchorprobe.errors import AnchorprobeError

HEADER_SEARCH_ROWS = 20


def under_header(rows: Iterable[tuple[int, list[str]]], source: object, advice: str) -> Iterator[dict[str, str]]:
    """Turn (line number, cells) pairs into {column name: cell} records. The first row with any text is the header.

    Empty rows and repeats of the header are skipped. `advice` ends the error for a row with too many cells.
    """
    header: list[str] = []
    for line, row in rows:
        cells = [cell.strip() for cell in row]
        if not header:
            header = cells if any(cells) else []
            if repeated := [name for name, count in Counter(header).items() if name and count > 1]:
                raise AnchorprobeError(f"{source} has two columns called {repeated[0]!r}. Rename one.")
        elif any(cells[len(header) :]):
            raise AnchorprobeError(
                f"{source}, line {line}, has {len(cells)} cells under a header of {len(header)}. {advice}"
            )
        elif any(cells) and cells != header:
            # A cell keeps its spaces, since spans count from its start.
            typed = [cell if stripped else "" for cell, stripped in zip(row, cells, strict=True)]
            named = zip(header, typed + [""] * len(header), strict=False)
            yield {name or f"column {number}": cell for number, (name, cell) in enumerate(named, 1) if name or cell}
