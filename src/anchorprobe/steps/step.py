"""What a step of the workflow is: its settings, and a function from input files to output files.

A step's fields are its settings, and all that its job is told of the study. The job's stamp and the names of its shards
are made from them, so a changed option reruns exactly the jobs that have it as a field. Which files a job reads and
writes is said by its rule, in workflow/rules.
"""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, ClassVar, Self

from anchorprobe.config.options import ComputeOptions
from anchorprobe.config.paths import INDEX, RunPaths, StudyPaths, Wildcards
from anchorprobe.config.validation import Options
from anchorprobe.detectors.method import Method
from anchorprobe.errors import AnchorprobeError
from anchorprobe.experiments.base import Experiment
from anchorprobe.models.checkpoints import Checkpoint
from anchorprobe.runtime.room import Room
from anchorprobe.runtime.shards import Shards
from anchorprobe.runtime.storage import read_notes
from anchorprobe.study.costs import Cost, Load
from anchorprobe.study.registry import Registry, load_registry
from anchorprobe.study.study import Study

if TYPE_CHECKING:
    from anchorprobe.models.session import Session


Named = Mapping[str, str | Sequence[str]]


_path = cache(Path)  # the jobs of a large study name the same files many times


class Files(SimpleNamespace):
    """A job's inputs or outputs, by the names that its rule gives them. Each is a path or a list of paths."""

    __slots__ = ("located",)
    located: dict[Path, Path]  # for each path as the rule spells it, where the file lies

    @classmethod
    def of(cls, named: Named, shared: Callable[[str], str] = str) -> Self:
        """`shared` gives the place of each file, which for a set-up may be with an earlier one."""
        files = cls()
        files.located = {}

        def locate(name: str) -> Path:
            return files.located.setdefault(_path(name), _path(shared(name)))

        vars(files).update(
            {key: locate(one) if isinstance(one, str) else [*map(locate, one)] for key, one in named.items()}
        )
        return files

    def paths(self) -> list[Path]:
        return [path for named in vars(self).values() for path in ([named] if isinstance(named, Path) else named)]

    def runs(self, setup: str | None = None) -> list[RunPaths]:
        """The runs whose samples are among these files: all, or those of one set-up."""
        found = (RunPaths(path.parent, inputs=self.located) for path in self.located if path.name == "samples.parquet")
        return [run for run in found if setup in (None, run.setup)]

    def run(self) -> RunPaths:
        (only,) = self.runs()
        return only


@dataclass(frozen=True)
class Job:
    """What a running step has beside its settings and files. None of it may change a result by more than rounding."""

    wildcards: Wildcards
    paths: StudyPaths  # of the stored results, it finds only the job's inputs
    compute: ComputeOptions
    shards: Shards
    plugins: Sequence[str]
    room: Room | None = None  # if its model is offloaded

    @cached_property
    def registry(self) -> Registry:
        return load_registry(self.plugins)

    def require_source(self, entry: Experiment | Method, source: str | None) -> None:
        """Raise if the entry's plugin is not the one that the job's stamp will name."""
        if source and self.registry.source(entry) != source:
            raise AnchorprobeError(f"The plugin with {entry.name} was edited after this run had begun. Start it again.")

    def session(self, model: Path, dtype: str | Path, decoding: bool = False, gradients: bool = False) -> "Session":
        """The language model in `model`. It is loaded on first use, unless an earlier job has left it in the process.

        `dtype` may be a run's samples.parquet, and then means that of its answers. So no run mixes precisions.
        """
        from anchorprobe.models.session import Session

        name = read_notes(dtype)["dtype"] if isinstance(dtype, Path) else dtype
        return Session(Checkpoint.load(model), name, self.compute, decoding, gradients, job=self, room=self.room)


class Step(Options):
    name: ClassVar[str]  # that of its rule
    version: ClassVar[int] = 1  # Snakemake does not see edits to the library: raise it when the results change
    borrows: ClassVar[tuple[type["Step"], ...]] = ()  # the steps whose code it runs too
    online: ClassVar[bool] = False  # whether it may use the hub
    always_loads: ClassVar[bool] = False  # whether it needs its language model even if all of its shards are there
    # Fields that change how the job works and not what it finds, and so rerun nothing. Each needs a default.
    not_in_stamp: ClassVar[frozenset[str]] = frozenset()
    # Fields that reach a shard only through its rows and what its maker is `given`, or not at all. Any other setting
    # is part of every shard's name.
    not_in_shard_names: ClassVar[frozenset[str]] = frozenset()

    @classmethod
    def of(cls, study: Study, wildcards: Wildcards) -> Self:
        """The settings of one job, taken from the study as the job's set-up has it."""
        return cls()

    @classmethod
    def cost(cls, load: Load) -> Cost:
        """What a job takes beyond its start."""
        return Cost()

    @abstractmethod
    def run(self, inputs: Files, outputs: Files, job: Job) -> None:
        """Write the outputs. Import torch and matplotlib only here, since every command reads the steps."""

    @property
    def settings(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude=set(self.not_in_stamp))

    @property
    def identity(self) -> object:
        """Two set-ups share a job if this and its inputs are the same."""
        return self.versions(), self.settings

    def versions(self) -> dict[str, int]:
        """The versions of all code that shapes the results: the step's own, and any that it borrows."""
        return {step.name: step.version for step in (type(self), *self.borrows)}

    def gap(self, inputs: Files) -> str | None:
        """Why the job can compute nothing, if that is so. Its outputs are then only placeholders."""
        return None

    def changed_outside(self, outputs: Files) -> bool:
        """Whether something that is neither a setting nor an input has changed since the job ran."""
        return False

    @classmethod
    def shard_folder(cls, outputs: Files) -> Path:
        """Where the job may keep shards. The default is named like its first output."""
        first = outputs.paths()[0]
        return first.parent if first.name == INDEX else first.with_suffix("")

    @classmethod
    def by_products(cls, outputs: Files) -> list[Path]:
        """The folders and files that the job may write beside its outputs."""
        return [cls.shard_folder(outputs)]

    def freeable(self, outputs: Files) -> list[Path]:
        """Its folders of activations, which `keep_activations: false` deletes once every job has read them."""
        return [path.parent for path in outputs.paths() if path.name == INDEX]

    def shards(self, outputs: Files) -> Shards:
        # Only versions that were raised are named, so that a new borrowed one does not orphan every stored shard.
        raised = {name: number for name, number in self.versions().items() if number != 1}
        named = tuple(item for item in self.settings.items() if item[0] not in self.not_in_shard_names)
        return Shards(self.shard_folder(outputs), raised or 1, named)
