"""Puts figures and tables into the page, for as long as there is room."""

import base64
import gzip
import io
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from anchorprobe.runtime.storage import csv_text, read_csv, reading

# Of the page's characters. With the samples and the text, they keep it under 15 MB.
IMAGE_ROOM, TABLE_ROOM = 5_500_000, 3_500_000
WIDEST, TALLEST = 1600, 16_000  # pixels; the files in figures/ keep their full size
DIGITS = 5
USERS_TEXT = ["id", "question", "response", "gold"]


class Picture(NamedTuple):
    data: str
    width: int
    height: int
    inches: float  # its width in print


def packed(text: str) -> str:
    """As the page's `unpack` reads it."""
    return base64.b64encode(gzip.compress(text.encode(), mtime=0)).decode()


@dataclass
class Embedded:
    """What is asked for first has its place first. Tables go by their paths under `root`."""

    root: Path
    tables: dict[str, str] = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)
    _image_bytes: int = 0

    def table(self, path: Path) -> str:
        """The table's name, which is in `tables` if it fits."""
        name = path.relative_to(self.root).as_posix()
        if name not in self.tables and name not in self.left_out:
            data = packed(csv_text(read_csv(path, text=USERS_TEXT), DIGITS))
            if sum(map(len, self.tables.values())) + len(data) <= TABLE_ROOM:
                self.tables[name] = data
            else:
                self.left_out.append(name)
        return name

    def picture(self, path: Path) -> Picture | None:
        """The PNG as lossless WebP in 128 colours, which look the same at a fraction of the bytes."""
        if self._image_bytes < IMAGE_ROOM:
            with reading(path), Image.open(path) as original:
                image, inches = original.convert("RGB"), original.width / original.info.get("dpi", [200])[0]
            image.thumbnail((WIDEST, TALLEST))
            few = image.quantize(128, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE)
            few.save(buffer := io.BytesIO(), "WEBP", lossless=True, quality=30)
            data = base64.b64encode(buffer.getvalue()).decode()
            self._image_bytes += len(data)
            if self._image_bytes <= IMAGE_ROOM:
                return Picture(data, image.width, image.height, inches)
        self.left_out.append(path.relative_to(self.root).as_posix())
        return None
