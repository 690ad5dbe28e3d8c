"""The looks of lines and marks, in the form in which the page's legends and charts draw them.

They all come from the figures' style, so a colour or a mark means the same in a picture and in a chart.
"""

from typing import NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib.colors import to_hex
from matplotlib.lines import Line2D
from matplotlib.markers import MarkerStyle
from matplotlib.path import Path
from matplotlib.transforms import Transform

from anchorprobe.config.figure import FigureSettings, groups_of
from anchorprobe.figures.style import STYLE, looks

_DASHES = {"-": "none", "--": "5 3", "-.": "6 2 1 2", ":": "1.5 2.5"}
PIXELS = 1.6  # of the page, for a point of the figure


class Key(NamedTuple):
    """An entry of a legend."""

    text: str
    colour: str
    dashes: str | None  # None if it has no line
    thickness: float
    shapes: list[tuple[list[list[float]], str]]  # the marker's outlines around (0, 0), each with its fill
    opacity: float


def key_of(line: Line2D, text: str) -> Key:
    marker = MarkerStyle(line.get_marker(), line.get_fillstyle())
    halves = [(marker.get_path(), marker.get_transform(), line.get_markerfacecolor())]
    if other := marker.get_alt_path():
        halves.append((other, marker.get_alt_transform(), line.get_markerfacecoloralt()))
    size = PIXELS * line.get_markersize()
    shapes = [(_outline(path, place, size), to_hex(fill)) for path, place, fill in halves if len(path)]
    dashes, thickness = _DASHES.get(str(line.get_linestyle())), round(PIXELS * line.get_linewidth(), 1)
    return Key(text, to_hex(line.get_color()), dashes, thickness, shapes, line.get_alpha() or 1)


@mpl.rc_context(STYLE)
def pathway_keys(options: FigureSettings, condition: str = "question") -> dict[str, dict[str, Key]]:
    """Each dataset's two lines of ΔP, by their anchor."""
    found: dict[str, dict[str, Key]] = {}
    for dataset, look in looks(options).items():
        for anchor, series in groups_of(condition).items():
            line = Line2D([], [], color=look.solid, marker=look.marker)
            if anchor == "A":
                line.set(color=look.dashed, linestyle="--", markerfacecolor="white")
            found.setdefault(dataset, {})[anchor] = key_of(line, options.label_of(dataset, series))
    return found


def _outline(path: Path, place: Transform, size: float) -> list[list[float]]:
    """As a polygon whose y points down. Matplotlib flattens curves to whole units, so that is done ten times larger."""
    corners = Path(place.transform(path.vertices) * size * 10, path.codes).to_polygons(closed_only=False)[0]
    return np.multiply(corners, [0.1, -0.1]).round(1).tolist()
