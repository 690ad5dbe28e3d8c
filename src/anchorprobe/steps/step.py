"""What a step of the workflow is: one class that states its settings, version, inputs and outputs.

A step's fields are its settings, and all that its job is told of the study. The rule's parameters, the job's stamp and
the names of its shards are all made from them, and the job can read no results but those of its `needs`. So a
dependency that is not declared cannot be used, and a changed option reruns exactly the jobs that have it as a field.
"""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self

from anchorprobe.config.options import ComputeOptions
from anchorprobe.config.paths import RunPaths, StudyPaths
from anchorprobe.config.validation import Options
from anchorprobe.models.checkpoints import Checkpoint
from anchorprobe.runtime.shards import Shards
from anchorprobe.runtime.storage import read_notes
from anchorprobe.study.registry import Registry, load_registry
from anchorprobe.study.study import Study

if TYPE_CHECKING:
    from anchorprobe.models.session import Session

Outputs = Mapping[str, Path | Sequence[Path]]


@dataclass(frozen=True)
class Place:
    """Which of a step's jobs is meant, in which study's results. The names after `probed` are Snakemake's wildcards."""

    paths: StudyPaths
    probed: tuple[tuple[str, str], ...]  # each (site, token), sorted
    model: str = ""
    dataset: str = ""
    experiment: str = ""
    method: str = ""
    figure: str = ""
    anchor: str = ""

    @property
    def run(self) -> RunPaths:
        return self.paths.run(self.model, self.dataset)


class Task(NamedTuple):
    """One job of a step."""

    step: "type[Step]"
    at: Place

    @property
    def wildcards(self) -> dict[str, str]:
        return {key: getattr(self.at, key) for key in self.step.wildcards}

    @property
    def name(self) -> str:
        """As in generate/smol/cities. Its log and its stamp have this name."""
        return "/".join([self.step.name, *self.wildcards.values()])

    @property
    def files(self) -> list[Path]:
        outputs = self.step.outputs(self.at).values()
        return [path for output in outputs for path in ([output] if isinstance(output, Path) else output)]


@dataclass(frozen=True)
class Job:
    """What a running step has beside its settings. None of it may change a result by more than rounding."""

    at: Place
    compute: ComputeOptions
    shards: Shards
    plugins: Sequence[str]
    data_files: Mapping[str, str]  # by dataset; their contents are among the settings
    answer_spans: str = "whole"  # spans.answer, with which generation works ahead
    keep_activations: bool = True

    @cached_property
    def registry(self) -> Registry:
        return load_registry(self.plugins)

    def session(self, decoding: bool = False, gradients: bool = False, dtype: str = "", dataset: str = "") -> "Session":
        """The job's language model, which is loaded on first use, unless an earlier job has left it in the process.

        Unless a `dtype` is given it has that of the run's answers, on whatever device. So no run mixes precisions.
        """
        from anchorprobe.models.session import Session

        dtype = dtype or read_notes(self.at.paths.run(self.at.model, dataset or self.at.dataset).samples)["dtype"]
        checkpoint = Checkpoint.load(self.at.paths.checkpoint(self.at.model))
        return Session(checkpoint, dtype, self.compute, decoding, gradients, job=self)


class Step(Options):
    name: ClassVar[str]  # that of its rule
    version: ClassVar[int] = 1  # Snakemake does not see edits to the library: raise it when the results change
    wildcards: ClassVar[tuple[str, ...]] = ("model", "dataset")
    online: ClassVar[bool] = False  # whether it may use the hub
    # Fields that reach a shard only through its rows and what its maker is `given`, or not at all. Any other field
    # is part of every shard's name.
    not_in_shard_names: ClassVar[frozenset[str]] = frozenset()

    @classmethod
    def of(cls, study: Study, at: Place) -> Self:
        """The settings of one job, taken from the study."""
        return cls()

    def needs(self, at: Place) -> Iterable[Task]:
        """The jobs whose outputs this one reads."""
        return []

    @classmethod
    @abstractmethod
    def outputs(cls, at: Place) -> Outputs:
        """The files that the job writes, by the names that its rule gives them."""

    @abstractmethod
    def run(self, job: Job) -> None:
        """Write the outputs. Import torch and matplotlib only here, since every command reads the steps."""

    def versions(self) -> dict[str, int]:
        """The versions of all code that shapes the results: the step's own, and any that it borrows."""
        return {self.name: self.version}

    def shard_folder(self, at: Place) -> Path:
        """Where the job may keep shards. The default is named like its first output."""
        first = Task(type(self), at).files[0]
        return first.parent if first.name == "index.json" else first.with_suffix("")

    def also_reads(self, job: Job) -> list[Path]:
        """Files and folders that serve only to fill later jobs' shards, and so shape none of this job's results."""
        return []

    def gap(self, at: Place) -> str | None:
        """Why the job can compute nothing, if that is so. Its outputs are then only placeholders."""
        return None

    def changed_outside(self, at: Place) -> bool:
        """Whether something that is neither a setting nor an input has changed since the job ran."""
        return False

    def shards(self, at: Place) -> Shards:
        # Only versions that were raised are named, so that a new borrowed one does not orphan every stored shard.
        raised = {name: number for name, number in self.versions().items() if number != 1}
        settings = self.model_dump(mode="json", exclude=set(self.not_in_shard_names))
        return Shards(self.shard_folder(at), raised or 1, tuple(settings.items()))

    def inputs(self, at: Place) -> list[Path]:
        return list(dict.fromkeys(path for task in self.needs(at) for path in task.files))

    @classmethod
    def task(cls, at: Place, **wildcards: str) -> Task:
        """This step's job at the same place, or with some wildcards changed."""
        values = {key: wildcards.get(key, getattr(at, key)) for key in cls.wildcards}
        return Task(cls, replace(Place(at.paths, at.probed), **values))  # type: ignore[arg-type]

    @classmethod
    def tasks(cls, at: Place, runs: Iterable[tuple[str, str]], **wildcards: str) -> Iterator[Task]:
        """This step's job for each (model, dataset)."""
        return (cls.task(at, model=model, dataset=dataset, **wildcards) for model, dataset in runs)
