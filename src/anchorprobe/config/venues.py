"""The column widths and font sizes of conferences and journals, from tueplots."""

from collections.abc import Callable
from inspect import getmembers, isfunction

from anchorprobe.config.validation import suggest


def venue_size(name: str) -> tuple[float, float | None]:
    """The width in inches of a name such as `icml2024_half`, and the venue's font size if it is known."""
    from tueplots import figsizes, fontsizes

    widths = {key: size for key, size in getmembers(figsizes, isfunction) if not key.startswith("_")}
    if name not in widths:
        raise ValueError(f"unknown venue {name!r}. {suggest(name, widths)}")
    venue = name.removesuffix("_half").removesuffix("_full")
    fonts: Callable[[], dict[str, float]] = getattr(fontsizes, venue, dict)
    return widths[name]()["figure.figsize"][0], fonts().get("font.size")
