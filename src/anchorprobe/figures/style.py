"""The look that all figures share: colours, markers, lines with bands, the legend, and the files."""

import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_hex, to_rgb
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, fontManager
from matplotlib.legend import Legend
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Bbox
from matplotlib.typing import ColorType

from anchorprobe.config.catalog import BENCHMARKS
from anchorprobe.config.figure import FigureSettings, groups_of
from anchorprobe.config.paths import FigureFiles
from anchorprobe.config.validation import suggest
from anchorprobe.errors import AnchorprobeError
from anchorprobe.runtime.storage import replacing, write_csv
from anchorprobe.stats.estimates import ALPHA, ENOUGH_POWER

STYLE: dict[Any, Any] = {
    "font.size": 8.5,
    "axes.titlesize": 9.5,
    "legend.fontsize": 7.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "0.92",
    "grid.linewidth": 0.6,
    "lines.linewidth": 1.2,
    "lines.markersize": 3.8,
    "lines.markeredgewidth": 0.8,
    "pdf.fonttype": 42,  # journals refuse Type 3 fonts
    "svg.hashsalt": "anchorprobe",  # or the names in the file would be random
    "text.parse_math": False,  # a $ in a title is a dollar sign
    "text.usetex": False,
}
_PALETTES: dict[str, list[ColorType]] = {
    "paper": [*mpl.color_sequences["tab10"], *mpl.color_sequences["Dark2"]],
    # Okabe and Ito's, without the yellow. A dataset has one colour, and its two lines differ in their dashes.
    "colorblind": [
        colour for colour in ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000") for _ in "QA"
    ],
}
FAINT = 0.25  # the opacity of what rests on too few samples
TOO_FEW = "Faint: too few samples to read"
_MARKERS = "os^DvPX<>*h"
LEGEND: dict[str, Any] = {"frameon": False, "handlelength": 2.8, "columnspacing": 1.1}


@dataclass(frozen=True)
class Look:
    """A dataset's pair of colours, and the marker that tells it apart in grayscale."""

    solid: ColorType
    dashed: ColorType
    marker: str
    slot: int


def style_of(options: FigureSettings) -> dict[Any, Any]:
    """STYLE with the figure's font. Matplotlib would take its own for one that is missing, without an error."""
    scale = (options.font_size or STYLE["font.size"]) / STYLE["font.size"]
    style = STYLE | {key: scale * STYLE[key] for key in ("font.size", "axes.titlesize", "legend.fontsize")}
    if options.font:
        try:
            findfont(FontProperties(family=[options.font]), fallback_to_default=False)
        except ValueError:
            known = ["serif", "sans-serif", "monospace", *sorted(fontManager.get_font_names())[:40]]
            raise AnchorprobeError(
                f"The font {options.font!r} is not installed. {suggest(options.font, known)}"
            ) from None
        style["font.family"] = [options.font, "DejaVu Sans"]  # which has the Δ that many lack
    return style


def looks(options: FigureSettings) -> dict[str, Look]:
    """Each dataset's look. A benchmark has the paper's colours in every figure; others take those that are free."""
    slots, colours = _slots(options.page or list(options.datasets)), _PALETTES[options.palette]
    colours = list(map(_legible, colours)) if options.page else colours
    pairs = list(zip(colours[::2], colours[1::2], strict=True))
    found = {name: Look(*pairs[at % len(pairs)], _MARKERS[at % len(_MARKERS)], at) for name, at in slots.items()}
    return {name: found[name] for name in options.datasets}


def _slots(datasets: Sequence[str]) -> dict[str, int]:
    fixed = {name: slot for slot, name in enumerate(BENCHMARKS) if name in datasets}
    free = (slot for slot in range(len(datasets) + len(fixed)) if slot not in fixed.values())
    return {name: fixed[name] if name in fixed else next(free) for name in datasets}


@cache
def _legible(colour: ColorType) -> ColorType:
    """The colour, darkened if it lacks WCAG's contrast of 3 to 1 on a white page."""
    rgb = np.array(to_rgb(colour))
    while 1.05 / (0.05 + ((rgb + 0.055) / 1.055) ** 2.4 @ [0.2126, 0.7152, 0.0722]) < 3.05:
        rgb *= 0.99
    return to_hex(tuple(rgb))


def pathway_looks(options: FigureSettings) -> dict[str, Look]:
    """`looks` in a figure of ΔP, with the colours that the user has given to its two series."""
    solid, dashed = groups_of(options.condition).values()
    return {
        name: replace(
            look,
            solid=options.colour_of(name, solid) or look.solid,
            dashed=options.colour_of(name, dashed) or look.dashed,
        )
        for name, look in looks(options).items()
    }


def distinct_colours(count: int, options: FigureSettings) -> list[ColorType]:
    """So many colours: the palette's, or from a rainbow if it has too few. On the page, none that a dataset has."""
    taken = _slots(options.page or []).values()
    own = list(dict.fromkeys(one for at, one in enumerate(_PALETTES[options.palette]) if at // 2 not in taken))
    return own[:count] if count <= len(own) else list(map(tuple, mpl.colormaps["turbo"](np.linspace(0, 1, count))))


def panels(
    rows: int, columns: int, width: float, panel_height: float, new: Callable[..., Figure] = Figure, **sharing: Any
) -> tuple[Figure, np.ndarray]:
    """A grid of axes over layers, with room below for the legend."""
    figure = new(figsize=(width, rows * panel_height + 0.45), layout="constrained")
    if not figure.canvas.manager:
        FigureCanvasAgg(figure)
    grid = figure.subplots(rows, columns, squeeze=False, **sharing)
    for axes in grid.flat:
        over_layers(axes).tick_params(labelleft=True)
    return figure, grid


def over_layers(axes: Axes) -> Axes:
    axes.set_xlabel("Layer")
    axes.xaxis.set_major_locator(MaxNLocator(nbins=8, integer=True, steps=[1, 2, 5, 10]))
    return axes


def set_title(axes: Axes, *lines: str) -> None:
    """Set a panel's title, wrapped to its width. Matplotlib's own wrapping would read $ as mathematics."""
    inches = axes.figure.bbox.width / axes.figure.dpi * axes.get_position().width
    axes.set_title(
        "\n".join(textwrap.fill(line, max(8, int(110.5 * inches / mpl.rcParams["font.size"]))) for line in lines)
    )


def draw_line(
    axes: Axes,
    rows: pd.DataFrame,
    columns: Sequence[str],
    look: Look,
    dashed: bool,
    colour: ColorType,
    x: np.ndarray | None = None,
    **style: Any,
) -> Artist:
    """Draw `rows` by layer, or along `x`, and return the line. A missing value is a gap in it.

    `columns` name the value and, if it has one, the two ends of its band. `style` overrides the line's properties.
    """
    layers, values = np.asarray(rows.layer if x is None else x, float), rows[columns[0]].to_numpy(dtype=float)
    present = np.pad(~np.isnan(values), 1)
    alone = ~present[:-2] & ~present[2:]  # a point between two gaps shows only by its marker
    (line,) = axes.plot(
        layers,
        values,
        color=colour,
        linestyle="--" if dashed else "-",
        marker=look.marker,
        markerfacecolor="white" if dashed else colour,
        markevery=list(alone | ((np.arange(len(layers)) - look.slot) % max(1, len(layers) // 7) == 0)),
    )
    line.set(**style)
    if len(columns) == 3:
        low, high = (rows[column].to_numpy(dtype=float) for column in columns[1:])
        axes.fill_between(layers, low, high, color=colour, alpha=0.14, linewidth=0)
    if len(layers):
        axes.set_xlim(-0.5, layers.max() + 0.5)
    return line


def note_gaps(axes: Axes, rows: pd.DataFrame, datasets: Mapping[str, str], why: str = "Cannot be probed") -> None:
    """Name in a panel those of the datasets that have none of its `rows`. A panel without any has no x ticks."""
    if rows.empty:
        axes.set_xticks([])
    if gaps := [title for name, title in datasets.items() if not rows.dataset.eq(name).any()]:
        text = textwrap.fill(f"{why}: {', '.join(gaps)}", 45)
        axes.text(0.02, 0.03, text, transform=axes.transAxes, size=7, color="0.4")


def unsure(rows: pd.DataFrame) -> pd.Series:
    """Which estimates are drawn faint: of too few samples, without bounds, or of a test with too little power."""
    weak = (rows.get("power", np.nan) < ENOUGH_POWER) & (rows.get("p_value", np.nan) >= ALPHA)
    return rows.too_few.astype(bool) | rows.ci_low.isna() | weak


def draw_curve(
    axes: Axes,
    rows: pd.DataFrame,
    columns: Sequence[str],
    faint: pd.Series,
    look: Look,
    dashed: bool,
    colour: ColorType,
    x: np.ndarray,
    **style: Any,
) -> Artist:
    """`draw_line`, in which the rows that are `faint` have no band."""
    if (faint & rows[columns[0]].notna()).any():
        dashes = style.get("linestyle", "--" if dashed else "-")
        axes.plot(x, rows[columns[0]], color=colour, linestyle=dashes, marker=".", alpha=FAINT)
    return draw_line(axes, rows[list(columns)].mask(faint, axis=0), columns, look, dashed, colour, x, **style)


def one_scale(compared: Iterable[Axes]) -> None:
    """Give the panels one vertical range, which covers that of each."""
    limits = {axes: axes.get_ylim() for axes in compared}
    for axes in limits:
        axes.set_ylim(np.min(list(limits.values())), np.max(list(limits.values())))


def note_faint(figure: Figure, text: str = TOO_FEW, **place: Any) -> Artist:
    return figure.suptitle(text, x=0.995, ha="right", size=0.82 * mpl.rcParams["font.size"], color="0.4", **place)


def draw_points(
    axes: Axes, x: np.ndarray, rows: pd.DataFrame, look: Look, hollow: bool, colour: ColorType, **style: Any
) -> None:
    """A marker for each row's `value`, on a bar from `ci_low` to `ci_high`. Both are faint if it is `unsure`.

    `style` overrides the markers' properties. Only one of them gets its `label`.
    """
    for at, row, faint in zip(x, rows.itertuples(), unsure(rows), strict=True):
        alpha = FAINT if faint else 1
        axes.plot([at, at], [row.ci_low, row.ci_high], color=colour, linewidth=0.9, alpha=alpha)
        face = "white" if hollow else colour
        axes.plot(at, row.value, marker=look.marker, color=colour, markerfacecolor=face, alpha=alpha)[0].set(**style)
        style.pop("label", None)


def legend_across(
    figure: Figure, entries: Mapping[Any, tuple[Artist, str]], columns: int | None, **place: Any
) -> Legend:
    """A legend of (handle, label) entries in so many `columns`, or else in up to four columns of pairs, as fit."""
    handles, labels = zip(*entries.values(), strict=True)
    for tried in [columns] if columns else range(min(4, (len(entries) + 1) // 2), 0, -1):
        legend = figure.legend(handles, labels, ncols=tried, **LEGEND, **place)
        if tried == (columns or 1) or legend.get_window_extent().width <= figure.bbox.width:
            break
        legend.remove()
    return legend


def legend_below(figure: Figure, entries: Mapping[Any, tuple[Artist, str]], columns: int | None = None) -> Legend:
    """Put `legend_across` under the panels, whose figure has room for two of its rows."""
    legend = legend_across(figure, entries, columns, loc="outside lower center")
    figure.set_figheight(figure.get_figheight() + legend.get_window_extent().height / figure.dpi - 0.35)
    return legend


def save_figure(
    figure: Figure,
    numbers: pd.DataFrame,
    paths: FigureFiles,
    dpi: int,
    svg: Path | None = None,
    exact_width: bool = False,
) -> None:
    """Write the figure as PDF and PNG, and the numbers that it shows as CSV. Its margins are trimmed.

    With `exact_width` only those above and below are, so that it fills a column with its fonts at their true size.
    """
    # Laid out once: each `savefig` would do that again, and draw twice to find the margins.
    figure.set_dpi(dpi)
    figure.draw_without_rendering()
    box = figure.get_tightbbox().padded(0.04)
    box = Bbox([[0, box.y0], [figure.get_figwidth(), box.y1]]) if exact_width else box
    figure.set_layout_engine(None)
    files: list[tuple[Path, str, dict[str, None]]] = [
        (paths.pdf, "pdf", {"CreationDate": None}),
        (paths.png, "png", {}),
    ]
    for path, kind, metadata in files + ([(svg, "svg", {"Date": None})] if svg else []):
        with replacing(path) as scratch:
            figure.savefig(scratch, format=kind, dpi=dpi, metadata=metadata, bbox_inches=box)
    write_csv(paths.csv, numbers)
