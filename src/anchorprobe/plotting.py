"""Turns the CSV of any of a study's figures into matplotlib axes, with the code that drew the figure."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from pydantic import ValidationError

from anchorprobe.config.catalog import TITLES
from anchorprobe.config.figure import FigureOptions, FigureSettings, groups_of
from anchorprobe.config.options import ExperimentOptions
from anchorprobe.config.validation import problems, suggest
from anchorprobe.errors import AnchorprobeError, DamagedError
from anchorprobe.figures.companion import draw_companion
from anchorprobe.figures.delta_p import draw_delta_p, with_depth
from anchorprobe.figures.detectors import COSTS, draw_comparison, draw_cost, draw_transfer
from anchorprobe.figures.evidence import draw_evidence, series_names
from anchorprobe.figures.layout import DETECTOR_LAYOUTS, Layout
from anchorprobe.figures.robustness import draw_robustness
from anchorprobe.figures.sheet import Sheet
from anchorprobe.figures.style import style_of
from anchorprobe.runtime.storage import StrPath, read_csv
from anchorprobe.study.registry import Registry, load_registry

Names = str | Sequence[str] | Mapping[str, str] | None

_ALWAYS = {"title", "xlabel", "ylabel", "panel_titles", "note", "font", "font_size", "dpi"}
_WIDTH = {"width", "venue"}
_LINES = {"colors", "palette", "legend"}
_OF_A_FIGURE = {"title", "font", "font_size", "dpi", "panel_height", "columns", *_WIDTH}  # and not of its axes


@dataclass(frozen=True)
class _Kind:
    """How one kind of figure is drawn."""

    draw: Callable[[FigureSettings, Sheet], object]
    takes: set[str]  # the arguments that it uses, beside _ALWAYS
    series: Sequence[str] = ()
    stated: dict[str, Any] = field(default_factory=dict)  # the options that its numbers imply
    legends_within: bool = False


def plot(
    numbers: StrPath | pd.DataFrame,
    axes: Axes | Iterable[Axes] | None = None,
    *,
    models: Names = None,
    datasets: Names = None,
    panels: str | Sequence[str] | None = None,
    layout: Layout | str | None = None,
    **options: Any,
) -> list[Axes]:
    """Draw a figure's CSV, or rows of it, and return its panels row by row.

    They are the given `axes`, or lie on a new figure of pyplot's. `models` and `datasets` choose and order what is
    drawn, and as mappings also give titles. `panels` chooses among set-ups, values of a column or an experiment's
    panels. An experiment is known by the file's name, or else by `layout`: its name or its `Layout`. `options` are
    those under `figures` in a study file.
    """
    table, name = _read(numbers)
    given = None if axes is None else _flat(axes)
    titles = {"model": _titles(table, "model", models, {}), "dataset": _titles(table, "dataset", datasets, TITLES)}
    for column in set(titles) & set(table):
        table = table[table[column].isin(titles[column])]
    kind = _kind_of(table, name, layout, panels)
    chosen = {"panels": panels, "layout": layout}
    asked = {*options, *(key for key, value in chosen.items() if value is not None)}
    shown = _settings(kind.stated | options, table, titles, kind.series)
    _require_used(asked - _ALWAYS - kind.takes, "this kind of figure")
    if given is not None:
        _require_used(asked & _OF_A_FIGURE, "axes of your own, whose figure is left as it is")
    if shown.legend.outside(default=False) and (given is not None or kind.legends_within):
        raise AnchorprobeError(
            f"The legend cannot stand {shown.legend.place} here, only within a panel. Give a place such as 'best', or "
            "legend=False and call your figure's `legend`."
        )
    sheet = Sheet(given, _pyplot_figure)
    own: dict[Any, Any] = {"figure.dpi": shown.dpi} if "dpi" in options else {}
    with mpl.rc_context(style_of(shown) | own if given is None else {"text.parse_math": False}):
        kind.draw(shown, sheet)
    for panel in sheet.axes:  # names stay text, and what the user writes there later may be mathematics
        for text in (panel.title, panel.xaxis.label, panel.yaxis.label):
            text.set(text=text.get_text().replace("$", r"\$"), parse_math=True)
    return sheet.axes


def _pyplot_figure(**options: Any) -> Any:
    from matplotlib import pyplot

    return pyplot.figure(**options)


def _read(numbers: StrPath | pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """The rows, and the file's name without its ending."""
    if isinstance(numbers, pd.DataFrame):
        names = [column for column in ("model", "dataset", "trained_on", "setup", "by_value") if column in numbers]
        table, name = numbers.astype(dict.fromkeys(names, str)), ""
    else:
        try:
            table, name = read_csv(path := Path(numbers).expanduser()), path.stem
        except DamagedError as error:
            raise AnchorprobeError(f"Cannot read {numbers} ({error.reason}). Give a figure's CSV.") from None
    if table.empty:
        raise AnchorprobeError("The table has no rows, so there is nothing to draw.")
    return table, name


def _flat(axes: Axes | Iterable[Axes]) -> list[Axes]:
    listed = axes.values() if isinstance(axes, Mapping) else axes if isinstance(axes, Iterable) else [axes]
    flat = list(np.array(list(listed), dtype=object).flat)
    if not all(isinstance(one, Axes) for one in flat):
        raise AnchorprobeError("`axes` must be matplotlib's Axes: one, or several as `pyplot.subplots` returns them.")
    return flat


def _chosen(argument: str, asked: Names, known: Iterable[str]) -> list[str]:
    known = list(dict.fromkeys(known))
    names = known if asked is None else [asked] if isinstance(asked, str) else list(dict.fromkeys(map(str, asked)))
    if asked is not None and not (names and known):
        raise AnchorprobeError(f"{argument}: {'none is named' if known else 'the table has none'}. Leave it out.")
    for name in set(names) - set(known):
        raise AnchorprobeError(f"{argument}: {name!r} is not in the figure. {suggest(name, known)}")
    return names


def _titles(table: pd.DataFrame, column: str, asked: Names, usual: Mapping[str, str]) -> dict[str, str]:
    titles = {**usual, **(asked if isinstance(asked, Mapping) else {})}
    return {name: titles.get(name, name) for name in _chosen(f"{column}s", asked, table.get(column, ()))}


def _settings(
    options: dict[str, Any], table: pd.DataFrame, titles: Mapping[str, dict[str, str]], series: Sequence[str]
) -> FigureSettings:
    fewest = int(table.fewest.max()) if "fewest" in table else ExperimentOptions().fewest
    try:
        figure = FigureOptions(**options)
        figure.require_lines(list(titles["dataset"]), series)
        # Where the probes read is said only in a caption, which is not drawn.
        return figure.settings(titles["model"], titles["dataset"], "mlp", "answer_last", fewest)
    except ValueError as error:
        raise AnchorprobeError(
            " ".join(problems(error)) if isinstance(error, ValidationError) else f"{str(error).rstrip('.')}."
        ) from None


def _require_used(unused: set[str], where: str) -> None:
    if unused:
        raise AnchorprobeError(f"`{min(unused)}` has no effect on {where}. Leave it out.")


def _kind_of(table: pd.DataFrame, name: str, layout: Layout | str | None, panels: Names) -> _Kind:
    def has(*columns: str) -> bool:
        return set(columns) <= set(table)

    if has("model", "dataset", "condition", "anchor", "layer", "n", "delta_p", "ci_low", "ci_high"):
        return _delta_p(table, panels)
    if has("q_delta_p", "one_q_share"):
        return _Kind(
            lambda shown, sheet: draw_companion(table, None, shown, sheet),
            {"colors", "palette", "panel_height", *_WIDTH},
            list(groups_of("question").values()),
        )
    if has("claim", "setup", "conclusion"):
        return _Kind(lambda shown, sheet: draw_robustness(table[table.test == "paper"], shown, sheet), {"legend"})
    registry = load_registry()
    if has("model", "dataset", "measure", "value", "ci_low", "ci_high", "too_few"):
        return _evidence(table, layout if isinstance(layout, Layout) else _layout(layout or name, registry), panels)
    if has("method", "auroc"):
        known = registry.methods
        titles = {method: known[method].title if method in known else method for method in table.method}
        if has("trained_on"):
            return _Kind(lambda shown, sheet: draw_transfer(table, titles, shown, sheet), _WIDTH)
        if has("dataset", "gain"):
            return _Kind(lambda shown, sheet: draw_comparison(table, titles, shown, sheet), _WIDTH | _LINES)
        if cost := next(filter(has, COSTS), None):
            return _Kind(lambda shown, sheet: draw_cost(table, cost, titles, shown, sheet), _WIDTH)
    raise AnchorprobeError(
        f"No figure has the columns {', '.join(map(str, table))}. Give a CSV from a study's folder figures/."
    )


def _delta_p(curves: pd.DataFrame, panels: Names) -> _Kind:
    column = "setup" if "setup" in curves else "by_value"
    values = _chosen("panels", panels, curves.get(column, ()))
    curves = curves[curves[column].isin(values)] if values else curves
    points = ["model", "dataset", "anchor", "layer", *[column] * bool(values)]
    if curves.condition.nunique() > 1 or curves.duplicated(points).any():
        raise AnchorprobeError(
            "These rows are of several conditions, sites or tokens, and a figure shows one. Give a CSV from the "
            "study's folder figures/."
        )
    condition = curves.condition.iloc[0]
    return _Kind(
        lambda shown, sheet: draw_delta_p(with_depth(curves, shown), shown, values, column, sheet),
        {"panels", "panel_height", "columns", "share_y", "ylim", "x", *_WIDTH, *_LINES},
        list(groups_of(condition).values()),
        {"condition": condition, "x": "depth" if "depth" in curves else "layer"},
    )


def _layout(name: str, registry: Registry) -> Layout:
    known = {name: one.figure for name, one in registry.experiments.items()}
    known |= {name: one for name, one in DETECTOR_LAYOUTS.items() if one.panels}
    if name not in known:
        raise AnchorprobeError(
            f"These rows are an experiment's, and {f'none is called {name!r}' if name else 'do not say which'}. Give "
            f"`layout` its name, or for a plugin's experiment its `figure`. {suggest(name, known)}"
        )
    return known[name]


def _evidence(table: pd.DataFrame, layout: Layout, panels: Names) -> _Kind:
    titles = _chosen("panels", panels, (panel.title for panel in layout.panels))
    if panels is not None:
        layout = replace(layout, panels=[panel for title in titles for panel in layout.panels if panel.title == title])
    series = series_names(layout)
    return _Kind(
        lambda shown, sheet: draw_evidence(table, layout, shown, sheet),
        {"panels", "layout", "panel_height", *_WIDTH, *(_LINES if series else ())},
        series,
        legends_within=layout.by_run,
    )
