"""What a shared pass is: further work with the language model, whose results several detector methods read."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from anchorprobe.config.options import DetectorOptions, ModelOptions, Size
from anchorprobe.config.prompt import PromptOptions
from anchorprobe.runtime.plugins import defined_under

if TYPE_CHECKING:
    import pandas as pd

    from anchorprobe.knockout.run import OpenSession
    from anchorprobe.models.checkpoints import Checkpoint
    from anchorprobe.runtime.shards import Shards


@dataclass(frozen=True)
class PassInputs:
    """What a pass is given for one run."""

    samples: "pd.DataFrame"  # the usable rows, or only the test rows among them
    session: "OpenSession"
    options: Mapping[str, Any]
    helpers: "Mapping[str, Checkpoint]"
    shards: "Shards"
    output: Path


@dataclass(frozen=True, kw_only=True)
class SharedPass:
    """A pass becomes a rule, which runs for each model and dataset if a chosen method has its `need`."""

    name: str  # of its rule
    need: str  # the word for it in a method's `needs`
    file: str  # its output, in the run's folder
    compute: Callable[[PassInputs], None]  # writes that file
    # All that shapes its results, as JSON values, from the study's `detectors`, its prompt and its seed.
    options: Callable[[DetectorOptions, PromptOptions, int], dict[str, Any]] = lambda *_: {}
    helpers: Callable[[DetectorOptions], dict[str, ModelOptions]] = lambda _: {}  # other models, by names like _judge
    test_rows_only: bool = False
    work: Callable[[DetectorOptions], float] = lambda _: 1  # its tokens for a row, over those of answering it
    added_passes: Callable[[DetectorOptions], float] = lambda _: 0  # to the cost that a method states
    row_bytes: Callable[[Size], float] | None = None  # if it stores much; `keep_activations: false` then deletes it
    version: int = 1  # raise it when the results change


@cache
def shared_passes() -> dict[str, SharedPass]:
    return {one.name: one for one in defined_under("anchorprobe.detectors.passes", SharedPass)}
