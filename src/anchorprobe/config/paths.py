"""Where every result is stored. No other module spells out a path under the results folder."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

READER = "_reader"  # the reader's name under models/; no name in a study starts with an underscore
ENTAILMENT = "_entailment"  # that of the model that groups sampled answers by their meaning
GRADER = "_grader"  # that of `labels.entailment`
FREE_FORM = "+free"  # after a dataset's name, the run with free-form answers; no name in a study has a plus

ProbeFile = Literal["probes.safetensors", "probes.csv", "knockout.parquet"]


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
    def prompts(self) -> Path:
        return self.folder / "prompts.parquet"

    @property
    def answers(self) -> Path:
        return self.folder / "answers.parquet"

    @property
    def spans(self) -> Path:
        return self.folder / "spans.parquet"

    @property
    def samples(self) -> Path:
        return self.folder / "samples.parquet"

    @property
    def detection(self) -> Path:
        return self.folder / "detection.parquet"

    @property
    def sampled(self) -> Path:
        return self.folder / "sampled.parquet"

    @property
    def within_question(self) -> Path:
        return self.folder / "within_question.parquet"

    @property
    def detector_shards(self) -> Path:
        return self.folder / "reweighting"

    @property
    def variants(self) -> Path:
        return self.folder / "variants.parquet"

    @property
    def untouched(self) -> Path:
        """The shards of the untouched pass, to which the indexes of `activations` and `features` refer."""
        return self.folder / "untouched"

    @property
    def passes(self) -> list[Path]:
        """The folders that hold activations. They take nearly all of the disk, and can be computed again."""
        kinds = ("activations", "training_knockouts", "features", "attention_pass")
        return [*(self.stored(kind).folder for kind in kinds), self.untouched]

    def stored(self, kind: str) -> "Shelf":
        """Stored forward passes: `activations`, `training_knockouts`, `features`, `p_true` or `attention_pass`."""
        return Shelf(self.folder / kind)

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
class Shelf:
    """A folder of shards of activations, and the index that lists them."""

    folder: Path

    @property
    def index(self) -> Path:
        return self.folder / "index.json"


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

    def freed(self, model: str) -> Path:
        return self.root / "runs" / model / "_freed.json"

    def checkpoint(self, model: str) -> Path:
        return self.root / "models" / model / "model.json"

    def ledger(self, model: str) -> Path:
        """The hashes of a local model's files."""
        return self.root / "models" / model / "files.json"

    def weights(self, model: str) -> Path:
        return self.root / "models" / model / "weights.json"

    def download(self, dataset: str) -> Path:
        return self.root / "datasets" / dataset / "raw.jsonl"

    def download_source(self, dataset: str) -> Path:
        return self.root / "datasets" / dataset / "source.json"

    def questions(self, dataset: str) -> Path:
        return self.root / "datasets" / dataset / "questions.parquet"

    def table(self, name: str, suffix: str = "csv") -> Path:
        return self.root / "tables" / f"{name}.{suffix}"

    def figure(self, name: str) -> FigureFiles:
        """`name` may lie in a folder, as in experiments/saliency."""
        return FigureFiles(*(self.root / "figures" / f"{name}.{kind}" for kind in FigureFiles._fields))

    def svg(self, figure: str) -> Path:
        return self.root / "figures" / f"{figure}.svg"

    @property
    def report(self) -> Path:
        return self.root / "report.html"

    @property
    def replies(self) -> Path:
        return self.root / "replies"

    @property
    def logs(self) -> Path:
        return self.root / "logs"

    def log(self, job: str) -> Path:
        return self.logs / f"{job}.log"

    def benchmark(self, job: str) -> Path:
        return self.root / "benchmarks" / f"{job}.tsv"

    @property
    def stamps(self) -> Path:
        return self.root / "stamps"

    def stamp(self, job: str) -> Path:
        return self.stamps / f"{job}.json"

    def cached_hash(self, name: str) -> Path:
        return self.stamps / "_hashes" / f"{name}.json"

    @property
    def owner(self) -> Path:
        """Says which study file these are the results of."""
        return self.root / "owner.json"

    @property
    def lock(self) -> Path:
        return self.root / ".lock"

    def hidden_stamp(self, name: str) -> Path:
        """Where the first release kept its stamps."""
        return self.root / ".stamps" / f"{name}.json"

    def outdated(self, path: Path) -> Path:
        """Where a result is moved once it no longer describes the study."""
        return self.root / "outdated" / path.relative_to(self.root)
