"""How the library asks for stored results by name. The rules in workflow/rules say which job writes each of them.

In a job, such a name leads to one of its inputs or to an error. So a step can read nothing that its rule lacks.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple

from anchorprobe.errors import AnchorprobeError

READER = "_reader"  # the reader's name under models/; no name in a study starts with an underscore
GRADER = "_grader"  # that of `labels.entailment`
ENTAILMENT = "_entailment"  # that of `detectors.entailment`
# A set-up's folders are named as the study's own, with a plus and its name. No name in a study has a plus.
FREE_FORM = "+free"  # for the set-up free_form

INDEX = "index.json"  # lists the shards of activations in its folder


class Wildcards(NamedTuple):
    """Which of a rule's jobs is meant. Those that the rule does not have are empty."""

    model: str = ""
    dataset: str = ""
    experiment: str = ""
    method: str = ""
    figure: str = ""
    anchor: str = ""
    shared_pass: str = ""
    setup: str = ""  # as in +bare; empty for the study's own


class FigureFiles(NamedTuple):
    """A figure, and the numbers that it shows."""

    pdf: Path
    png: Path
    csv: Path


def _inside(name: str) -> Any:
    """An attribute with the path of that name, in the folder that is its owner's last field."""
    return property(lambda paths: getattr(paths, fields(paths)[-1].name) / name)


def not_an_input(path: Path) -> AnchorprobeError:
    return AnchorprobeError(
        f"{path} is not among this job's inputs, so a change to it would go unnoticed. Declare it in the `needs` of "
        "the experiment or method, or as an input of the rule."
    )


@dataclass(frozen=True)
class _Results:
    # For each input of a job, where it lies: a set-up shares the files that it does not change. None outside a job.
    inputs: Mapping[Path, Path] | None = field(default=None, compare=False, repr=False, kw_only=True)

    def _found(self, path: Path) -> Path:
        if self.inputs is not None and path not in self.inputs:
            raise not_an_input(path)
        return self.inputs[path] if self.inputs else path


@dataclass(frozen=True)
class RunPaths(_Results):
    """The files of one model's run on one dataset, under one set-up."""

    folder: Path

    @property
    def model(self) -> str:
        return self.folder.parent.name

    @property
    def dataset(self) -> str:
        return self.folder.name.partition("+")[0]

    @property
    def setup(self) -> str:
        return self.folder.name.removeprefix(self.dataset)

    def file(self, name: str) -> Path:
        return self._found(self.folder / name)

    @property
    def samples(self) -> Path:
        return self.file("samples.parquet")

    def index(self, kind: str) -> Path:
        """The index of stored activations, such as `features` or `activations`."""
        return self.file(f"{kind}/{INDEX}")

    def probed(self, site: str, token: str, name: str) -> Path:
        return self.file(f"{site}.{token}/{name}")


@dataclass(frozen=True)
class DetectorPaths:
    """A saved detector. Each method of a plugin has two files of its own."""

    folder: Path
    card = _inside("card.md")

    def description(self, plugin_method: str = "") -> Path:
        return self.folder / (f"plugins/{plugin_method}.json" if plugin_method else "detector.json")

    def tensors(self, plugin_method: str = "") -> Path:
        return self.description(plugin_method).with_suffix(".safetensors")


@dataclass(frozen=True)
class StudyPaths(_Results):
    """The files under a study's `results_dir`."""

    root: Path
    report = _inside("report.html")
    replies = _inside("replies")
    logs = _inside("logs")
    stamps = _inside("stamps")
    owner = _inside("owner.json")  # says which study file these are the results of
    lock = _inside(".lock")

    def run(self, model: str, dataset: str) -> RunPaths:
        return RunPaths(self.root / "runs" / model / dataset, inputs=self.inputs)

    def detector(self, model: str, dataset: str) -> DetectorPaths:
        return DetectorPaths(self._found(DetectorPaths(self.root / "detectors" / model / dataset).description()).parent)

    def checkpoint(self, model: str) -> Path:
        return self._found(self.root / "models" / model / "model.json")

    def questions(self, dataset: str) -> Path:
        return self._found(self.root / "datasets" / dataset / "questions.parquet")

    def table(self, name: str) -> Path:
        return self._found(self.root / "tables" / f"{name}.csv")

    def figure(self, name: str) -> FigureFiles:
        """`name` may lie in a folder, as in experiments/saliency."""
        return FigureFiles(*(self._found(self.root / "figures" / f"{name}.{kind}") for kind in FigureFiles._fields))

    def caption(self, figure: str) -> Path:
        return self._found(self.root / "figures" / f"{figure}.txt")

    def stamp(self, job: str) -> Path:
        return self.stamps / f"{job}.json"

    def outdated(self, path: Path) -> Path:
        """Where a result is moved once it no longer describes the study."""
        return self.root / "outdated" / path.relative_to(self.root)
