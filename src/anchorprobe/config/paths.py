"""Where the library finds stored results. The rules in workflow/rules say which job writes each of them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

READER = "_reader"  # the reader's name under models/; no name in a study starts with an underscore
GRADER = "_grader"  # that of `labels.entailment`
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


@dataclass(frozen=True)
class RunPaths:
    """The files of one model's run on one dataset."""

    folder: Path

    @property
    def model(self) -> str:
        return self.folder.parent.name

    @property
    def dataset(self) -> str:
        return self.folder.name

    @property
    def answers(self) -> Path:
        return self.folder / "answers.parquet"

    @property
    def samples(self) -> Path:
        return self.folder / "samples.parquet"

    @property
    def detection(self) -> Path:
        return self.folder / "detection.parquet"

    @property
    def within_question(self) -> Path:
        return self.folder / "within_question.parquet"

    def index(self, kind: str) -> Path:
        """The index of stored activations: `features`, `activations` or `training_knockouts`."""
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

    def description(self, plugin_method: str = "") -> Path:
        return self.folder / (f"plugins/{plugin_method}.json" if plugin_method else "detector.json")

    @property
    def card(self) -> Path:
        return self.folder / "card.md"

    def tensors(self, plugin_method: str = "") -> Path:
        return self.description(plugin_method).with_suffix(".safetensors")


@dataclass(frozen=True)
class StudyPaths:
    """The files under a study's `results_dir`."""

    root: Path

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

    def table(self, name: str, suffix: str = "csv") -> Path:
        return self.root / "tables" / f"{name}.{suffix}"

    def figure(self, name: str) -> FigureFiles:
        """`name` may lie in a folder, as in experiments/saliency."""
        return FigureFiles(*(self.root / "figures" / f"{name}.{kind}" for kind in FigureFiles._fields))

    @property
    def report(self) -> Path:
        return self.root / "report.html"

    @property
    def replies(self) -> Path:
        return self.root / "replies"

    @property
    def logs(self) -> Path:
        return self.root / "logs"

    @property
    def stamps(self) -> Path:
        return self.root / "stamps"

    def stamp(self, job: str) -> Path:
        return self.stamps / f"{job}.json"

    @property
    def owner(self) -> Path:
        """Says which study file these are the results of."""
        return self.root / "owner.json"

    @property
    def lock(self) -> Path:
        return self.root / ".lock"

    def outdated(self, path: Path) -> Path:
        """Where a result is moved once it no longer describes the study."""
        return self.root / "outdated" / path.relative_to(self.root)
