"""Prints a benchmark's rows as a Markdown table."""

from typing import Any

Rows = list[dict[str, Any]]


def print_table(title: str, rows: Rows) -> None:
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    print(f"\n## {title}\n" + "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines), flush=True)
