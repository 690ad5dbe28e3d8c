"""Puts figures and tables into the page, for as long as there is room."""

import base64
import gzip
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib as mpl
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from anchorprobe.figures.sheet import Sheet
from anchorprobe.figures.style import STYLE
from anchorprobe.figures.tiles import Tile, Tiles
from anchorprobe.report.keys import Key, key_of
from anchorprobe.runtime.storage import csv_text, read_csv

# Of the page's characters. With the samples and the text, they keep it under 15 MB.
IMAGE_ROOM, TABLE_ROOM = 5_500_000, 3_500_000
SMALL_TILE = 10_000  # characters. A figure that would not fit even with such panels is not drawn at all
DIGITS = 5
USERS_TEXT = ["id", "question", "response", "gold"]


class Picture(NamedTuple):
    rows: list[list[tuple[Tile, str]]]  # each panel with its data in base64
    inches: float  # the width of one
    keys: list[Key]
    note: str


class _NoRoomError(Exception):
    pass


@dataclass
class _Within(Tiles):
    room: int = 0

    def panels(self, count: int, *size: Any, **sharing: Any) -> list[Axes]:
        if count * SMALL_TILE > self.room:
            raise _NoRoomError
        return super().panels(count, *size, **sharing)


def packed(text: str) -> str:
    """As the page's `unpack` reads it."""
    return base64.b64encode(gzip.compress(text.encode(), mtime=0)).decode()


@dataclass
class Embedded:
    """What is asked for first has its place first. Files go by their paths under `root`."""

    root: Path
    tables: dict[str, str] = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)  # the files that found no room
    _image_bytes: int = 0

    def name(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    def table(self, path: Path) -> str:
        """The table's name, which is in `tables` if it fits."""
        name = self.name(path)
        known = name in self.tables or name in self.left_out
        if not known and self.numbers(name, read_csv(path, text=USERS_TEXT)) not in self.tables:
            self.left_out.append(name)
        return name

    def numbers(self, name: str, rows: pd.DataFrame) -> str:
        """The same for rows that are in no file."""
        data = packed(csv_text(rows, DIGITS))
        if sum(map(len, self.tables.values())) + len(data) <= TABLE_ROOM:
            self.tables[name] = data
        return name

    @mpl.rc_context(STYLE)
    def picture(self, file: Path, draw: Callable[[Sheet], object]) -> Picture | None:
        """The figure that is in `file`, drawn again for the page."""
        try:
            draw(sheet := _Within(room=IMAGE_ROOM - self._image_bytes))
            rows = [[(tile, base64.b64encode(tile.webp).decode()) for tile in row] for row in sheet.rendered()]
            if (size := sum(len(data) for row in rows for _, data in row)) > sheet.room:
                raise _NoRoomError
        except _NoRoomError:
            self.left_out.append(self.name(file))
            return None
        self._image_bytes += size
        keys = [key_of(line, text) for line, text in sheet.entries.values() if text and isinstance(line, Line2D)]
        return Picture(rows, sheet.inches, keys, sheet.note)
