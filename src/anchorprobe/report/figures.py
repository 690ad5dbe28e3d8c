"""The study's figures, each with its heading, caption and numbers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from anchorprobe.config.paths import StudyPaths
from anchorprobe.experiments.base import Experiment
from anchorprobe.figures.layout import DETECTOR_LAYOUTS
from anchorprobe.report.contents import Contents
from anchorprobe.report.embedded import Embedded, Picture
from anchorprobe.runtime.storage import read_csv
from anchorprobe.tables.listing import Finding, Listing
from anchorprobe.tables.probe_transfer import probe_transfer_listing

_ROBUSTNESS = "Each claim's verdict when one choice is changed: the probe's recipe, the site, the cut or the token."
_TRANSFER = (
    "The AUROC of each model's probe, at the layer that its own validation rows chose, on the answers of every model "
    "of its shape. No probe was trained on these questions. A dash stands for another shape, or a run without a probe."
)
_TREND = "The main measures with their 95% intervals, each model at its own best layer."


@dataclass(frozen=True)
class Figure:
    id: str
    heading: str
    caption: str
    picture: Picture | None
    numbers: str  # the name of its table
    summary: Listing | None = None
    finding: Finding | None = None  # with which it has a section of its own


@dataclass(frozen=True)
class Figures:
    experiments: dict[str, Figure]
    detectors: list[Figure]
    named: list[Figure]  # those under `figures`, each with its companion


def embed_figures(paths: StudyPaths, contents: Contents, chosen: Sequence[Experiment], embedded: Embedded) -> Figures:
    """The named figures come last, since the page draws their curves itself if they find no room."""

    def figure(name: str, heading: str, caption: str, table: Path | None = None) -> Figure:
        files = paths.figure(name)
        picture, numbers = embedded.picture(files.png), embedded.table(table or files.csv)
        return Figure(f"figure-{name.replace('/', '-')}", heading, caption, picture, numbers)

    experiments = {}
    for one in chosen:
        table = read_csv(path := paths.table(one.name))
        if len(table) or "passages" not in one.needs:
            drawn = figure(f"experiments/{one.name}", one.figure.heading, one.figure.caption, path)
            experiments[one.name] = replace(
                drawn,
                summary=one.listing(table, contents.shown) if one.listing else None,
                finding=one.finding(table)._replace(link=drawn.id) if one.finding else None,
            )
    if contents.robustness:
        experiments["robustness"] = figure(
            "experiments/robustness", "Robustness", _ROBUSTNESS, paths.table("robustness")
        )
    if contents.probe_transfer:
        drawn = figure("experiments/probe_transfer", "Probes on other models", _TRANSFER, paths.table("probe_transfer"))
        listing = probe_transfer_listing(read_csv(paths.table("probe_transfer")), contents.shown)
        experiments["probe_transfer"] = replace(drawn, summary=listing if listing.rows else None)
    for name, label in contents.trends.items():
        experiments[f"trends/{name}"] = figure(f"trends/{name}", f"The models by {label}", _TREND)
    layouts = DETECTOR_LAYOUTS if contents.methods else {}
    detectors = [figure(f"detectors/{name}", layout.heading, layout.caption) for name, layout in layouts.items()]
    headings = {}
    for name, options in contents.figures.items():
        headings[name] = f"{options.title or 'ΔP by layer, as for print'}: {name}"
        if contents.by:
            headings[f"by/{name}"] = f"ΔP by layer and by {contents.by}: {name}"
        headings[f"{name}.companion"] = f"What one mechanism predicts: {name}"
    named = [
        figure(name, heading, paths.caption(name).read_text("utf-8").strip()) for name, heading in headings.items()
    ]
    return Figures(experiments, detectors, named)
