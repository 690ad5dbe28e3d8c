"""Where the library finds stored results. The rules in workflow/rules say which job writes each of them."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal, NamedTuple

READER = "_reader"  # the reader's name under models/; no name in a study starts with an underscore
GRADER = "_grader"  # that of `labels.entailment`
ENTAILMENT = "_entailment"  # that of `detectors.entailment`
FREE_FORM = "+free"  # after a dataset's name, the run with free-form answers; no name in a study has a plus

ProbeFile = Literal["probes.safetensors", "probes.csv", "knockout.parquet"]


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


class FigureFiles(NamedTuple):
    """A figure, and the numbers that it shows."""

    pdf: Path
    png: Path
    csv: Path


def _inside(name: str) -> Any:
    """An attribute with the path of that name, in the folder that is its owner's first field."""
    return property(lambda paths: getattr(paths, fields(paths)[0].name) / name)


@dataclass(frozen=True)
class RunPaths:
    """The files of one model's run on one dataset."""

    folder: Path
    answers = _inside("answers.parquet")
    samples = _inside("samples.parquet")
    detection = _inside("detection.parquet")
    within_question = _inside("within_question.parquet")
    token_scores = _inside("token_scores.parquet")
    token_knockout = _inside("token_knockout.parquet")

    @property
    def model(self) -> str:
        return self.folder.parent.name

    @property
    def dataset(self) -> str:
        return self.folder.name

    def index(self, kind: str) -> Path:
        """The index of stored activations: `features`, `activations`, `training_knockouts` or `crossed_pairs`."""
        return self.folder / kind / INDEX

    def probed(self, site: str, token: str, name: ProbeFile) -> Path:
        return self.folder / f"{site}.{token}" / name

    def curve(self, site: str, token: str, anchor: str) -> Path:
        return self.folder / f"{site}.{token}" / f"{anchor}.csv"

    def experiment(self, name: str) -> Path:
        return self.folder / "experiments" / f"{name}.parquet"

    def plugin_scores(self, method: str) -> Path:
        return self.folder / "methods" / f"{method}.parquet"


@dataclass(frozen=True)
class VariantPaths(RunPaths):
    """A run under another set-up: its samples and passes are the run's, and what follows from them is in `own`."""

    own: Path
    relabelled: bool = False

    @property
    def samples(self) -> Path:
        return RunPaths(self.own if self.relabelled else self.folder).samples

    @property
    def detection(self) -> Path:
        return RunPaths(self.own).detection

    def probed(self, site: str, token: str, name: ProbeFile) -> Path:
        return RunPaths(self.own).probed(site, token, name)

    def experiment(self, name: str) -> Path:
        return RunPaths(self.own).experiment(name)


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
class StudyPaths:
    """The files under a study's `results_dir`."""

    root: Path
    report = _inside("report.html")
    replies = _inside("replies")
    logs = _inside("logs")
    stamps = _inside("stamps")
    owner = _inside("owner.json")  # says which study file these are the results of
    defaults = _inside("defaults.json")  # names the datasets that keep an earlier version's
    lock = _inside(".lock")

    def run(self, model: str, dataset: str) -> RunPaths:
        return RunPaths(self.root / "runs" / model / dataset)

    def detector(self, model: str, dataset: str) -> DetectorPaths:
        return DetectorPaths(self.root / "detectors" / model / dataset)

    def transfer(self, model: str) -> Path:
        return self.root / "runs" / model / "_transfer.parquet"

    def checkpoint(self, model: str) -> Path:
        return self.root / "models" / model / "model.json"

    def questions(self, dataset: str) -> Path:
        return self.root / "datasets" / dataset / "questions.parquet"

    def table(self, name: str) -> Path:
        return self.root / "tables" / f"{name}.csv"

    def figure(self, name: str) -> FigureFiles:
        """`name` may lie in a folder, as in experiments/saliency."""
        return FigureFiles(*(self.root / "figures" / f"{name}.{kind}" for kind in FigureFiles._fields))

    def stamp(self, job: str) -> Path:
        return self.stamps / f"{job}.json"

    def outdated(self, path: Path) -> Path:
        """Where a result is moved once it no longer describes the study."""
        return self.root / "outdated" / path.relative_to(self.root)
