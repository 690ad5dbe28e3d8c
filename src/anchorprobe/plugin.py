"""The public names from which a plugin builds its experiments, probes and detector methods. See docs/plugins.md."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from anchorprobe.config.validation import Options
from anchorprobe.detectors.method import Fitted, Method, Weights
from anchorprobe.experiments.base import Experiment
from anchorprobe.figures.layout import PATHWAYS, Layout, Panel, conditions
from anchorprobe.probes.family import Examples, Family
from anchorprobe.stats.estimates import Estimate, mean, paired_shares, ranking, share
from anchorprobe.tables.claims import Claim, Criterion
from anchorprobe.tables.results import Results
from anchorprobe.tables.rows import Row, by_pathway, row

if TYPE_CHECKING:
    from anchorprobe.detectors.inputs import Inputs
    from anchorprobe.detectors.training.data import Training
    from anchorprobe.knockout.run import ExperimentRun as Run

__all__ = [
    "PATHWAYS",
    "Claim",
    "Criterion",
    "Estimate",
    "Examples",
    "Experiment",
    "Family",
    "Fitted",
    "Inputs",
    "Layout",
    "Method",
    "Options",
    "Panel",
    "Results",
    "Row",
    "Run",
    "Training",
    "Weights",
    "by_pathway",
    "conditions",
    "mean",
    "paired_shares",
    "ranking",
    "row",
    "share",
]

# These import torch. A plugin needs them only for its annotations.
_HOMES = {
    "Inputs": "detectors.inputs:Inputs",
    "Run": "knockout.run:ExperimentRun",
    "Training": "detectors.training.data:Training",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return resolve_name(f"anchorprobe.{_HOMES[name]}")
