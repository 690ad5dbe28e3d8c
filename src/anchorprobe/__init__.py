"""How a language model knows that its own answer is wrong.

The names in `__all__`, and those of `anchorprobe.plugin`, are the public Python API. Everything else is internal.
"""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from anchorprobe.errors import AnchorprobeError

if TYPE_CHECKING:
    from anchorprobe.audit.evaluate import evaluate
    from anchorprobe.detectors.scoring.detector import Detector
    from anchorprobe.engine.core import Engine
    from anchorprobe.engine.edit import Edit
    from anchorprobe.engine.trace import Trace
    from anchorprobe.notebook import Run
    from anchorprobe.plotting import plot
    from anchorprobe.probes.probes import Probes
    from anchorprobe.stats.two_pathways import TwoPathways, two_pathways

__all__ = [
    "SNAKEFILE",
    "AnchorprobeError",
    "Detector",
    "Edit",
    "Engine",
    "Probes",
    "Run",
    "Trace",
    "TwoPathways",
    "evaluate",
    "plot",
    "two_pathways",
]

_PACKAGE = Path(__file__).parent
# For Snakemake's `module`. It lies inside an installed package, or at the top of a checkout.
SNAKEFILE = str((_PACKAGE / "bundle" if (_PACKAGE / "bundle").is_dir() else _PACKAGE.parents[1]) / "Snakefile")

# Imported on first use, since the command line and the figures do without torch.
_HOMES = {
    "Detector": "detectors.scoring.detector",
    "Edit": "engine.edit",
    "Engine": "engine.core",
    "Probes": "probes.probes",
    "Run": "notebook",
    "Trace": "engine.trace",
    "TwoPathways": "stats.two_pathways",
    "evaluate": "audit.evaluate",
    "plot": "plotting",
    "two_pathways": "stats.two_pathways",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
