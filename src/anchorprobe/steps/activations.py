"""The steps that store a run's activations, untouched and under the knockouts, and the one that deletes them."""

import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from anchorprobe.config.options import (
    Site,
    Token,
)
from anchorprobe.config.paths import INDEX, Wildcards
from anchorprobe.detectors.shared_pass import shared_passes
from anchorprobe.labels.gaps import usable
from anchorprobe.runtime.shards import Shards
from anchorprobe.runtime.storage import file_digest, read_json, read_table, write_json
from anchorprobe.steps.gaps import RunStep
from anchorprobe.steps.step import Files, Job, Step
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

    def run(self, inputs: Files, outputs: Files, job: Job) -> None:
        from anchorprobe.activations.collect import collect_activations
        from anchorprobe.activations.traces import Pass
        from anchorprobe.probes.probes import Probes

        files = {} if self.keep else {file.parent.name: file for file in inputs.probes}
        reducers = {name: Probes.load(file).logits_there for name, file in files.items()}
        also = [(name, file_digest(file)) for name, file in files.items()]
        stored = Pass(job.session(inputs.model, inputs.samples), self.sites, self.tokens, job.shards, also)
        collect_activations(read_table(inputs.samples), stored, inputs.features, self.renormalise, reducers)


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

    def run(self, inputs: Files, outputs: Files, job: Job) -> None:
        from anchorprobe.activations.store import CLEAN
        from anchorprobe.activations.traces import Pass

        samples, session = read_table(inputs.samples), job.session(inputs.model, inputs.samples)
        recorded = [inputs.untouched.parent / name for name in read_json(inputs.untouched)["shards"]]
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

    def run(self, inputs: Files, outputs: Files, job: Job) -> None:
        from anchorprobe.activations.collect import collect_training_knockouts

        samples, session = read_table(inputs.samples), job.session(inputs.model, inputs.samples)
        collect_training_knockouts(samples, session, [self.site], [self.token], job.shards, self.renormalise)


class FreeDisk(Step):
    name = "free_disk"

    datasets: list[str]

    @classmethod
    def of(cls, study: Study, wildcards: Wildcards) -> Self:
        runs = study.runs_for(study.chosen_experiments) + study.long_runs
        return cls(datasets=[dataset for model, dataset in runs if model == wildcards.model])

    def run(self, inputs: Files, outputs: Files, job: Job) -> None:
        for folder in self._folders(outputs):
            (folder / INDEX).unlink(missing_ok=True)  # first, so that no index outlasts its shards
            shutil.rmtree(folder)
        write_json(outputs.freed, {"datasets": self.datasets})

    def changed_outside(self, outputs: Files) -> bool:
        return bool(self._folders(outputs))

    def _folders(self, outputs: Files) -> list[Path]:
        """The model's folders of activations. They take nearly all of the disk, and can be computed again."""
        shared = [Path(one.file).parent.name for one in shared_passes().values() if one.row_bytes]
        kinds = ["activations", "training_knockouts", "crossed_pairs", *shared, "features", "untouched"]
        folders = (outputs.freed.parent / dataset / kind for dataset in self.datasets for kind in kinds)
        return list(filter(Path.is_dir, folders))
