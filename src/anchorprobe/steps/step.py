"""What a step of the workflow is: its settings, and a function from input files to output files.

A step's fields are its settings, and all that its job is told of the study. The job's stamp and the names of its shards
are made from them, so a changed option reruns exactly the jobs that have it as a field. Which files a job reads and
writes is said by its rule, in workflow/rules.
"""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, ClassVar, Self

from anchorprobe.config.options import ComputeOptions
from anchorprobe.config.paths import INDEX, StudyPaths, Wildcards
from anchorprobe.config.validation import Options
from anchorprobe.models.checkpoints import Checkpoint
from anchorprobe.runtime.room import Room
from anchorprobe.runtime.shards import Shards
from anchorprobe.runtime.storage import read_notes
from anchorprobe.study.registry import Registry, load_registry
from anchorprobe.study.study import Study

if TYPE_CHECKING:
    from anchorprobe.models.session import Session


class Files(SimpleNamespace):
    """A job's inputs or outputs, by the names that its rule gives them. Each is a path or a list of paths."""

    @classmethod
    def of(cls, named: Mapping[str, str | Sequence[str]]) -> Self:
        return cls(**{name: Path(one) if isinstance(one, str) else list(map(Path, one)) for name, one in named.items()})

    def paths(self) -> list[Path]:
        return [path for named in vars(self).values() for path in ([named] if isinstance(named, Path) else named)]


@dataclass(frozen=True)
class Job:
    """What a running step has beside its settings and files. None of it may change a result by more than rounding."""

    wildcards: Wildcards
    paths: StudyPaths
    compute: ComputeOptions
    shards: Shards
    plugins: Sequence[str]
    room: Room | None = None  # if its model is offloaded

    @cached_property
    def registry(self) -> Registry:
        return load_registry(self.plugins)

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
    # Fields that change how the job works and not what it finds, and so rerun nothing. Each needs a default.
    not_in_stamp: ClassVar[frozenset[str]] = frozenset()
    # Fields that reach a shard only through its rows and what its maker is `given`, or not at all. Any other setting
    # is part of every shard's name.
    not_in_shard_names: ClassVar[frozenset[str]] = frozenset()

    @classmethod
    def of(cls, study: Study, wildcards: Wildcards) -> Self:
        """The settings of one job, taken from the study."""
        return cls()

    @abstractmethod
    def run(self, inputs: Files, outputs: Files, job: Job) -> None:
        """Write the outputs. Import torch and matplotlib only here, since every command reads the steps."""

    @property
    def settings(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude=set(self.not_in_stamp))

    def versions(self) -> dict[str, int]:
        """The versions of all code that shapes the results: the step's own, and any that it borrows."""
        return {step.name: step.version for step in (type(self), *self.borrows)}

    def gap(self, inputs: Files) -> str | None:
        """Why the job can compute nothing, if that is so. Its outputs are then only placeholders."""
        return None

    def changed_outside(self, outputs: Files) -> bool:
        """Whether something that is neither a setting nor an input has changed since the job ran."""
        return False

    def shard_folder(self, outputs: Files) -> Path:
        """Where the job may keep shards. The default is named like its first output."""
        first = outputs.paths()[0]
        return first.parent if first.name == INDEX else first.with_suffix("")

    def shards(self, outputs: Files) -> Shards:
        # Only versions that were raised are named, so that a new borrowed one does not orphan every stored shard.
        raised = {name: number for name, number in self.versions().items() if number != 1}
        named = tuple(item for item in self.settings.items() if item[0] not in self.not_in_shard_names)
        return Shards(self.shard_folder(outputs), raised or 1, named)
