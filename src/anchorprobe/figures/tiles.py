"""Draws each panel of a figure as a picture of its own, so that a page can set them side by side or stack them."""

import io
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from anchorprobe.config.figure import FigureSettings
from anchorprobe.figures.sheet import Entries, Sheet
from anchorprobe.figures.style import over_layers

DPI = 160
NARROWEST, PHONE = 2.9, 4.0  # inches. At the second, a phone still shows the lettering at a readable size
LABELS = 0.65  # the inches that an axis usually takes for its ticks and label
NARROWEST_AXES, MARGIN = 1.4, 0.05


class Tile(NamedTuple):
    title: str  # which is not in the picture
    webp: bytes
    width: int
    height: int


class _Canvas(FigureCanvasAgg):
    def draw_idle(self, *arguments: Any, **named: Any) -> None:
        """Whenever a shared axis changes, matplotlib would draw the other figures, however unfinished they are."""


@dataclass
class Tiles(Sheet):
    """No panel relies on its neighbour's labels. The legend's `entries` and the `note` are left to the page."""

    inches: float = PHONE
    entries: Entries = field(default_factory=dict)
    note: str = ""

    def panels(self, count: int, columns: int, width: float, panel_height: float, **sharing: Any) -> list[Axes]:
        wanted = width / columns
        self.columns, self.inches = columns, max(NARROWEST, min(wanted, PHONE), wanted / 2)
        size = self.inches - LABELS, max(1.5, panel_height - LABELS)
        figures = [_Canvas(Figure(size, DPI)).figure for _ in range(count)]
        self.axes = [over_layers(figure.add_axes((0, 0, 1, 1))) for figure in figures]
        for number, axes in enumerate(self.axes):
            for share, how in sharing.items():
                if how and axes is not (first := self.axes[number % columns if how == "col" else 0]):
                    getattr(axes, share)(first)
        return self.axes

    def finish(self, options: FigureSettings, entries: Entries | None = None, note: str = "") -> Figure:
        self.entries, self.note = entries or {}, note
        return _figure_of(self.axes[0])

    def rendered(self) -> list[list[Tile]]:
        """The panels that have been drawn, row by row."""
        titles = [axes.get_title() for axes in self.axes]
        boxes = [self._fitted(axes) for axes in self.axes]  # all of them first, since shared axes share their ticks
        tiles = list(map(self._tile, self.axes, titles, boxes))
        return [tiles[first : first + self.columns] for first in range(0, len(tiles), self.columns)]

    def _fitted(self, axes: Axes) -> Bbox | None:
        """Let long labels take their room from the axes. If none are, return the box around all that is drawn."""
        figure = _figure_of(axes)
        axes.set_title("")
        box = figure.get_tightbbox()
        if (excess := box.width + 2 * MARGIN - self.inches) <= 0.2:
            return box
        figure.set_figwidth(max(NARROWEST_AXES, figure.get_figwidth() - excess))
        return None

    def _tile(self, axes: Axes, title: str, box: Bbox | None) -> Tile:
        figure = _figure_of(axes)
        box = (box or figure.get_tightbbox()).padded(MARGIN)
        box = Bbox([[min(box.x0, box.x1 - self.inches), box.y0], [box.x1, box.y1]])
        # Any palette or loss would shift colours, and they carry meaning.
        exact = {"lossless": True, "quality": 25, "method": 1}
        figure.savefig(buffer := io.BytesIO(), format="webp", dpi=DPI, bbox_inches=box, pil_kwargs=exact)
        return Tile(title, buffer.getvalue(), int(DPI * box.width), int(DPI * box.height))


def _figure_of(axes: Axes) -> Figure:
    figure = axes.get_figure(root=True)
    assert figure
    return figure
