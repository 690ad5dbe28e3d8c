"""The steps of the main experiment: activations, probes, the knockout and its curves."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Self

import pandas as pd

from anchorprobe.config.options import Fitting, Site, Token
from anchorprobe.config.paths import ProbeFile
from anchorprobe.labels.gaps import usable
from anchorprobe.runtime.shards import Shards
from anchorprobe.runtime.storage import file_digest, read_table, write_csv, write_table
from anchorprobe.steps.gaps import RunStep
from anchorprobe.steps.samples import Label
from anchorprobe.steps.sources import loadable
from anchorprobe.steps.step import Job, Outputs, Place, Task
from anchorprobe.study.study import Study
from anchorprobe.tables.curves import anchor_curve, grouped_knockout, labelled

if TYPE_CHECKING:
    from anchorprobe.activations import store
    from anchorprobe.activations.untouched import UntouchedPass
    from anchorprobe.models.session import Session


class EveryProbe(RunStep):
    """A step that covers every probed site and token. Their order in the study changes nothing here."""

    sites: list[Site]
    tokens: list[Token]

    @classmethod
    def of(cls, study: Study, at: Place) -> Self:
        return cls(sites=sorted(study.probe.sites), tokens=sorted(study.probe.tokens))


class Activations(EveryProbe):
    """The knockouts of the test rows. With `whole`, it waits for the probes, and stores only logits for all others."""

    name, not_in_shard_names = "activations", frozenset(["sites", "tokens", "renormalise", "whole"])

    renormalise: bool
    whole: tuple[Site, Token] | None = None

    @classmethod
    def of(cls, study: Study, at: Place) -> Self:
        return cls(
            sites=sorted(study.probe.sites),
            tokens=sorted(study.probe.tokens),
            renormalise=study.main_probe.renormalise,
            whole=None if study.keep_activations else study.probed[0],
        )

    def needs(self, at: Place) -> list[Task]:
        return [Label.task(at), *loadable(at), *([Probes.task(at)] if self.whole else [])]

    @classmethod
    def outputs(cls, at: Place) -> Outputs:
        return {"activations": at.run.stored(cls.name).index}

    def run(self, job: Job) -> None:
        from anchorprobe.activations.collect import collect_activations
        from anchorprobe.activations.traces import Pass
        from anchorprobe.probes import probes

        at, session = job.at, job.session()
        reduced = [probe for probe in at.probed if probe != self.whole] if self.whole else []
        files = {".".join(probe): at.run.probed(*probe, "probes.safetensors") for probe in reduced}
        reducers = {name: probes.Probes.load(file).logits for name, file in files.items()}
        also = [(name, file_digest(file)) for name, file in files.items()]
        stored = Pass(session, self.sites, self.tokens, job.shards, also)
        collect_activations(read_table(at.run.samples), stored, untouched_pass(at, session), self.renormalise, reducers)


def untouched_pass(at: Place, session: "Session") -> "UntouchedPass":
    """The run's untouched pass, whichever job computes it. It has the version of `Activations`."""
    from anchorprobe.activations.untouched import UntouchedPass

    sites = sorted({site for site, _ in at.probed})
    return UntouchedPass(session, sites, Shards(at.run.untouched, Activations.version))


class ModelPass(RunStep):
    """A further pass over a run's samples, stored as `Activations` stores its own and by the same code."""

    def needs(self, at: Place) -> list[Task]:
        return [Label.task(at), *loadable(at)]

    @classmethod
    def outputs(cls, at: Place) -> Outputs:
        return {"index": at.run.stored(cls.name).index}

    def versions(self) -> dict[str, int]:
        return super().versions() | {Activations.name: Activations.version}


class Features(ModelPass):
    """An index of the untouched pass alone."""

    name, not_in_shard_names = "features", frozenset(["sites"])

    sites: list[Site]

    @classmethod
    def of(cls, study: Study, at: Place) -> Self:
        return cls(sites=sorted(study.probe.sites))

    def run(self, job: Job) -> None:
        from anchorprobe.activations.collect import collect_features

        collect_features(read_table(job.at.run.samples), untouched_pass(job.at, job.session()), job.shards)


class TrainingKnockouts(ModelPass):
    name, not_in_shard_names = "training_knockouts", frozenset(["site", "token", "renormalise"])

    site: Site
    token: Token
    renormalise: bool

    @classmethod
    def of(cls, study: Study, at: Place) -> Self:
        return cls(**study.main_probe.model_dump(include=set(cls.model_fields)))

    def run(self, job: Job) -> None:
        from anchorprobe.activations.collect import collect_training_knockouts

        samples = read_table(job.at.run.samples)
        collect_training_knockouts(samples, job.session(), [self.site], [self.token], job.shards, self.renormalise)


class Probes(EveryProbe):
    name = "probes"

    fitting: Fitting
    before_knockouts: bool = False

    @classmethod
    def of(cls, study: Study, at: Place) -> Self:
        return cls(
            sites=sorted(study.probe.sites),
            tokens=sorted(study.probe.tokens),
            fitting=study.probe.fitting,
            before_knockouts=not study.keep_activations,
        )

    def needs(self, at: Place) -> list[Task]:
        return [Label.task(at), self._source.task(at)]

    @property
    def _source(self) -> type[RunStep]:
        return Features if self.before_knockouts else Activations

    @classmethod
    def outputs(cls, at: Place) -> Outputs:
        return {"probes": _per_probe(at, "probes.safetensors"), "scores": _per_probe(at, "probes.csv")}

    def run(self, job: Job) -> None:
        from anchorprobe.probes.train import score_probes, train_probes

        at = job.at
        for site, token, stored, samples in _each_probe(at, self._source):
            probes = train_probes(stored, samples, self.fitting)
            probes.save(at.run.probed(site, token, "probes.safetensors"))
            keys = {"model": at.model, "dataset": at.dataset, "site": site, "token": token}
            write_csv(at.run.probed(site, token, "probes.csv"), labelled(score_probes(probes, stored, samples), **keys))


class Knockout(EveryProbe):
    name = "knockout"

    def needs(self, at: Place) -> list[Task]:
        return [step.task(at) for step in (Label, Activations, Probes)]

    @classmethod
    def outputs(cls, at: Place) -> Outputs:
        return {"knockout": _per_probe(at, "knockout.parquet")}

    def run(self, job: Job) -> None:
        from anchorprobe.knockout.flips import knockout_table
        from anchorprobe.probes import probes

        run = job.at.run
        for site, token, stored, samples in _each_probe(job.at, Activations):
            fitted = probes.Probes.load(run.probed(site, token, "probes.safetensors"))
            write_table(run.probed(site, token, "knockout.parquet"), knockout_table(fitted, stored, samples, token))


class Curves(EveryProbe):
    name, version, wildcards = "curves", 2, ("model", "dataset", "anchor")

    def needs(self, at: Place) -> list[Task]:
        return [Label.task(at), Knockout.task(at)]

    @classmethod
    def outputs(cls, at: Place) -> Outputs:
        return {"curves": [at.run.curve(site, token, at.anchor) for site, token in at.probed]}

    def run(self, job: Job) -> None:
        at = job.at
        for site, token in at.probed:
            curve = anchor_curve(grouped_knockout(at.run, site, token), at.anchor)
            keys = {"model": at.model, "dataset": at.dataset, "site": site, "token": token}
            write_csv(at.run.curve(site, token, at.anchor), labelled(curve, **keys))


def finished_runs(at: Place, runs: list[tuple[str, str]]) -> list[Task]:
    """The jobs whose outputs `Results` reads of these runs."""
    return [task for step in (Label, Probes, Knockout) for task in step.tasks(at, runs)]


def curve_tasks(at: Place, runs: list[tuple[str, str]]) -> list[Task]:
    return [task for anchor in "QA" for task in Curves.tasks(at, runs, anchor=anchor)]


def _per_probe(at: Place, name: ProbeFile) -> list[Path]:
    return [at.run.probed(site, token, name) for site, token in at.probed]


def _each_probe(at: Place, source: type[RunStep]) -> Iterator[tuple[str, str, "store.Activations", pd.DataFrame]]:
    """Each site and token, with its stored activations and the usable samples."""
    from anchorprobe.activations import store

    samples, index = usable(read_table(at.run.samples)), at.run.stored(source.name).index
    return (
        (site, token, store.Activations(index, site, token, list(samples.id)), samples) for site, token in at.probed
    )
