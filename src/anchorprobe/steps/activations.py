"""The steps that store a run's activations, untouched and under the knockouts, and the one that deletes them."""

import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from anchorprobe.config.options import (
    Site,
    Token,
)
from anchorprobe.config.paths import INDEX, Wildcards
from anchorprobe.labels.gaps import usable
from anchorprobe.models.checkpoints import Checkpoint
from anchorprobe.runtime.borrowing import borrow
from anchorprobe.runtime.shards import Shards
from anchorprobe.runtime.storage import file_digest, read_json, read_table, write_json
from anchorprobe.steps.gaps import RunStep
from anchorprobe.steps.step import Files, Job, Step
from anchorprobe.study.costs import Cost, Load
from anchorprobe.study.study import Study

if TYPE_CHECKING:
    from anchorprobe.activations.untouched import UntouchedPass
    from anchorprobe.models.session import Session


class EveryProbe(RunStep):
    """A step that covers every probed site and token. Their order in the study changes nothing here."""

    sites: list[Site]
    tokens: list[Token]

    @classmethod
    def of(cls, study: Study, wildcards: Wildcards, **more: Any) -> Self:
        return cls(sites=sorted(study.probe.sites), tokens=sorted(study.probe.tokens), **more)


class RunKnockouts(EveryProbe):
    """Runs the test rows under each knockout. Its version stands for all code that stores activations."""

    name, not_in_shard_names = "activations", frozenset(["sites", "tokens", "renormalise"])
    not_in_stamp = frozenset(["keep"])

    renormalise: bool
    keep: bool = True  # if not, the activations that the input `probes` read are dropped once they have been read

    @classmethod
    def of(cls, study: Study, wildcards: Wildcards, **more: Any) -> Self:
        return super().of(study, wildcards, renormalise=study.main_probe.renormalise, keep=study.keep_activations)

    @classmethod
    def cost(cls, load: Load) -> Cost:
        views, conditions = len(load.study.probed) if load.study.keep_activations else 1, 2 + (load.bytes_each < 4)
        return Cost(passes=1.4 * load.test * load.one_pass, stored_gb=load.test * load.vector_gb * conditions * views)

    def gap(self, inputs: Files) -> str | None:
        return super().gap(inputs) or _lacks_cut(inputs, self.renormalise)

    def run(self, inputs: Files, outputs: Files, job: Job) -> None:
        from anchorprobe.activations.collect import collect_activations
        from anchorprobe.activations.traces import Pass
        from anchorprobe.probes.probes import Probes

        files = {} if self.keep else {file.parent.name: file for file in inputs.probes}
        reducers = {name: Probes.load(file, job.plugins).logits_there for name, file in files.items()}
        also = [(name, file_digest(file)) for name, file in files.items()]
        stored = Pass(job.session(inputs.model, inputs.samples), self.sites, self.tokens, job.shards, also)
        collect_activations(read_table(inputs.samples), stored, inputs.features, self.renormalise, reducers)


def _lacks_cut(inputs: Files, renormalise: bool) -> str | None:
    """A set-up goes on without such a model. The study's own is refused."""
    if inputs.run().setup and not renormalise and Checkpoint.load(inputs.model).default_cut_only:
        return "Its model has layers without attention, where a cut after the softmax has no meaning."
    return None


def untouched_pass(session: "Session", sites: list[Site], folder: Path, pace: float = 1) -> "UntouchedPass":
    """A run's untouched pass. Its shards have the same names, whether generation records them or not."""
    from anchorprobe.activations.untouched import UntouchedPass

    return UntouchedPass(session, sites, Shards(folder, RunKnockouts.version, pace=pace))


class CompleteFeatures(RunStep):
    """Lists the untouched pass, at every position that a probe or a detector can read."""

    name, borrows = "features", (RunKnockouts,)

    sites: list[Site]

    @classmethod
    def of(cls, study: Study, wildcards: Wildcards) -> Self:
        return cls(sites=sorted(study.probe.sites))

    @classmethod
    def cost(cls, load: Load) -> Cost:
        return Cost(0.008 * load.numbers)

    def run(self, inputs: Files, outputs: Files, job: Job) -> None:
        from anchorprobe.activations.store import CLEAN
        from anchorprobe.activations.traces import Pass

        samples, session = read_table(inputs.samples), job.session(inputs.model, inputs.samples)
        recorded = [inputs.untouched.parent / name for name in read_json(inputs.untouched)["shards"]]
        if inputs.untouched.parent != outputs.index.parent.parent:  # another set-up's, whose job may delete them
            recorded = borrow(recorded, job.shards.folder)
        listed = untouched_pass(session, self.sites, job.shards.folder, job.shards.pace).complete(samples, recorded)
        ids = list(usable(samples).id)
        Pass(session, self.sites, [], job.shards).write_index([], conditions=[CLEAN], ids=ids, untouched=listed)


class RunTrainingKnockouts(RunStep):
    name, not_in_shard_names = "training_knockouts", frozenset(["site", "token", "renormalise"])
    borrows = (RunKnockouts,)

    site: Site
    token: Token
    renormalise: bool

    @classmethod
    def of(cls, study: Study, wildcards: Wildcards) -> Self:
        return cls(**study.main_probe.model_dump(include=set(cls.model_fields)))

    @classmethod
    def cost(cls, load: Load) -> Cost:
        return Cost(passes=0.5 * (1 - load.test) * load.one_pass, stored_gb=(1 - load.test) * load.vector_gb)

    def gap(self, inputs: Files) -> str | None:
        return super().gap(inputs) or _lacks_cut(inputs, self.renormalise)

    def run(self, inputs: Files, outputs: Files, job: Job) -> None:
        from anchorprobe.activations.collect import collect_training_knockouts

        samples, session = read_table(inputs.samples), job.session(inputs.model, inputs.samples)
        collect_training_knockouts(samples, session, self.site, self.token, job.shards, self.renormalise)


class FreeDisk(Step):
    name = "free_disk"

    folders: list[str]  # in the model's own. They take nearly all of the disk, and can be computed again

    def run(self, inputs: Files, outputs: Files, job: Job) -> None:
        for folder in self._present(outputs):
            (folder / INDEX).unlink(missing_ok=True)  # first, so that no index outlasts its shards
            shutil.rmtree(folder)
        write_json(outputs.freed, {"folders": self.folders})

    def changed_outside(self, outputs: Files) -> bool:
        return bool(self._present(outputs))

    def _present(self, outputs: Files) -> list[Path]:
        return list(filter(Path.is_dir, (outputs.freed.parent / name for name in self.folders)))
