"""Where a figure's panels lie, and what stands around them: the title, the axes' labels, the legend and the note."""

import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import matplotlib as mpl
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.legend import Legend
from matplotlib.transforms import ScaledTranslation

from anchorprobe.config.figure import Appearance, FigureSettings
from anchorprobe.errors import AnchorprobeError
from anchorprobe.figures.style import LEGEND, legend_across, legend_below, note_faint, over_layers, panels

Entries = Mapping[Any, tuple[Artist, str]]  # of a legend: each one's handle and text
_FRAMED: dict[str, Any] = {"frameon": True, "edgecolor": "0.85"}  # or a legend's markers would pass for points


@dataclass
class Sheet:
    """The axes of one figure. They are those that the user has `given`, or else lie on a figure that `new` makes."""

    given: Sequence[Axes] | None = None
    new: Callable[..., Figure] = Figure
    axes: list[Axes] = field(default_factory=list)
    columns: int = 1

    def panels(self, count: int, columns: int, width: float, panel_height: float, **sharing: Any) -> list[Axes]:
        """`count` axes over layers, row by row."""
        self.columns = columns
        if self.given is None:
            _, grid = panels(-(-count // columns), columns, width, panel_height, self.new, **sharing)
            for axes in grid.flat[count:]:
                axes.remove()
            self.axes = list(grid.flat[:count])
        elif len(self.given) == count:
            self.axes = list(map(over_layers, self.given))
        else:
            raise AnchorprobeError(
                f"The figure has {count} panel{'s' * (count > 1)}, and `axes` has {len(self.given)}. Give one for "
                "each, or choose what is drawn with `models`, `datasets` or `panels`."
            )
        return self.axes

    def finish(self, options: FigureSettings, entries: Entries | None = None, note: str = "") -> Figure:
        """Add what stands around the panels. Of the user's own figure, nothing but the given axes is changed."""
        first, figure = self.axes[0], self.axes[0].get_figure(root=True)
        assert figure
        for axes in self.axes:
            axes.set_xlabel(axes.get_xlabel() if options.xlabel is None else options.xlabel)
            axes.set_ylabel(axes.get_ylabel() if options.ylabel is None else options.ylabel)
            if not options.panel_titles:
                axes.set_title("")
        note = note if options.note == "picture" else ""
        entries = {key: entry for key, entry in (entries or {}).items() if entry[1]}
        if self.given is not None:
            legend_within(first, entries, options)
            if note:
                below = (first.transAxes, first.xaxis.label)
                first.annotate(note, (1, -0.1), xycoords=below, ha="right", va="top", size=7, color="0.4")
            return figure
        self._label_once()
        legend = self._legend(figure, entries, options)
        title = _title(figure, options.title) if options.title else None
        _stack_above(figure, [title, legend, note_faint(figure, note, y=1) if note else None])
        return figure

    def _label_once(self) -> None:
        """Leave a vertical axis to the left neighbour that has the same, and a label to the same one below."""
        vertical = [
            (axes.get_ylabel(), axes.get_ylim(), axes.yaxis.get_major_formatter().format_ticks(list(axes.get_yticks())))
            for axes in self.axes
        ]
        for number, axes in enumerate(self.axes):
            if number % self.columns and vertical[number] == vertical[number - 1]:
                if not axes.get_shared_y_axes().joined(axes, self.axes[number - 1]):
                    axes.sharey(self.axes[number - 1])  # so that it stays true if the user changes a range
                axes.set_ylabel("")
                axes.tick_params(labelleft=False)
        for axes, below in zip(self.axes, self.axes[self.columns :], strict=False):
            if axes.get_xlabel() == below.get_xlabel():
                axes.set_xlabel("")

    def _legend(self, figure: Figure, entries: Entries, options: FigureSettings) -> Legend | None:
        """Add the legend, and return it if it has yet to find its room above the panels."""
        place, columns = options.legend.place or "below", options.legend.columns
        if not (entries and options.legend.outside(default=True)):
            legend_within(self.axes[0], entries, options)
            return None
        if place == "below":
            legend = legend_below(figure, entries, columns)
        elif place == "above":
            legend = legend_across(figure, entries, columns, loc="upper center", borderaxespad=0)
        else:
            legend = legend_across(figure, entries, columns or 1, loc="outside right center")
        room = figure.bbox.width * (0.6 if place == "right" else 1)
        if (columns or place == "right") and legend.get_window_extent().width > room:
            raise AnchorprobeError(
                f"The legend is too wide for a figure of {figure.get_figwidth():.3g} inches. Give it fewer "
                "`columns`, shorter `labels` or another `place`, or raise `width`."
            )
        return legend if place == "above" else None


def legend_within(axes: Axes, entries: Entries, options: Appearance) -> None:
    """Put a legend into a panel, unless the options say none."""
    if (shown := [entry for entry in entries.values() if entry[1]]) and options.legend.place != "none":
        handles, labels = zip(*shown, strict=True)
        place: Any = options.legend.place or "best"
        axes.legend(handles, labels, loc=place, ncols=options.legend.columns or 1, **LEGEND | _FRAMED)


def _title(figure: Figure, text: str) -> Artist:
    size = 1.15 * mpl.rcParams["axes.titlesize"]
    lines = (textwrap.fill(line, int(115 * figure.get_figwidth() / size)) for line in text.splitlines())
    return figure.text(0.5, 1, "\n".join(lines), ha="center", va="top", size=size)


def _stack_above(figure: Figure, artists: Sequence[Artist | None]) -> None:
    """Make the figure taller for what hangs from its top, one below another. Matplotlib would let them overlap."""
    inches = 0.0
    for artist in filter(None, artists):
        lowered = figure.transFigure + ScaledTranslation(0, -inches - 0.04, figure.dpi_scale_trans)
        if isinstance(artist, Legend):
            artist.set_bbox_to_anchor((0.5, 1), lowered)
        else:
            artist.set_transform(lowered)
        inches += artist.get_window_extent().height / figure.dpi + 0.04
    figure.set_figheight(figure.get_figheight() + inches)
    figure.set_layout_engine(ConstrainedLayoutEngine(rect=(0, 0, 1, 1 - inches / figure.get_figheight())))
